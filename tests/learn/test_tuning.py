import time

import numpy as np
import pytest

import afterword
from afterword.core.steps import Action, Step
from afterword.retrieval.adapter import Adapter
from afterword.retrieval.encoder import normalise
from afterword.settings.batch import TuningSettings
from afterword.tasks.grading.match import MatchGrader
from afterword.tasks.learn.dataset.answers import Answers
from afterword.tasks.learn.dataset.embedded import EmbeddedSteps
from afterword.tasks.learn.tune.network import gradients, train_adapter
from afterword.tasks.learn.tune.tuning import choose_tuning
from afterword.tasks.learn.tune.validation import Validation
from tests.support.app import rated


def corpus(labels, vectors):
    steps = [Step(str(number), str(number), Action(label)) for number, label in enumerate(labels)]
    answers = Answers([step.good for step in steps], MatchGrader(embedder=None))
    good, bad = answers.numbers([step.good for step in steps]), answers.numbers([step.bad for step in steps])
    return EmbeddedSteps(steps, normalise(vectors), good, bad, answers, normalise(vectors))


def faint_signal():
    """The answer follows one dimension in 32, so the nearest step is often the wrong one."""
    vectors = np.random.default_rng(0).normal(size=(500, 32))
    whole = corpus(["yes" if vector[0] > 0 else "no" for vector in vectors], vectors)
    return Validation(whole.take(range(400)), whole.take(range(400, 500)))


def tune(validation, quality, rewrites=None, **allowed):
    def train(weights):
        return train_adapter(validation.pool, weights, lambda agreement: agreement)

    return choose_tuning(validation, TuningSettings(**allowed), lambda _: quality, train, rewrites or {})


def test_the_network_is_chosen_where_similarity_misleads_unless_it_is_switched_off():
    tuning, adapter = tune(faint_signal(), np.ones(400, np.float32))
    assert tuning.network and adapter
    assert tuning.tuned > tuning.plain + 0.15
    assert tune(faint_signal(), np.ones(400, np.float32), network=False)[1] is None


@pytest.mark.parametrize(("harm", "has_network", "chosen"), [(0, False, False), (0, True, True), (9, True, False)])
def test_a_network_in_use_is_dropped_only_where_it_is_clearly_worse(harm, has_network, chosen):
    noise = np.random.default_rng(0).normal(size=(2, 32, 32)).astype(np.float32)
    noise[0, 0] = noise[1, :, 0] = 0
    quality, adapter = np.ones(400, np.float32), Adapter(noise[0], harm * noise[1])
    arguments = faint_signal(), TuningSettings(), lambda _: quality, lambda _: adapter, {}
    assert choose_tuning(*arguments, has_network=has_network)[0].network == chosen


def test_the_gradients_are_those_that_torch_derives():
    torch = pytest.importorskip("torch")
    random = np.random.default_rng(0)
    down, up, vectors = (random.normal(size=shape) for shape in ((8, 5), (5, 8), (20, 8)))
    weights, utility, comparable = random.random(20), random.random((20, 20)), random.random((20, 20)) < 0.5
    comparable[0] = False
    layers = [torch.tensor(layer, requires_grad=True) for layer in (down, up)]
    x, w = torch.tensor(vectors), torch.tensor(weights)
    adapted = torch.nn.functional.normalize(x + (x @ layers[0]).relu() @ layers[1])
    scores = (adapted @ adapted.T / 0.05 + w.log()).masked_fill(torch.tensor(~comparable), -1e4)
    expected = (scores.softmax(dim=1) * torch.tensor(utility)).sum(dim=1)
    (-(w * (expected + 0.02).log()).sum() / w.sum()).backward()
    for own, layer in zip(gradients(Adapter(down, up), vectors, weights, utility, comparable), layers, strict=True):
        np.testing.assert_allclose(own, layer.grad, atol=1e-9)


def test_the_network_is_trained_again_when_a_tenth_is_new_although_the_log_is_capped(app):
    app.configure("[optimize]\nmax_interactions = 300\n")
    trained = []
    for rows in (rated(75), rated(2, skip=75), rated(12, skip=77)):
        app.log(rows)
        trained.append((summary := app.optimize()).tuning.trained_until)
        assert summary.cases == 300
    assert 0 < trained[0] == trained[1] < trained[2]


def test_a_bias_that_would_lose_to_similarity_is_not_used():
    validation = faint_signal()
    favours_the_borderline = np.exp(-8 * np.abs(validation.pool.vectors[:, 0]) / 0.18).astype(np.float32) + 1e-30
    tuning, _ = tune(validation, favours_the_borderline, network=False)
    assert (tuning.mix(None).strength, tuning.tuned) == (0, tuning.plain)


def test_rewritten_keys_are_kept_only_where_validation_gains():
    validation = faint_signal()
    pool, asked = validation.pool, validation.held_out
    same, other = (
        {c.key: asked.vectors[(asked.good == pool.good[r]) == fits] for r, c in enumerate(pool.steps[:6])}
        for fits in (True, False)
    )
    chosen = [
        tune(validation, np.ones(400, np.float32), rewrites, network=False)[0].rewriting for rewrites in (same, other)
    ]
    assert chosen == [True, False]


@pytest.mark.real_encoder
def test_query_rewriting_is_cached_and_gives_up_after_its_time_out(app):
    app.configure("[tuning]\nquery_rewriting = true\nquery_timeout = 2\n")
    app.log(rated(2))
    app.optimize()
    assert app.endpoint.requests == []
    app.endpoint.reply = lambda request: time.sleep(4 * ("PIN" in str(request))) or "How do I apply for a mortgage?"
    with afterword.load(app.workspace.root, strict=True) as aw:
        assert [aw.compose("I want to settle down somewhere").contexts[0].response for _ in range(2)] == [
            "loans",
            "loans",
        ]
        assert len(app.endpoint.requests) == 1
        assert aw.compose("I forgot my PIN").contexts[0].response == "pin"
