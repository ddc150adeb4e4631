"""Logs of request and response bodies: any provider's, and with response ids that are used again."""

import json

import pytest

from tests.ingest.test_formats import FEEDBACK, chat, completion, generation
from tests.ingest.unstored import read

DAY = 86_400
CALLS = [completion("x", chat(query), query.lower(), 1741966200 + day * DAY) for day, query in enumerate("ABC")]
NAMED = "select query, id from interactions order by 1"


def in_litellm(call):
    times = {"call_type": "completion", "startTime": call["response"]["created"] - 1.5}
    return [times | {"id": "x", "messages": call["request"]["messages"], "response": call["response"]}]


def in_a_batch(call):
    name = {"custom_id": call["request"]["messages"][0]["content"]}
    return [name | {"body": call["request"]}, name | {"response": {"body": call["response"]}}]


@pytest.mark.parametrize("written", [lambda call: [call], in_litellm, in_a_batch], ids=["chat", "litellm", "batch"])
def test_calls_that_share_an_id_are_each_loaded_once_however_the_exports_overlap(ingest, rows, written):
    def load(name, *places):
        return ingest([line for place in places for line in written(CALLS[place])], name).loaded

    assert load("first.jsonl", 0, 1) == 2
    before = rows(NAMED)
    assert (load("second.jsonl", 2, 1), load("all.jsonl", 1, 2, 0, 1)) == (1, 0)
    assert (rows(NAMED)[:2], before[0]) == (before, ("A", "x"))
    assert rows("select count(*), count(*) filter (session_id = id) from interactions") == [(3, 3)]


def test_one_call_in_two_products_logs_is_one_but_another_call_with_its_id_is_not(ingest, rows):
    ingest(CALLS[:1])
    ingest(in_litellm(CALLS[0]), "litellm.jsonl")
    ingest([generation("g", 1, CALLS[1]["response"], input="B")], "langfuse.jsonl")
    ingest(CALLS[2:], "later.jsonl")
    assert rows("select query from interactions order by 1") == [("A",), ("B",), ("C",)]


def test_conversations_whose_calls_share_an_id_stay_apart(ingest, rows):
    ingest([*CALLS[:2], completion("x", chat("B", "b", "More"), "more", 1741966200 + 2 * DAY)])
    sessions = rows(
        "select string_agg(response, ' ' order by response) from interactions group by session_id order by 1"
    )
    assert sessions == [("a",), ("b more",)]
    assert rows(FEEDBACK.format("follow_up")) == [("b", "More")]


@pytest.mark.parametrize("query", "AB")
def test_an_erased_call_does_not_come_back_under_another_name(ingest, rows, cli, query):
    ingest(CALLS[:2])
    ingest.close()
    assert cli("forget", "--interaction", dict(rows(NAMED))[query], "--yes").code == 0
    ingest(CALLS[1::-1], "reversed.jsonl")
    assert {name for name, _ in rows(NAMED)} == {"A", "B"} - {query}


def test_other_providers_bodies_load_with_their_own_parameters(save):
    asked = {"model": "m", "max_tokens": 9, "messages": chat("A")}
    events = [
        {"type": "message_start", "message": {"id": "m1", "content": []}},
        {"type": "content_block_delta", "index": 0, "delta": {"text": "a"}},
        {"type": "message_delta", "delta": {"stop_reason": "max_tokens"}},
        {"type": "message_stop"},
    ]
    gemini = {
        "request": {"contents": [{"parts": [{"text": "B"}]}], "generationConfig": {"maxOutputTokens": 9}},
        "response": {"candidates": [{"content": {"parts": [{"text": "b"}]}, "finishReason": "RECITATION"}]},
    }
    said = {"output": {"message": {"role": "assistant", "content": [{"text": "c"}]}}, "stopReason": "end_turn"}
    bedrock = {"input": {"inputBodyJson": {"messages": chat([{"text": "C"}])}}, "output": {"outputBodyJson": said}}
    found = read(save([asked, *events, gemini, bedrock]))
    assert found.values("query", "response", "metadata.finish_reason", "metadata.request") == [
        ("A", "a", "length", {"api": "anthropic", "max_tokens": 9}),
        ("B", "b", "content_filter", {"api": "chat", "max_tokens": 9}),
        ("C", "c", "stop", {"api": "chat"}),
    ]


def test_a_tables_reasoning_and_placeholders_are_not_stored(ingest, rows):
    answers = ["<think>Six?</think> Seven.", "Six?\n</think>\nSeven.", "<b>Seven.</b>", "redacted-by-litellm"]
    assert ingest([{"query": f"Q{number}", "response": text} for number, text in enumerate(answers)]).rejected == 1
    assert rows("select response from interactions order by query") == [("Seven.",), ("Seven.",), ("<b>Seven.</b>",)]


def test_bodies_in_a_tables_cells_are_opened_and_an_answer_in_json_is_not(ingest, rows):
    quiz = json.dumps({"question": "Which?", "choices": ["a", "b"]})
    asked, said = map(json.dumps, CALLS[0].values())
    ingest([{"query": asked, "response": said}, {"query": "B", "response": said}, {"query": "C", "response": quiz}])
    assert rows("select query, response from interactions order by 1") == [("A", "a"), ("B", "a"), ("C", quiz)]


def test_a_turn_with_no_weight_is_only_history(save):
    turns = chat("A", "bad", "B", "b")
    found = read(save([{"messages": [turns[0], turns[1] | {"weight": 0}, *turns[2:]]}]))
    assert found.values("response", "messages") == [("b", turns[:3])]


def test_sharegpts_function_calls_are_tool_calls(ingest, rows):
    turns = {"human": "Q", "function_call": '{"name": "hours", "arguments": {}}', "observation": "7-21", "gpt": "a"}
    tools = json.dumps([{"name": "hours", "parameters": {"type": "object"}}])
    ingest([{"conversations": [{"from": who, "value": text} for who, text in turns.items()], "tools": tools}])
    names = "i.metadata ->> '$.tool_calls[0].function.name', i.metadata ->> '$.request.tools[0].function.name'"
    assert rows(FEEDBACK.format(f"tool_output, {names}")) == [(None, "7-21", "hours", "hours")]


def test_a_calls_derived_id_depends_on_its_tools_and_format_in_any_shape_and_on_no_other_parameter(ingest, rows):
    tool, wanted = {"name": "h", "parameters": {"type": "object"}}, {"name": "n", "schema": {"type": "object"}}
    in_chat = {"messages": chat("A"), "tools": [{"type": "function", "function": tool}]}
    in_chat["response_format"] = {"type": "json_schema", "json_schema": wanted}
    in_responses = {"input": "A", "tools": [{"type": "function", "strict": True} | tool]}
    in_responses["text"] = {"format": {"type": "json_schema"} | wanted}
    bodies = (in_chat, in_chat | {"temperature": 1}, in_responses, in_chat | {"tools": []})
    ingest([{"request": {"model": "m"} | body, "error": "boom"} for body in bodies])
    found = rows("select id like '925c9906c980de52fc690a92e8890b1d%' from interactions order by line")
    assert found == [(True,)] * 3 + [(False,)], "stored ids and erasures depend on this very value"
