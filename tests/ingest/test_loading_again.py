"""A file that is read again, with other options or other content, leaves one version of each row."""

import json

import pytest

from afterword.tasks.ingest import bookmarks

RATED = [
    {"timestamp": "2025-03-01 09:00", "query": query, "response": "Hello", "a": 1, "b": 0}
    for query in ("Hi", "Hi", "Yo")
]
SAVED = {
    "log.jsonl": RATED,
    "unended.jsonl": "\n".join(map(json.dumps, RATED)),
    "log.json": json.dumps(RATED),
    "log.csv": "timestamp,query,response,a,b\n" + "".join(",".join(map(str, row.values())) + "\n" for row in RATED),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_file_read_again_with_other_options_is_not_doubled(ingest, rows, monkeypatch, name):
    monkeypatch.setattr(bookmarks, "_PART_BYTES", 120)
    ingest(SAVED[name], name, map={"score": "a"})
    assert ingest(SAVED[name], name, map={"score": "b"}, timezone="Etc/GMT-2").replaced == 3
    assert rows("select hour(timestamp) from interactions") == [(7,)] * 3
    assert rows("select score from outcomes") == [(0,)] * 3
    assert rows("select count(*) from revisions") == [(3,)]


def test_what_a_rotated_file_held_before_stays(ingest, rows):
    ingest([{"query": "old"}])
    ingest([{"query": "new"}])
    ingest([{"query": "new"}], set={"task": "chat"})
    assert rows("select query, task from interactions order by 1") == [("new", "chat"), ("old", None)]


def test_one_file_may_give_several_kpis_and_several_models_answers(ingest, rows):
    for column in "ab":
        ingest(RATED, kind="kpis", map={"value": column})
        ingest(RATED, map={"response": column}, set={"model": column})
    assert rows("select name, count(*) from kpis group by 1 order by 1") == [("a", 3), ("b", 3)]
    assert rows("select model, count(*) from interactions group by 1 order by 1") == [("a", 3), ("b", 3)]


@pytest.mark.parametrize("together", [False, True])
def test_a_new_response_does_not_inherit_the_score_on_the_old_row(ingest, rows, together):
    old = [{"id": name, "query": "Hi", "response": "Bye", "score": 0} for name in "ab"]
    new = [{"id": "a", "query": "Hi", "response": "Hello"}, {"id": "b", "query": "Hi", "response": "Bye", "task": "t"}]
    for log in [old + new] if together else [old, new]:
        ingest(log)
    assert rows("select interaction_id, score from outcomes") == [("b", 0)]


def test_kpis_are_told_apart_by_name_but_not_by_its_case(ingest, rows):
    order = {"id": "order17", "session_id": "s"}
    ingest([order | {"name": "Revenue", "value": 100}, order | {"name": "margin", "value": 20}])
    ingest(
        [order | {"name": "REVENUE", "value": 90}, order | {"id": "order18", "name": "revenue", "value": 5}], "b.jsonl"
    )
    assert rows("select name, sum(value) from kpis group by all order by all") == [("Revenue", 95), ("margin", 20)]


def test_loading_again_with_redaction_leaves_no_private_data_in_revisions(ingest, rows):
    log = [
        {"id": "a", "query": "I am ann@example.com", "correction": "Mail ann@example.com"},
        {"query": "Or bob@example.com"},
    ]
    ingest(log)
    ingest(log, redact=True)
    kept = [content for (content,) in rows("select content from revisions")]
    assert len(kept) == 2 and all("[EMAIL]" in content and "example.com" not in content for content in kept)
