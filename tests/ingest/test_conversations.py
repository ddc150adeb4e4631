"""A conversation's messages are stored once, and every request can still be read whole."""

import json
import random

import duckdb
import pytest

import afterword
from afterword.core.histories import History
from afterword.serving import inbox
from afterword.serving.inbox import QUICK_BYTES, Search
from afterword.settings.ingest import ReadOptions
from afterword.tasks.ingest import conversations, loader
from afterword.tasks.ingest.stage import drain_inbox, ingest_paths
from afterword.tasks.ops.forget.erasure import Request
from afterword.tasks.ops.forget.stage import forget
from afterword.tasks.run import recorded_run
from afterword.tasks.warehouse.conversations import histories
from afterword.tasks.warehouse.export import write_views
from afterword.tasks.warehouse.statements import records
from tests.support.shortcuts import kept_open

SYSTEM = {"role": "system", "content": 'Be "brief".\nÜber alles 😀'}


def turns(count, topic="q"):
    said = ((("user", f"{topic} {n} é\n"), ("assistant", f"a {n}")) for n in range(count))
    return [{"role": role, "content": text} for pair in said for role, text in pair]


def requests(rows):
    return {
        name: json.loads(messages)
        for name, messages in rows("select id, messages from interactions where messages is not null")
    }


def stored(rows):
    return rows("select count(*) from messages")[0][0]


def record(app, chat, first, last, **options):
    for turn in range(first, last):
        app.record(app.compose(chat[: 2 * turn + 1], id=f"t{turn}", **options), chat[2 * turn + 1]["content"])


def test_a_transcript_is_stored_once_and_exported_in_linear_size(ingest, rows, new_run, tmp_path):
    chat = [SYSTEM, *turns(60)]
    assert ingest([{"id": "c", "messages": chat}]).loaded == 60
    assert requests(rows) == {f"c:{n}": chat[: 2 * n] for n in range(2, 61)}
    assert stored(rows) == 119
    assert rows("select message_count from interactions") == [(None,), *((2 * n,) for n in range(2, 61))]
    assert ingest([{"id": "c", "messages": chat}], "copy.jsonl").loaded == 0
    ingest([{"id": "c", "messages": [SYSTEM, *turns(60, "other")]}], "changed.jsonl")
    assert stored(rows) == 119
    with new_run().warehouse() as db:
        write_views(db, tmp_path, text=True)
    exported = duckdb.read_parquet(str(tmp_path / "interactions.parquet"))
    [(count, whole, name)] = exported.aggregate(
        "count(*), count(messages), arg_max(last_message_id, message_count)"
    ).fetchall()
    links = {row[0]: row[1:] for row in duckdb.read_parquet(str(tmp_path / "messages.parquet")).fetchall()}
    said = []
    while name:
        name, message = links[name]
        said.insert(0, json.loads(message))
    assert (count, whole, said) == (60, 49, turns(60, "other")[:-1])


def test_requests_that_fork_and_are_edited_come_back_as_they_were(ingest, rows, new_run):
    chance, chat, given = random.Random(1), [], {}
    for turn in range(90):
        if len(chat) > 8:  # An agent shortens old results, and now and then goes back.
            chat[-5] = chat[-5] | {"content": "shortened"}
            del chat[len(chat) - 4 * (chance.random() < 0.2) :]
        head = [{"role": "developer", "content": f"It is {turn}.{n}"} for n in range(chance.randrange(3))]
        given[f"t{turn}"] = [*head, *chat, {"role": "user", "content": f"q {turn}, with passages"}]
        chat += turns(turn + 1)[-2:]
    log = [{"id": name, "query": "q", "response": "a", "messages": messages} for name, messages in given.items()]
    for start in (60, 0, 30):
        ingest(log[start : start + 30], f"{start}.jsonl")
    assert requests(rows) == given
    assert stored(rows) < 8 * 90
    with new_run().warehouse() as db:
        calls = records(db, "from store.interactions")
        assert {call["id"]: list(said) for call, said in zip(calls, histories(db, calls), strict=True)} == given


def test_a_long_conversation_is_redacted_too(ingest, rows):
    ingest([{"id": "c", "messages": [{"role": "system", "content": "a@b.com\0"}, *turns(5, "a@b.com\0")]}], redact=True)
    assert requests(rows)["c:5"] == [{"role": "system", "content": "[EMAIL]\ufffd"}, *turns(5, "[EMAIL]\ufffd")[:-1]]


