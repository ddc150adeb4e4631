"""What logs really contain, and that nothing is lost."""

import json
from itertools import product

from afterword.tasks.ingest import bookmarks, fast_path
from afterword.tasks.ingest.files import json_records, unpack
from afterword.tasks.warehouse.partitions.tables import writable

HI = {"query": "Hi", "response": "Hello"}
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}


def test_content_parts_give_their_text_and_images_are_named_but_not_kept(ingest, rows):
    parts = [{"type": "text", "text": "What is this?"}, IMAGE]
    ingest([{"query": parts, "response": [{"type": "text", "text": "A cat."}]}, {"query": [IMAGE], "response": "x"}])
    assert rows("select query, response, 'AAAA' in messages from interactions") == [
        ("What is this?", "A cat.", False),
        ("[image_url]", "x", False),
    ]


def test_a_structured_answer_stays_the_text_that_it_is(ingest, rows):
    answers = ['{"role": "admin", "ok": 1.0}', "[1,  2]", '{"intent":  "card"}']
    ingest([{"query": "[urgent] q", "response": answer} for answer in answers])
    assert rows("select response from interactions") == [(answer,) for answer in answers]


def test_nul_half_a_surrogate_pair_and_nan_do_not_cost_the_row(ingest, rows):
    odd = {"query": "a\0b", "response": "cut \ud83d", "score": float("nan"), "metadata": {"x": float("inf"), "y": "\0"}}
    assert ingest([HI, odd, HI | {"query": "\\u0000"}]).loaded == 3
    assert rows("select query, response, metadata from interactions")[1:] == [
        ("a\ufffdb", "cut \ufffd", '{"x":null,"y":"\ufffd"}'),
        ("\\u0000", "Hello", None),
    ]
    assert rows("from outcomes") == []


def test_integers_as_strings_and_ids_as_numbers_still_join(ingest, rows):
    ingest([HI | {"id": 7.0, "timestamp": "1741966200"}, HI | {"id": 12345678901234567890}])
    ingest([{"interaction_id": "7", "score": "0"}, {"interaction_id": 12345678901234567890, "score": 0}], "o.jsonl")
    found = rows("select i.id, epoch(i.timestamp), score from interactions i join outcomes on interaction_id = i.id")
    assert sorted(found) == [("12345678901234567890", None, 0), ("7", 1741966200, 0)]


def test_an_event_delivered_twice_loads_once_but_true_repeats_survive(ingest, rows):
    log = [HI | {"id": "a"}, HI | {"id": "a"}, HI | {"id": "a", "tenant": "acme"}, HI, HI]
    first, copy = ingest(log), ingest(log, "copy.jsonl")
    assert (first.loaded, first.duplicates, copy.loaded, copy.duplicates) == (4, 1, 0, 5)
    assert rows("from revisions") == []


def test_feedback_that_arrives_first_counts_once_its_interaction_is_there(ingest, cli):
    assert "will count once" in ingest([{"interaction_id": "a", "score": 0}] * 2, "early.jsonl").notes[0]
    ingest([HI | {"id": "a"}, HI | {"id": "b"}])
    cli("credit")
    assert cli("sql", "select interaction_id, reward from rewards", "--json").json == [
        {"interaction_id": "a", "reward": 0}
    ]


def test_an_empty_list_from_a_tool_is_a_result(ingest, rows):
    ingest([HI | {"id": "a", "tool_output": []}, {"interaction_id": "b", "tool_output": []}])
    assert rows("select tool_output from outcomes") == [("[]",), ("[]",)]


def test_feedback_that_lacks_its_interactions_tenant_is_pointed_out(ingest):
    ingest([HI | {"id": "a", "tenant": "acme"}])
    [note] = ingest([{"interaction_id": "a", "score": 0}], "feedback.jsonl").notes
    assert "--set tenant=NAME" in note


def test_a_log_may_hold_feedback_on_lines_of_its_own(ingest, rows):
    report = ingest([HI | {"id": "a"}, {"interaction_id": "a", "score": 0}])
    assert report.kinds == {"interactions": 1, "outcomes": 1}
    assert rows("select interaction_id, score, metadata from outcomes") == [("a", 0, None)]


def test_a_cut_off_last_line_is_rejected_until_the_file_has_grown(ingest, rows):
    text = (json.dumps(HI) + "\n") * 4
    assert ingest(text[:-50]).rejected == 1
    assert rows("select line, reason ^@ 'the last line is cut off' from rejects") == [(3, True)]
    grown = ingest(text)
    assert (grown.read, grown.loaded, grown.duplicates) == (4, 2, 2)
    assert rows("from rejects") == []
    assert ingest(text, "copy.jsonl").loaded == 0


def test_a_whole_last_line_without_its_end_is_not_loaded_twice(ingest, rows):
    line = json.dumps(HI)
    assert [ingest("\n".join([line] * count)).loaded for count in (1, 2, 2, 3)] == [1, 1, 0, 1]


def test_the_same_id_with_new_content_replaces_the_row_and_keeps_the_old_version(ingest, rows):
    ingest([HI | {"id": "a", "score": 0}, HI | {"id": "b"}])
    report = ingest([HI | {"id": "a", "response": "Hallo", "score": 1}, HI | {"id": "b"}])
    assert (report.loaded, report.replaced, report.duplicates) == (1, 1, 1)
    assert rows("select response, score from interactions i join outcomes on interaction_id = i.id") == [("Hallo", 1)]
    assert rows("select id, content ->> 'response' from revisions") == [("a", "Hello")]


