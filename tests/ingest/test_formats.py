import json
import sys

import pytest

from afterword.settings.ingest import ReadOptions
from afterword.tasks.ingest.formats import known_formats
from afterword.tasks.ingest.stage import ingest_paths
from tests.support.workspaces import SHARED, needs_shared

FEEDBACK = "select response, {} from interactions i join outcomes on interaction_id = i.id order by all"


def chat(*texts):
    return [{"role": ("user", "assistant")[turn % 2], "content": text} for turn, text in enumerate(texts)]


def completion(name, messages, text, created=1741966200):
    choice = {"message": {"role": "assistant", "content": text}}
    response = {"id": name, "object": "chat.completion", "created": created, "choices": [choice]}
    return {"request": {"model": "m", "messages": messages}, "response": response}


def generation(name, second, output, **fields):
    start = f"2025-03-01T09:00:{second:02}Z"
    return {
        "id": name,
        "traceId": "t",
        "type": "GENERATION",
        "startTime": start,
        "input": "Hi",
        "output": output,
    } | fields


def trace(*observations, **fields):
    return {"id": "t", "timestamp": "2025-03-01T09:00:00Z", "observations": observations} | fields


def score(value, name="user-feedback", **fields):
    return {"id": name, "traceId": "t", "name": name, "value": value, "dataType": "NUMERIC"} | fields


@needs_shared
def test_each_public_sample_is_detected_and_gives_its_known_number_of_calls(new_run, rows):
    summary = ingest_paths(new_run(), [SHARED / "logs" / "*" / "*"])
    assert (summary.errors, summary.rejected) == ([], 3)
    assert dict(rows("select format, count(*) from interactions group by all")) == {
        "openai-chat": 2,
        "openai-responses": 2,
        "openai-finetune": 10,
        "openai-batch": 3,
        "otel-genai": 10,
        "openinference": 6,
        "langfuse": 1,
        "langsmith": 4,
        "litellm": 1,
        "sharegpt": 39,
    }
    assert rows("select query from interactions where file like '%rag-otlp%'") == [
        ("what was meta's revenue in Q4 2023",)
    ]
    assert rows("select metadata ->> 'name', score from outcomes where score is not null") == [("helpfulness", 0.2)]
    assert rows("select count(tool_output) from outcomes") == [(3 + 3 + 6,)]
    assert rows("select distinct user_id from interactions where file like '%tempo%'") == [("admin@example.com",)]
    assert rows("select count(*) from interactions where response is null and 'tool_calls' not in metadata") == [(0,)]


@needs_shared
def test_the_tau_bench_trajectories_are_read_whole(new_run, rows):
    options = ReadOptions(map={"messages": "traj", "score": "reward"}, set={"id": "{task_id}-{trial}"})
    summary = ingest_paths(new_run(), [SHARED / "data/tau_bench_airline/gpt-4o-airline.json.gz"], options)
    assert (summary.loaded, summary.rejected) == (2454, 0)
    assert rows("select count(score), sum(score) from outcomes") == [(200, 84)]
    assert rows("select count(distinct session_id) from interactions") == [(200,)]


@needs_shared
def test_the_intercode_episodes_are_read_whole(new_run, rows):
    lists = {"response": "actions", "tool_output": "observations", "score": "rewards"}
    columns = {field: f"turn_history.{name}" for field, name in lists.items()}
    for model, turns in (("gpt-4", 5867), ("gpt-3.5", 7499)):
        options = ReadOptions(map=columns, set={"model": model}, clip_scores=True)
        summary = ingest_paths(new_run(), [SHARED / f"data/intercode_sql_logs/*_{model}_*"], options)
        assert (summary.loaded, summary.rejected) == (turns, 0)
    solved = (
        "select count(distinct session_id) from interactions i join outcomes on interaction_id = i.id and score = 1"
    )
    assert rows(solved) == [(762 + 489,)]


def test_a_conversation_gives_one_interaction_per_turn_with_what_came_next(ingest, rows):
    call = {"id": "c", "type": "function", "function": {"name": "find", "arguments": "{}"}}
    tools = [{"role": "assistant", "content": None, "tool_calls": [call]}, {"role": "tool", "content": "Error"}]
    ingest([{"id": "c1", "score": 1, "messages": [*chat("A", "a", "No, B"), *tools, *chat("", "b")[1:]]}])
    assert rows(
        "select i.id, query, response, i.metadata ->> '$.tool_calls[0].function.name', follow_up, tool_output, score "
        "from interactions i join outcomes on interaction_id = i.id order by 1"
    ) == [
        ("c1:1", "A", "a", None, "No, B", None, None),
        ("c1:2", "No, B", None, "find", None, "Error", None),
        ("c1:3", "No, B", "b", None, None, None, 1),
    ]


def test_transcripts_that_repeat_their_history_count_each_turn_once(ingest, rows):
    ingest([{"messages": chat(*texts)} for texts in ("Aa", "AaBb", "AaBbCc", "Aa")])
    assert rows(
        "select string_agg(response, '' order by response) from interactions group by session_id order by 1"
    ) == [
        ("a",),
        ("abc",),
    ]
    assert rows(FEEDBACK.format("follow_up")) == [("a", "B"), ("b", "C")]


def test_a_session_that_grows_across_files_counts_each_turn_once(ingest, rows):
    for name, texts in (("one.jsonl", "Aa"), ("two.jsonl", "AaBb")):
        assert ingest([{"session_id": "s", "messages": chat(*texts)}], name).loaded == 1
    assert rows(FEEDBACK.format("follow_up")) == [("a", "B")]


