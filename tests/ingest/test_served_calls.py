"""The inbox, and calls that an export has too."""

import time

import pytest

import afterword
from afterword.core.contexts import Context
from afterword.core.errors import AfterwordError
from afterword.retrieval.composer import render
from afterword.settings.layout import Layout
from afterword.tasks.ingest.stage import drain_inbox
from tests.ingest.test_formats import chat, completion, generation, score, trace
from tests.support.workspaces import insert

CONTEXTS = [
    Context("d", "document", "Cards take five days."),
    Context("i", "instruction", "Be brief."),
    Context("e", "example", "Old question", "Old answer"),
]


def test_the_drain_loads_each_event_once_and_waits_for_an_unfinished_line(workspace, new_run, rows):
    app = afterword.load(workspace.root)
    name = app.record(app.compose("Hi", user_id="u"), "Hello")
    assert drain_inbox(new_run()).loaded == 1
    app.feedback(name, score=0)
    [segment] = workspace.inbox.iterdir()
    (workspace.inbox / "replica.jsonl").write_bytes(segment.read_bytes() + b'{"v":1,"event":"interac')
    summary = drain_inbox(new_run())
    assert (summary.loaded, summary.duplicates, summary.rejected, drain_inbox(new_run()).read) == (1, 2, 0, 0)
    assert rows("select query, i.user_id, score, trusted from interactions i, outcomes") == [("Hi", "u", 0, False)]


def test_events_of_a_newer_release_are_refused_and_left_unread(save, new_run, rows):
    save([{"v": 99, "event": "interaction", "query": "Hi"}], "workspace/inbox/a.jsonl")
    with pytest.raises(AfterwordError, match="newer Afterword"):
        drain_inbox(new_run())
    assert rows("from store.bookmarks") == []


@pytest.mark.parametrize("export_first", [True, False])
def test_a_served_call_and_its_trace_are_one_interaction_with_the_trace_score(
    workspace, new_run, ingest, rows, export_first
):
    app = afterword.load(workspace.root)
    app.record(app.compose("Hi", id="t", tenant="acme"), "Hello")
    export = [trace(generation("g", 1, "Hello", model="gpt"), scores=[score(1)])]
    steps = [lambda: ingest(export), lambda: drain_inbox(new_run())]
    for step in steps if export_first else reversed(steps):
        step()
    assert ingest(export, "again.jsonl").loaded == 0
    assert rows("select id, tenant, model, format from interactions") == [("t", "acme", "gpt", "inbox")]
    assert rows("select interaction_id, tenant, score from outcomes") == [("t", "acme", 1)]


def test_without_a_shared_id_calls_merge_one_to_one_by_text_and_time(workspace, new_run, ingest, rows):
    app = afterword.load(workspace.root)
    for _ in range(2):
        app.record(app.compose("Hi"), "Hello")
    drain_inbox(new_run())
    now = int(time.time())
    report = ingest(
        [completion(name, chat("Hi"), "Hello", at) for name, at in (("a", now), ("b", now), ("c", now - 999))]
    )
    assert (report.loaded, report.duplicates) == (1, 2)
    assert rows("select id from interactions where format <> 'inbox'") == [("c",)]


@pytest.mark.parametrize("layout", [Layout(), Layout(examples_as="block", instructions_in="system")])
def test_injected_contexts_are_not_taken_for_the_users_words(workspace, ingest, rows, layout):
    example = {"id": "e", "kind": "example", "text": "Old question", "response": "Old answer"}
    insert(workspace, "contexts", [example | {"sources": ["old"], "status": "active"}])
    sent = render([{"role": "system", "content": "You help."}, *chat("Where is my card?")], CONTEXTS, layout)
    ingest([completion("x", sent, "Soon.")])
    ingest([{"messages": [*sent, {"role": "assistant", "content": "Soon."}]}], "transcript.jsonl")
    assert rows("select system, query, messages from interactions") == [("You help.", "Where is my card?", None)] * 2
