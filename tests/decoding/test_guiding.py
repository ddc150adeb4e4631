"""The model's weights are random, so a right answer can only have come from the stored states."""

import shutil
from copy import deepcopy
from types import SimpleNamespace

import pytest
import torch

import afterword
from afterword.retrieval.artifact import Artifact
from afterword.retrieval.decoding.mixer import COPIED
from afterword.serving.overlay.journal import withdraw
from afterword.storage.workspace import Workspace
from afterword.tasks.models.backend import Reply
from afterword.tasks.models.local import LocalBackend, local_backend
from afterword.tasks.release import decoding
from tests.support.app import TOPICS, App, embeddings, encoder_settings, queries, rated
from tests.support.fake_endpoint import fake_endpoint
from tests.support.tiny_model import tiny_model

CARD, LOAN = (queries(topic, 1, skip=40)[0] for topic in ("cards", "loans"))


def configure(app, toml="enabled = true"):
    target = f'[models.target]\nmodel = "{app.model}"\nmax_tokens = 4\n[tuning]\nnetwork = false\nlayout = false\n'
    app.workspace.settings_file.write_text(f"{target}{encoder_settings(app.encoder)}[decoding]\n{toml}\n")


@pytest.fixture(scope="module")
def learned(tmp_path_factory):
    """Decoding is switched on after a first run. A tenant and a task have one example each."""
    folder, (model, tokenizer) = tmp_path_factory.mktemp("decoding"), tiny_model()
    with fake_endpoint() as encoder, pytest.MonkeyPatch.context() as patch:
        patch.setattr("afterword.tasks.learn.dataset.lexicons.find_names", lambda *_: {})
        encoder.reply = embeddings
        app = App(Workspace(folder / "workspace"), None, folder, encoder)
        app.model = folder / "model"
        for part in (model, tokenizer):
            part.save_pretrained(app.model)
        app.workspace.root.mkdir()
        configure(app, "enabled = false")
        owners = [{"tenant": "acme", "user_id": "ann"}, {"task": "sales"}]
        app.log([{"query": CARD, "response": "acme team", "score": 1, **owner} for owner in owners], public=True)
        app.log([row | {"response": f"{row['response']} desk", "tenant": "bank"} for row in rated(18)], public=True)
        app.optimize()
        configure(app)
        yield SimpleNamespace(app=app, summary=app.optimize(160), model=model, tokenizer=tokenizer)


@pytest.fixture
def app(learned, workspace):
    shutil.copytree(learned.app.workspace.root, workspace.root, dirs_exist_ok=True)
    app = App(workspace, None, workspace.root.parent, learned.app.encoder)
    app.model, app._numbers = learned.app.model, learned.app._numbers
    return app


@pytest.fixture
def aw(app):
    with app.load() as aw:
        yield aw


@pytest.fixture
def generate(learned):
    def answers(aw, prompts, *, guided=True, **options):
        model, tokenizer = learned.model, learned.tokenizer
        inputs = tokenizer.apply_chat_template([p.messages for p in prompts], padding=True, return_tensors="pt")
        processors = [aw.logits_processor(prompts, model, tokenizer)] if guided else []
        output = model.generate(**inputs, max_new_tokens=4, logits_processor=processors, **options)
        return tokenizer.batch_decode(output[:, inputs["input_ids"].shape[1] :], skip_special_tokens=True)

    return answers


def store_of(app, version):
    return Artifact.load(app.workspace.artifacts / version).retriever.states


def test_switching_it_on_is_a_change_and_a_weight_that_helps_is_published(learned, aw, generate):
    prompts = aw.compose_many([CARD, LOAN], tenant="bank")
    assert (learned.summary.version, learned.summary.decoding.weight > 0) == ("v0002", True)
    assert learned.summary.calls <= 160
    assert generate(aw, prompts) == ["cards desk", "loans desk"] != generate(aw, prompts, guided=False)


