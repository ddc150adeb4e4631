import json
import sys

import pytest


def log(count=60, **fields):
    return [{"id": number, "query": f"q{number}", "response": "r", **fields} for number in range(count)]


@pytest.mark.parametrize(
    ("check", "batch"),
    [
        ("mostly-rejects", log(10) + ["broken"] * 11),
        ("empty-responses", log(response="")),
        ("constant-score", log(score=0.5)),
    ],
)
def test_a_broken_batch_is_stopped_until_the_flag_that_it_names_is_given(cli, save, rows, check, batch):
    result = cli("ingest", save(batch))
    assert (result.code, rows("from interactions")) == (2, [])
    assert f"--allow {check}" in result.err
    assert rows("select name, status from checks join runs on run_id = runs.id where stopped") == [(check, "failed")]
    assert cli("ingest", save(batch), "--allow", check, "--json").json["loaded"] >= 10


@pytest.mark.parametrize(
    "batch",
    [
        log(score=1),
        log(score=0),
        [{"interaction_id": number, "score": "thumbs_down"} for number in range(60)],
        [{"interaction_id": number, "score": 0, "correction": f"c{number}"} for number in range(60)],
        log(response=None, metadata={"tool_calls": [{"id": "c"}]}),
    ],
    ids=["all good", "all bad", "all thumbs down", "all corrected", "all tool calls"],
)
def test_ordinary_one_sided_logs_load(ingest, batch):
    report = ingest(batch)
    assert (report.loaded, report.error) == (60, None)


@pytest.mark.parametrize(
    ("check", "batch", "passed"),
    [
        ("mostly-rejects", log(10) + ["broken"] * 10, True),
        ("empty-responses", log(20)[:10] + log(20, response="")[10:], True),
        ("constant-score", log(score=0.5, comment="Fine"), False),
        ("constant-value", [{"name": "sales", "value": 5, "session_id": n} for n in range(20)], False),
        ("repeated-text", [{"id": n, "text": f"t{n % 10}"} for n in range(20)], True),
        ("repeated-text", [{"id": n, "text": f"t{n % 9}"} for n in range(20)], False),
    ],
)
def test_half_a_batch_may_be_odd_and_some_checks_only_warn(ingest, rows, monkeypatch, check, batch, passed):
    monkeypatch.setitem(sys.modules, "great_expectations", None)  # Its import takes seconds.
    assert ingest(batch).error is None
    assert rows(f"select passed from checks where name = '{check}'") == [(passed,)]


def test_a_stopped_batch_leaves_the_other_files_loaded(cli, save, rows):
    result = cli("ingest", save(log(response=None), "a.jsonl"), save(log(2), "b.jsonl"), "--json")
    assert (result.code, len(rows("from interactions"))) == (2, 2)
    assert [(one["read"], one["loaded"], one["held"]) for one in json.loads(result.out)["files"]] == [
        (60, 0, 60),
        (2, 2, 0),
    ]


def test_users_extend_the_suite_with_their_own_expectations(ingest, save, rows):
    expectation = {"type": "expect_column_values_to_not_be_null", "kwargs": {"column": "user_id"}}
    warning = expectation | {"kwargs": {"column": "model"}, "severity": "warning", "meta": {"name": "has-model"}}
    save(json.dumps({"expectations": [expectation, warning]}), "workspace/expectations/interactions.json")
    assert "--allow expect_column_values_to_not_be_null" in ingest(log(2)).error
    report = ingest(log(2, user_id="u"))
    assert (report.loaded, ["has-model" in note for note in report.notes]) == (2, [True])
    assert rows("select passed, stopped from checks where name = 'has-model'") == [(False, False)] * 2
    save('[{"type": "expect_nonsense"}]', "workspace/expectations/interactions.json")
    assert "interactions.json" in ingest(log(3)).error