def test_a_kpi_table_that_restates_a_value_does_not_count_it_twice(ingest, rows):
    ingest("date,sales\n2025-03-01,5\n2025-03-02,1\n", "kpis.csv")
    assert ingest("date,sales\n2025-03-02,7\n", "kpis.csv").replaced == 1
    assert rows("select value from kpis order by timestamp") == [(5,), (7,)]


def test_a_rejected_row_keeps_its_file_line_reason_and_text_once(ingest, rows, tmp_path):
    bad = ["not json", "[1]", '{"response": "x"}', '{"query": "q", "timestamp": "soon"}', '{"query": "q", "score": 4}']
    log = [HI | {"score": 0}, "", *bad, HI]
    assert [ingest(log + [HI] * more).rejected for more in (0, 0)] == [5, 5]
    ingest(log, timezone="Asia/Tokyo")
    found = rows("select file, line, raw, reason from rejects order by line")
    assert [row[:3] for row in found] == [(str(tmp_path / "log.jsonl"), n, raw) for n, raw in enumerate(bad, start=3)]
    causes = ["not valid JSON", "not a JSON object", "query is missing", "'soon'", "--score-scale"]
    assert all(cause in row[3] for cause, row in zip(causes, found, strict=True))


def test_records_past_the_limits_are_rejected_and_large_ordinary_ones_load(ingest, rows, monkeypatch):
    def nested(depth):
        return '{"query": "q", "metadata": {"a": ' + "[" * depth + "]" * depth + "}}"

    for module in (unpack, json_records, fast_path):
        monkeypatch.setattr(module, "MAX_RECORD_BYTES", 3_000_000)
    huge, large = (json.dumps({"query": "x" * size}) for size in (3_000_000, 2_000_000))
    assert ingest([HI, nested(50), nested(101), nested(100_000), huge, large]).loaded == 3
    assert rows("select line, reason from rejects order by 1") == [
        (3, "it is nested more than 100 levels deep"),
        (4, "it is nested more than 100 levels deep"),
        (5, "it is larger than the limit of 128 MB"),
    ]


def test_redaction_masks_texts_metadata_and_rejects_but_is_off_by_default(ingest, rows):
    log = [{"query": "I am ann@example.com", "metadata": {"note": "call +44 20 7946 0958"}}, "bad bob@example.com"]
    ingest(log, redact=True)
    assert rows("select query, metadata ->> 'note' from interactions") == [("I am [EMAIL]", "call [PHONE]")]
    assert rows("select raw from rejects") == [("bad [EMAIL]",)]
    ingest(log[:1], "other.jsonl")
    assert ("I am ann@example.com",) in rows("select query from interactions")


TEXTS = ["", " ", "\xa0", "a", " a", "é ", "007", "0.5", "1_0", "true", "[a", "{}"]
TIMES = ["2025-03-01", "2025-03-01T09:00:00.5+02:00", "2025-02-30", 1741966200]
OTHERS = [None, 7, 7.0, 0, 1, 0.25, -0.5, True, [], ["x"], {"k": None}, {"k": [1.5e-7, "é"]}]
KEYS = ["id", "timestamp", "response", "user_id", "system", "score", "trusted", "comment", "metadata", "contexts", "x"]


def test_the_fast_path_stores_exactly_what_the_python_path_stores(ingest, rows, monkeypatch):
    cells = enumerate(product(KEYS, [*TEXTS, *TIMES, *OTHERS]))
    log = [{"query": f"q{number}", "tenant": f"t{number}", key: value} for number, (key, value) in cells]
    stored = []
    for fast in (True, False):
        monkeypatch.setattr(fast_path, "has_fast_path", lambda plan, fast=fast: fast)
        assert ingest([HI | {"score": 0}] * 40 + log, allow=("all",)).loaded > 100
        tables = ("interactions", "outcomes")
        stored.append(
            [row for table in tables for row in rows(f"select * exclude (loaded_at, rowid) from store.{table}")]
        )
        rows("; ".join(f"delete from {writable(table)}" for table in (*tables, "bookmarks")))
    assert set(stored[0]) ^ set(stored[1]) == set()


def test_lines_keep_their_numbers_and_order_across_blocks(ingest, rows, monkeypatch):
    monkeypatch.setattr(fast_path, "_FAST_BLOCK_BYTES", 200)
    monkeypatch.setattr(fast_path, "_ROW_GROUP", 3)
    log = [{"id": f" {line}" if line % 5 == 0 else line, **HI} if line != 8 else "broken" for line in range(1, 19)]
    assert ingest(log).loaded == 17
    assert rows("select id::int, line from interactions") == [(line, line) for line in range(1, 19) if line != 8]
    assert rows("select line from rejects") == [(8,)]


def test_a_long_log_loads_in_parts_and_goes_on_after_the_last_good_one(ingest, rows, monkeypatch):
    monkeypatch.setattr(bookmarks, "_PART_BYTES", 120)
    log = [HI] * 6 + [HI | {"timestamp": "01/02/2025"}, "broken", HI]
    stopped = ingest(log)
    assert (stopped.loaded, "the lines after 6" in stopped.error) == (6, True)
    log[6] = HI
    resumed = ingest(log)
    assert (resumed.loaded, resumed.duplicates, resumed.rejected) == (2, 6, 1)
    assert rows("select count(distinct id), max(line) from interactions") == [(8, 9)]
    assert ingest(log, "copy.jsonl").duplicates == 8