@pytest.mark.parametrize("order", [1, -1])
def test_a_later_request_is_the_outcome_of_the_call_before_whichever_loads_first(ingest, rows, order):
    calls = [completion("one", chat("A"), "a"), completion("two", chat("A", "a", "Wrong"), "b", 1741966300)]
    for call in calls[::order]:
        assert ingest([call], call["response"]["id"] + ".jsonl").loaded == 1
    assert rows(FEEDBACK.format("follow_up")) == [("a", "Wrong")]


def test_streamed_chunks_are_joined(ingest, rows):
    pieces = [
        {"index": 0, "id": "c", "function": {"name": "f", "arguments": '{"a"'}},
        {"index": 0, "function": {"arguments": ":1}"}},
    ]
    deltas = [{"content": "He"}, {"content": "llo"}, *({"tool_calls": [piece]} for piece in pieces)]
    chunks = [{"id": "x", "object": "chat.completion.chunk", "choices": [{"delta": delta}]} for delta in deltas]
    ingest([{"model": "m", "messages": chat("Hi")}, *chunks])
    found = rows("select id, response, metadata ->> '$.tool_calls[0].function.arguments' from interactions")
    assert found == [("x", "Hello", '{"a":1}')]


def test_a_response_chain_rebuilds_its_history(ingest, rows):
    def call(name, text, **request):
        output = [{"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text.lower()}]}]
        return {"request": {"input": text, **request}, "response": {"id": name, "object": "response", "output": output}}

    ingest([call("r1", "A"), call("r2", "B", previous_response_id="r1")])
    assert json.loads(rows("select messages from interactions where id = 'r2'")[0][0]) == chat("A", "a", "B")
    assert rows(FEEDBACK.format("follow_up")) == [("a", "B")]


def test_half_a_pair_is_rejected_with_its_file_and_line(ingest):
    report = ingest([completion("x", [], "a")["response"]])
    assert (report.rejected, "log.jsonl" in report.error, "Line 1" in report.error) == (1, True, True)


def test_a_preferred_answer_corrects_the_rejected_one(ingest, rows):
    good, bad = (chat("", text)[1:] for text in ("good", "bad"))
    ingest([{"input": {"messages": chat("Q")}, "preferred_output": good, "non_preferred_output": bad}])
    assert rows(FEEDBACK.format("correction")) == [("bad", "good")]


def test_a_trace_score_goes_to_the_call_that_answered_not_to_a_judge_after_it(ingest, rows):
    ingest([score(0), score(1, "toxicity")], "scores.jsonl")
    ingest(
        [
            trace(
                generation("route", 1, "billing"),
                generation("say", 2, "Hello"),
                generation("judge", 3, "safe"),
                output="Hello",
            )
        ]
    )
    assert rows(FEEDBACK.format("score")) == [("Hello", 0), ("Hello", None)]


def test_a_score_moves_on_when_a_later_export_completes_its_trace(ingest, rows):
    ingest([trace(generation("first", 1, "thinking"), scores=[score(1, "toxicity")])], scores={"toxicity": "down"})
    ingest([trace(generation("first", 1, "thinking"), generation("last", 2, "done"))], "later.jsonl")
    assert rows(FEEDBACK.format("score")) == [("done", 0)]


def test_a_trace_exported_without_its_generations_is_not_a_second_call(ingest, rows):
    ingest([trace(input='"Hi"', output='"Hello"', scores=[score(1)])], "traces.jsonl")
    assert rows(FEEDBACK.format("query")) == [("Hello", "Hi")]
    ingest([generation("g", 1, "Hello")], "observations.jsonl")
    assert rows("select id from interactions") == rows("select interaction_id from outcomes") == [("g",)]


def test_langsmith_feedback_on_the_root_run_reaches_the_model_call(ingest, rows):
    root = {"id": "root", "trace_id": "root", "run_type": "chain", "feedback_stats": {"correctness": {"avg": 0}}}
    call = {"id": "llm", "trace_id": "root", "parent_run_id": "root", "run_type": "llm"}
    bodies = {"inputs": {"messages": chat("Q")}, "outputs": completion("x", [], "a")["response"]}
    ingest([root, call | bodies, {"run_id": "root", "key": "note", "correction": {"output": "b"}}])
    assert rows(FEEDBACK.format("score, correction")) == [("a", 0, None), ("a", None, "b")]


def test_a_record_of_the_wrong_shape_is_rejected_alone(ingest):
    report = ingest([{"conversations": [{"from": "human", "value": "Q"}, {"from": "gpt", "value": "a"}]}, {"other": 1}])
    assert (report.format, report.loaded, report.rejected) == ("sharegpt", 1, 1)


def test_an_installed_package_adds_a_format(ingest, save, rows, monkeypatch, request):
    save("Name: desk\nVersion: 1\n", "site/desk-1.dist-info/METADATA")
    save("[afterword.formats]\ndesk = desk_format:FORMAT\n", "site/desk-1.dist-info/entry_points.txt")
    module = save(
        "from afterword.tasks.ingest.formats import Format, Row, each\n"
        "read = each(lambda record: [Row('interactions', {'query': record.value['ticket']}, record)])\n"
        "FORMAT = Format('desk', lambda value: 'ticket' in value, read)\n",
        "site/desk_format.py",
    )
    monkeypatch.syspath_prepend(module.parent)
    known_formats.cache_clear()
    request.addfinalizer(known_formats.cache_clear)
    ingest([{"ticket": "Help"}])
    del sys.modules["desk_format"]
    assert rows("select format, query from interactions") == [("desk", "Help")]
