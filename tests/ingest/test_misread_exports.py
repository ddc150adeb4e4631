"""Each of the small inputs that were once misread gives its right values."""

import json

import pytest

from tests.support import SHARED, needs_shared

pytestmark = needs_shared

POOL = ("When does the pool open?", "At seven.")
CALLS = "metadata ->> '$.tool_calls[*].function.name'"


@pytest.fixture
def load(ingest):
    return lambda name: ingest((SHARED / "failing" / name).read_bytes(), name)


@pytest.mark.parametrize(
    ("name", "column", "value"),
    [
        ("langfuse-download-observation-listed-twice.json", "session_id", "s1"),
        ("gemini-thought-part.json", "id", "g1"),
        ("litellm-spend-log-request-in-proxy-field.jsonl", "session_id", "s1"),
        ("logged-stream-azure-empty-chunks.jsonl", "id || strftime(timestamp, ' %Y-%m-%d')", "c1 2025-06-15"),
        ("otel-messages-in-span-events.json", "id", "b1"),
        ("phoenix-dataframe.csv", "session_id", "s1"),
    ],
)
def test_the_one_call_is_found(load, rows, name, column, value):
    assert load(name).rejected == 0
    assert rows(f"select query, response, {column} from interactions") == [(*POOL, value)]


def test_each_frameworks_dialect_is_read_inside_langfuse(load, rows):
    load("langfuse-framework-dialects.json")
    answers = [(name, *POOL, None) for name in ("choice", "gemini", "toolrole")]
    calls = [(name, POOL[0], None, ["hours"]) for name in ("kwargs", "vercel")]
    found = rows(f"select id, query, response, nullif({CALLS}, []) from interactions order by response, id")
    assert found == answers + calls


def test_an_apps_own_wrappers_are_taken_off(load, rows):
    load("langfuse-trace-json-wrapped-text.json")
    assert rows("select id, query, response from interactions order by id") == [
        ("t1", POOL[0], "At seven.\nBring a cap."),
        ("t2", "Is there a sauna?", "Yes."),
        ("t3", "Do you rent towels?", "For one euro."),
        ("t4", "Is parking free?", None),
    ]


def test_reasoning_is_not_stored(load, rows):
    load("think-tags-in-response.jsonl")
    assert rows("select response from interactions order by id") == [("At seven.",), ("For two hours.",)]


def test_calls_with_one_response_id_each_keep_their_score(load, rows):
    assert load("reused-response-id-openai.jsonl").duplicates == 0
    found = rows("select response, score from interactions i join outcomes on interaction_id = i.id order by 1")
    assert found == [("At seven.", 1), ("For one euro.", 0), ("For two hours.", 1)]


def test_placeholders_are_rejected_with_the_setting_that_wrote_them(load, rows):
    assert load("litellm-redacted-placeholder.jsonl").loaded == 0
    assert rows("select count(*) from rejects where contains(reason, 'turn_off_message_logging')") == [(3,)]


def test_streamed_calls_with_one_index_stay_apart(load, rows):
    load("logged-stream-parallel-calls-same-index.jsonl")
    [(calls,)] = rows("select metadata -> '$.tool_calls[*].function' from interactions")
    assert [json.loads(call) for call in calls] == [
        {"name": "hours", "arguments": f'{{"p":"{place}"}}'} for place in ("pool", "gym")
    ]


def test_a_chosen_answer_corrects_the_rejected_one(load, rows):
    load("sharegpt-preference-pair.json")
    found = rows("select query, response, correction from interactions i join outcomes on interaction_id = i.id")
    assert found == [(POOL[0], "At noon.", "At seven.")]
