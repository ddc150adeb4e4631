"""A log past `optimize.max_interactions` is thinned where it is dense, not where it is old."""

from types import SimpleNamespace

import numpy as np
import pytest

from afterword.core.contexts import Scope
from afterword.core.steps import Action, Step
from afterword.retrieval.encoder import normalise
from afterword.tasks.learn import quality, selection
from afterword.tasks.learn.thinning import Candidates
from tests.support.app import queries, rated


def embed(texts):
    """By the first word."""
    topics = np.array([np.random.default_rng(list(text.split()[0].encode())).normal(size=32) for text in texts])
    return normalise((topics + np.random.default_rng(0).normal(0, 0.2, topics.shape)).astype(np.float32))


def kept(size, *groups):
    """Each group has a name, a number of steps and their fields. Later ones are newer."""
    rows = [(name, fields) for name, count, fields in groups for _ in range(count)]
    steps = [
        Step(
            f"{name} {n}",
            fields.get("query", name),
            Action("ok"),
            time=n,
            **{k: v for k, v in fields.items() if k != "query"},
        )
        for n, (name, fields) in enumerate(rows)
    ]
    names = [name.split()[0] for name in Candidates.of(steps, embed).thinned(size).ids]
    return {name: names.count(name) for name in names}


def test_old_and_rare_steps_outlast_new_and_common_ones():
    counts = kept(
        150,
        ("rare", 4, {}),
        ("tenant", 4, {"query": "common", "asker": Scope("acme")}),
        ("corrected", 10, {"query": "common", "corrected": True}),
        ("common", 3000, {}),
        ("newest", 50, {"query": "common"}),
    )
    assert counts == {"rare": 4, "tenant": 4, "corrected": 10, "common": 82, "newest": 50}


def test_no_flood_of_untrusted_steps_stands_in_for_trusted_ones():
    counts = kept(30, ("vetted", 4, {"query": "same"}), ("flood", 500, {"query": "same", "trusted": False}))
    assert counts == {"vetted": 4, "flood": 26}


@pytest.mark.parametrize("has_partitions", [False, True])
def test_a_rare_old_topic_and_a_reviewed_example_are_still_served_past_the_cap(
    app, cli, request, monkeypatch, has_partitions
):
    if has_partitions:
        request.getfixturevalue("partitioned")
    app.configure("[optimize]\nmax_interactions = 40\n")
    [approved, *_] = app.log([*rated(1, topics=["pin"], skip=80), *rated(3, topics=["loans"])], public=True)
    app.optimize()
    [(example,)] = app.sql("select id from contexts where sources[1] = ?", approved)
    assert cli("review", "approve", example).code == 0
    app.log(rated(60, topics=["cards", "pin", "rates"]), public=True)
    assert 40 <= app.optimize().cases <= 41
    assert app.optimize().status == "unchanged"

    read, real = [], Candidates.of
    monkeypatch.setattr(selection.Candidates, "of", lambda steps, embed: read.append(len(steps)) or real(steps, embed))
    app.log(rated(5, topics=["cards"], skip=60), public=True)
    assert app.optimize().new_cases >= 5
    assert sum(read) == (45 if has_partitions else 189)
    assert app.answer(queries("loans", 1)[0]) == "loans"
    assert app.sql("select status from contexts where id = ?", example) == [("active",)]


def test_fading_spares_a_rare_answer_but_not_one_whose_queries_another_has_taken_over():
    answers = np.array([1, 1, 1, 2, 2, 2, 3, 3, 3, 3])
    nearest = np.array([1, 0, 9, 4, 6, 7, 3, 5, 9, 8])
    data = SimpleNamespace(
        good=answers, neighbours=SimpleNamespace(rows=nearest[:, None]), answers=SimpleNamespace(distinct=range(4))
    )
    assert np.flatnonzero(quality._has_own_region(data)).tolist() == [0, 1]
