"""Each of the small inputs that were once misread gives its right values."""

from datetime import UTC, datetime

import pytest

from tests.ingest.unstored import read
from tests.support.workspaces import SHARED, needs_shared

pytestmark = needs_shared

POOL = ("When does the pool open?", "At seven.")
MID_JUNE = pytest.approx(datetime(2025, 6, 15, 12, tzinfo=UTC).timestamp() * 1e6, abs=12 * 3600 * 1e6)


@pytest.fixture
def load(ingest):
    return lambda name: ingest((SHARED / "failing" / name).read_bytes(), name)


@pytest.fixture
def failing(save):
    return lambda name: read(save((SHARED / "failing" / name).read_bytes(), name))


@pytest.mark.parametrize(
    ("name", "facts"),
    [
        ("langfuse-download-observation-listed-twice.json", {"session_id": "s1"}),
        ("gemini-thought-part.json", {"id": "g1"}),
        ("litellm-spend-log-request-in-proxy-field.jsonl", {"session_id": "s1"}),
        ("logged-stream-azure-empty-chunks.jsonl", {"id": "c1", "timestamp": MID_JUNE}),
        ("otel-messages-in-span-events.json", {"id": "b1"}),
        ("phoenix-dataframe.csv", {"session_id": "s1"}),
    ],
)
def test_the_one_call_is_found(failing, name, facts):
    found = failing(name)
    assert (found.values("query", "response", *facts), found.rejects) == ([(*POOL, *facts.values())], [])


def test_each_frameworks_dialect_is_read_inside_langfuse(failing):
    found = failing("langfuse-framework-dialects.json")
    answers = [(name, *POOL, None, None) for name in ("choice", "gemini", "toolrole")]
    calls = [(name, POOL[0], None, "hours", None) for name in ("kwargs", "vercel")]
    paths = ("id", "query", "response", "metadata.tool_calls.0.function.name", "metadata.tool_calls.1")
    assert sorted(found.values(*paths)) == sorted(answers + calls)


def test_an_apps_own_wrappers_are_taken_off(failing):
    assert failing("langfuse-trace-json-wrapped-text.json").values("id", "query", "response") == [
        ("t1", POOL[0], "At seven.\nBring a cap."),
        ("t2", "Is there a sauna?", "Yes."),
        ("t3", "Do you rent towels?", "For one euro."),
        ("t4", "Is parking free?", None),
    ]


def test_reasoning_is_not_stored(failing):
    assert failing("think-tags-in-response.jsonl").values("response") == [("At seven.",), ("For two hours.",)]


def test_calls_with_one_response_id_each_keep_their_score(load, rows):
    assert load("reused-response-id-openai.jsonl").duplicates == 0
    found = rows("select response, score from interactions i join outcomes on interaction_id = i.id order by 1")
    assert found == [("At seven.", 1), ("For one euro.", 0), ("For two hours.", 1)]


def test_placeholders_are_rejected_with_the_setting_that_wrote_them(failing):
    found = failing("litellm-redacted-placeholder.jsonl")
    assert (found.answers, ["turn_off_message_logging" in one.reason for one in found.rejects]) == ([], [True] * 3)


def test_streamed_calls_with_one_index_stay_apart(failing):
    [(calls,)] = failing("logged-stream-parallel-calls-same-index.jsonl").values("metadata.tool_calls")
    assert [call["function"] for call in calls] == [
        {"name": "hours", "arguments": f'{{"p":"{place}"}}'} for place in ("pool", "gym")
    ]


def test_a_chosen_answer_corrects_the_rejected_one(load, rows):
    load("sharegpt-preference-pair.json")
    found = rows("select query, response, correction from interactions i join outcomes on interaction_id = i.id")
    assert found == [(POOL[0], "At noon.", "At seven.")]