@pytest.mark.parametrize("options", [{"num_beams": 3, "length_penalty": 0}, {"do_sample": True, "top_p": 0.2}])
def test_each_prompts_beams_and_samples_get_its_own_states(aw, generate, options):
    answers = generate(aw, aw.compose_many([CARD, LOAN], tenant="bank"), num_return_sequences=2, **options)
    assert answers[::2] == ["cards desk", "loans desk"]


def test_a_token_that_another_processor_forbids_stays_forbidden(learned, aw, generate):
    banned = [learned.tokenizer.convert_tokens_to_ids("cards")]
    assert "cards" not in generate(aw, [aw.compose(CARD, tenant="bank")], suppress_tokens=banned)[0]


def test_no_state_guides_another_tenant_or_task(aw, generate):
    scopes = [{"tenant": "acme"}, {"task": "sales"}, {"tenant": "bank"}, {"tenant": "other"}, {"task": "other"}]
    prompts = aw.compose_many([{"query": CARD, **scope} for scope in scopes])
    unguided = generate(aw, prompts, guided=False)
    assert generate(aw, prompts) == ["acme team", "acme team", "cards desk", *unguided[3:]]


def test_a_rejection_takes_the_states_out_at_once(learned, app, aw):
    prompt, tokens = aw.compose(CARD, tenant="acme"), torch.zeros(1, 6, dtype=torch.long)
    scores = torch.zeros(1, len(learned.tokenizer))
    assert aw.logits_processor(prompt, learned.model, learned.tokenizer)(tokens, scores).any()
    withdraw(app.workspace, [prompt.contexts[0].id])
    aw.refresh()
    assert not aw.logits_processor(prompt, learned.model, learned.tokenizer)(tokens, scores).any()


def test_stored_states_do_not_outvote_a_fresh_correction(aw, generate):
    aw.feedback(aw.record(aw.compose(CARD, tenant="bank"), "cards desk"), correction="cards team", trusted=True)
    aw.refresh()
    prompts = [aw.compose(CARD, tenant="bank")]
    assert generate(aw, prompts) == generate(aw, prompts, guided=False)


def test_shadow_mode_and_moderation_keep_states_out(app, generate):
    for options in ({"shadow": True}, {"moderate": lambda text, _: text.replace("cards", "pin")}):
        with afterword.load(app.workspace.root, **options) as aw:
            prompts = [aw.compose(CARD, tenant="bank")]
            assert generate(aw, prompts) == generate(aw, prompts, guided=False)


def test_forget_leaves_no_byte_of_an_examples_states_and_keeps_the_others(app, aw, cli, generate):
    [example] = aw.compose(CARD, tenant="acme").contexts
    [twin] = aw.compose(CARD, task="sales").contexts
    erased = store_of(app, "v0002").by_example[example.id]["logits"][0].tobytes()[:64]

    def holders():
        return {path.name for path in app.workspace.root.rglob("*") if path.is_file() and erased in path.read_bytes()}

    assert holders() == {"states.npy", "states.sqlite"}
    assert cli("forget", "--interaction", *example.sources, *twin.sources, "--yes").code == 0
    aw.refresh()
    assert (holders(), generate(aw, [aw.compose(CARD, tenant="bank")])) == (set(), ["cards desk"])


def test_a_run_with_no_calls_keeps_the_weight_and_reads_only_new_shared_examples(learned, app, monkeypatch):
    read, states = [], LocalBackend.states
    monkeypatch.setattr(LocalBackend, "states", lambda self, examples: read.extend(examples) or states(self, examples))
    app.log([{"query": LOAN, "response": "loans team", "score": 1, "tenant": "acme"}], public=True)
    app.log([{"query": CARD, "response": "Ask Zebedee Quarles on 07700 900123.", "score": 1, "user_id": "bo"}])
    summary = app.optimize(0)
    assert (summary.private, read) == (1, [(LOAN, "loans team")])
    assert summary.decoding.weight == learned.summary.decoding.weight


