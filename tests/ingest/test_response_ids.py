"""Feedback may name the provider's response, and never lands on another call."""

import afterword
from afterword.tasks.ingest.stage import drain_inbox
from afterword.tasks.ops.forget.erasure import Request
from afterword.tasks.ops.forget.stage import forget
from tests.ops.test_forget import holding


def call(app, name, response_id, **options):
    app.record(app.compose(f"Where is {name}?", id=name, **options), "No idea.", metadata={"response_id": response_id})


def test_feedback_joins_the_only_call_that_had_the_id(workspace, new_run, rows):
    with afterword.load(workspace.root) as app:
        call(app, "a", "r1", tenant="acme")
        call(app, "b", "r2")
        call(app, "r3", "x")
        call(app, "c", "r3")
        for name in ("r1", "r2", "r3"):
            app.feedback(name, score=1)
        call(app, "d", "r2")
        app.feedback("r2", score=0)
    [report] = drain_inbox(new_run()).files
    expected = [("acme", "a", 1), (None, "b", 1), (None, "r3", 1), (None, "r2~ambiguous", 0)]
    assert rows("select tenant, interaction_id, score from outcomes") == expected
    assert [note.split()[0] for note in report.notes] == ["1"]


def test_feedback_lets_go_of_a_call_when_an_earlier_one_with_its_id_arrives(ingest, rows):
    ingest([{"interaction_id": "r", "score": 1, "timestamp": "2026-01-03"}], "feedback.jsonl")
    for day, expected in ((1, "1"), (4, "1"), (2, "r~ambiguous")):
        ingest(
            [{"id": day, "query": "Hi", "timestamp": f"2026-01-0{day}", "metadata": {"response_id": "r"}}],
            f"{day}.jsonl",
        )
        assert rows("select interaction_id from outcomes") == [(expected,)]


def test_feedback_by_response_id_is_erased_with_its_user_and_so_is_what_comes_later(workspace, new_run):
    with afterword.load(workspace.root) as app:
        call(app, "a", "r1", user_id="ann")
        app.feedback("r1", comment="my quokka")
        forget(new_run(), Request("user", ["ann"]))
        app.feedback("r1", comment="my other quokka")
        call(app, "the quokka", "r2", user_id="ann")
        app.feedback("r2", comment="my third quokka")
    drain_inbox(new_run())
    assert holding(workspace, "quokka") == set()