def test_an_app_writes_each_message_once_for_each_segment(workspace, new_run, rows, monkeypatch):
    monkeypatch.setattr(inbox, "_SEGMENT_BYTES", 20_000)
    chat = turns(200)
    with kept_open(workspace), afterword.load(workspace.root) as one, afterword.load(workspace.root) as other:
        for start in range(0, 200, 25):
            record(one if start % 50 else other, chat, start, start + 25, session_id="s")
            drain_inbox(new_run())
        [found] = Search(workspace.inbox, "id", "t199", QUICK_BYTES)
    assert found["messages"] == chat[:-1]
    assert sum(path.stat().st_size for path in workspace.inbox.iterdir()) < 1500 * 200
    assert requests(rows) == {f"t{n}": chat[: 2 * n + 1] for n in range(1, 200)}
    assert stored(rows) == 399


def test_each_segment_stands_alone(workspace, ingest, rows):
    chat = turns(12)
    with afterword.load(workspace.root) as app:
        record(app, chat, 0, 8)
        [pruned] = workspace.inbox.iterdir()
        pruned.unlink()
        record(app, chat, 8, 12)
    [segment] = workspace.inbox.iterdir()
    assert ingest(segment.read_bytes().partition(b"\n")[2], "cut.jsonl").rejected == 3
    ingest(segment.read_bytes())
    assert requests(rows) == {f"t{n}": chat[: 2 * n + 1] for n in range(8, 12)}


def test_a_conversation_goes_on_after_one_of_its_turns_is_erased(workspace, new_run, rows):
    chat = turns(12, "a rather long question")
    with afterword.load(workspace.root) as app:
        record(app, chat, 0, 9, session_id="s")
        forget(new_run(), Request("interaction", ["t5"]))
        assert not any(b"question 5" in path.read_bytes() for path in workspace.inbox.iterdir())
        record(app, chat, 9, 12, session_id="s")
    assert drain_inbox(new_run()).rejected == 0
    chat[10:12] = [{"role": role, "content": "[forgotten]"} for role in ("user", "assistant")]
    assert requests(rows) == {f"t{n}": chat[: 2 * n + 1] for n in range(1, 12) if n != 5}
    assert stored(rows) == 23


def test_histories_that_were_stored_whole_are_shared_by_the_next_run(workspace, stored_earlier, rows):
    given = {f"t{n}": [SYSTEM, *turns(n)[:-1]] for n in range(2, 12)}
    stored_earlier(interactions=[{"id": name, "query": "q", "messages": chat} for name, chat in given.items()])
    with recorded_run(workspace, "ingest"):
        pass
    assert (requests(rows), stored(rows), rows("from store.chores")) == (given, 21, [])


def test_a_file_that_fails_is_named_and_the_others_load(save, new_run, monkeypatch):
    monkeypatch.setattr(conversations, "MAX_MESSAGES", 10)
    load = loader.merge_batch

    def failing(batch, **options):
        load(batch, **options)
        if "large" in batch.report.file:
            raise duckdb.OutOfMemoryException("no memory")

    monkeypatch.setattr(loader, "merge_batch", failing)
    logs = {"large": turns(1, "x"), "long": turns(6), "usual": turns(5)}
    paths = [save([{"id": name, "messages": chat}], f"{name}.jsonl") for name, chat in logs.items()]
    summary = ingest_paths(new_run(), paths, ReadOptions())
    assert [report.loaded for report in summary.files] == [0, 0, 5]
    assert [str(path) in error for path, error in zip(paths, summary.errors, strict=False)] == [True, True]


@pytest.mark.parametrize(("most", "expected"), [(9, "suatuatat"), (7, "suatat"), (3, "suat")])
def test_the_recent_part_of_a_history_has_its_last_question_and_no_result_without_its_call(most, expected):
    roles = {"s": "system", "u": "user", "a": "assistant", "t": "tool"}
    history = History().extended({"role": roles[letter]} for letter in "suatuatat")
    assert "".join(message["role"][0] for message in history.recent(most)) == expected


def test_a_message_nested_500_deep_is_recorded(workspace, new_run):
    deep = json.loads("[" * 500 + "]" * 500)
    with afterword.load(workspace.root) as app:
        for chat in (turns(1)[:-1], turns(5)[:-1]):
            app.record(app.compose([chat[0] | {"extra": deep}, *chat[1:]]), "Hello", metadata={"request": deep})
    assert drain_inbox(new_run()).loaded == 2