def test_a_set_weight_that_fails_the_gate_becomes_zero_and_no_case_finds_its_own_states(app, aw, generate, monkeypatch):
    trials, set_aside = [], decoding._set_aside

    def spy(*arguments):
        halves = set_aside(*arguments)
        trials.extend(trial for half in halves for trial in half)
        return halves

    def knows_best(_, requests):
        for number, request in enumerate(requests):
            topic = next(t for t, asked in TOPICS.items() if any(q in request.messages[-1]["content"] for q in asked))
            yield number, Reply("pin team" if request.guide else f"{topic} desk")

    monkeypatch.setattr(decoding, "_set_aside", spy)
    monkeypatch.setattr(LocalBackend, "generate", knows_best)
    (app.workspace.cache / "calls.sqlite").unlink()
    configure(app, "enabled = true\nweight = 0.9")
    summary = app.optimize(60)
    aw.refresh()
    prompts = [aw.compose(CARD, tenant="bank")]
    assert (summary.version, summary.decoding.weight) == ("v0003", 0)
    assert generate(aw, prompts) == generate(aw, prompts, guided=False)
    artifact = Artifact.load(app.workspace.artifacts / "v0003").retriever
    own = {c.sources[0]: artifact.states.by_example[c.id].tobytes() for c in artifact.indexes["example"].contexts}
    found = [own[trial.step.id] in trial.guide.states.tobytes() for trial in trials if trial.step.id in own]
    assert len(found) >= 10
    assert not any(found)
    app.log([{"query": LOAN, "response": "loans team", "score": 1, "tenant": "acme"}], public=True)
    assert app.optimize(0).decoding.weight == 0


def test_an_encoder_that_is_down_leaves_the_answer_unguided(aw, generate, monkeypatch):
    prompts = [aw.compose(CARD, tenant="bank")]
    monkeypatch.setattr("afterword.serving.decoding.embed_conversations", lambda *_: 1 / 0)
    assert generate(aw, prompts) == generate(aw, prompts, guided=False)


def test_a_word_that_the_answer_copies_is_stored_as_a_copy(learned):
    [(_, states)] = local_backend(str(learned.app.model)).states([("I forgot my PIN", "desk my PIN team")])
    desk, team, end = learned.tokenizer.convert_tokens_to_ids(["desk", "team", "</s>"])
    assert states["token"].tolist() == [desk, COPIED, COPIED, team, end]


def test_other_weights_under_the_same_name_are_refused_but_another_precision_is_not(learned, aw):
    prompt, other = aw.compose(CARD, tenant="bank"), tiny_model(seed=1)[0]
    other.name_or_path = str(learned.app.model)
    with pytest.raises(afterword.InputError, match="v0002"):
        aw.logits_processor(prompt, other, learned.tokenizer)
    assert callable(aw.logits_processor(prompt, deepcopy(learned.model).bfloat16(), learned.tokenizer))


def test_it_is_refused_when_off_or_for_a_hosted_target(learned, app, aw):
    prompt, hosted = aw.compose(CARD), f'[models.target]\nbase_url = "{app.encoder.url}"\n[decoding]\nenabled = true'
    for toml, named in (("", r"\[decoding\]"), (hosted, "base_url")):
        app.workspace.settings_file.write_text(toml)
        aw.refresh()
        with pytest.raises(afterword.InputError, match=named):
            aw.logits_processor(prompt, learned.model, learned.tokenizer)


def test_a_store_serves_states_and_a_version_with_none_changes_nothing(app, cli, generate, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    configure(app, f'enabled = true\n[scale]\nstore = "file://{tmp_path / "store"}"')
    assert cli("rollback").code == 0
    with afterword.load(f"file://{tmp_path / 'store'}", strict=True) as aw:
        prompts = [aw.compose(CARD, tenant="bank")]
        assert generate(aw, prompts) == generate(aw, prompts, guided=False)
        assert cli("promote", "v0002").code == 0
        aw.refresh()
        assert generate(aw, [aw.compose(CARD, tenant="bank")]) == ["cards desk"]
