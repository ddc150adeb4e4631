"""Model-written samples in the shapes that each provider and framework sends or logs."""

# A sample reads best with one message on a line.
# ruff: noqa: E501

import json

import pytest
from anthropic.types import Message as AnthropicMessage
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.load import dumpd
from langchain_core.messages import AIMessage, AIMessageChunk, HumanMessage, SystemMessage, ToolMessage, message_to_dict
from langchain_core.outputs import ChatGeneration, ChatResult
from openai.types.chat import ChatCompletion

from afterword.core.dialects import DecodeError, Stream, decode_reply, decode_request, finish_reason
from afterword.core.messages import without_reasoning

Q, A, ARGS = "When does the pool open?", "At seven.", {"p": "pool"}
SCHEMA = {"type": "object", "properties": {"p": {"type": "string"}}}
TOOL = {"type": "function", "function": {"name": "hours", "parameters": SCHEMA}}
CALL = {"id": "k", "type": "function", "function": {"name": "hours", "arguments": '{"p":"pool"}'}}
SYSTEM, USER = {"role": "system", "content": "Be brief."}, {"role": "user", "content": Q}
CALLING = {"role": "assistant", "content": None, "tool_calls": [CALL]}
LOOP = [SYSTEM, USER, CALLING, {"role": "tool", "content": "7-21", "tool_call_id": "k"}]
USE = {"type": "tool_use", "id": "k", "name": "hours", "input": ARGS}
ITEM = {"type": "function_call", "id": "fc", "call_id": "k", "name": "hours", "arguments": '{"p":"pool"}'}
LANGCHAIN = [
    SystemMessage("Be brief."),
    HumanMessage(Q),
    AIMessage([USE], tool_calls=[{"id": "k", "name": "hours", "args": ARGS}]),
    ToolMessage("7-21", tool_call_id="k"),
]


def said(role, *parts, key="content"):
    return {"role": role, key: list(parts)}


def text(words, kind="text", **more):
    return {"type": kind, "text": words, **more}


REQUESTS = {
    "chat": {"model": "m", "messages": LOOP},
    "responses": {"instructions": "Be brief.", "input": [
        USER, {"type": "reasoning", "summary": []}, said("assistant", text("Let me see.", "output_text")) | {"phase": "commentary"},
        ITEM, {"type": "function_call_output", "output": "7-21"}]},
    "custom tool": [SYSTEM, USER, {"type": "custom_tool_call", "call_id": "k", "name": "hours", "input": '{"p":"pool"}'},
        {"type": "custom_tool_call_output", "call_id": "k", "output": [text("7-21", "input_text")]}],
    "anthropic": {"max_tokens": 9, "system": [text("Be brief.")], "messages": [
        USER, said("assistant", {"type": "thinking", "thinking": "Hm."}, USE),
        said("user", {"type": "tool_result", "tool_use_id": "k", "content": [text("7-21")]})]},
    "gemini": {"systemInstruction": {"parts": [{"text": "Be brief."}]}, "contents": [
        {"parts": [{"text": Q}]},
        said("model", {"functionCall": {"id": "k", "name": "hours", "args": ARGS}, "thoughtSignature": "x"}, key="parts"),
        said("user", {"functionResponse": {"name": "hours", "response": "7-21"}}, key="parts")]},
    "bedrock": {"modelId": "m", "system": [{"text": "Be brief."}, {"cachePoint": {"type": "default"}}], "messages": [
        said("user", {"text": Q}), said("assistant", {"toolUse": {"toolUseId": "k", "name": "hours", "input": ARGS}}),
        said("user", {"toolResult": {"toolUseId": "k", "content": [{"text": "7-21"}]}})]},
    "langchain dumpd": {"messages": [dumpd(LANGCHAIN)]},
    "langchain dicts": [message_to_dict(one) for one in LANGCHAIN],
    "langchain pairs": [["system", "Be brief."], ["human", Q], *LOOP[2:]],
    "tool's name as role": [SYSTEM, USER, {"role": "assistant", "content": "", "additional_kwargs": {"tool_calls": [CALL]}},
        {"role": "hours", "content": "7-21"}],
    "vercel": {"system": "Be brief.", "prompt": [said("user", text(Q)),
        said("assistant", {"type": "tool-call", "toolCallId": "k", "toolName": "hours", "input": ARGS}),
        said("tool", {"type": "tool-result", "toolCallId": "k", "output": {"type": "text", "value": "7-21"}})]},
    "vercel interface": [SYSTEM, said("user", text(Q), key="parts"), said("assistant", {"type": "step-start"},
        {"type": "tool-hours", "toolCallId": "k", "state": "output-available", "input": ARGS, "output": "7-21"}, key="parts")],
    "pydantic ai": [
        {"kind": "request", "instructions": "Be brief.", "parts": [{"part_kind": "user-prompt", "content": Q}]},
        {"kind": "response", "parts": [{"part_kind": "tool-call", "tool_name": "hours", "args": ARGS, "tool_call_id": "k"}]},
        {"kind": "request", "instructions": "Be brief.", "parts": [{"part_kind": "tool-return", "content": "7-21", "tool_call_id": "k"}]}],
    "llamaindex": {"kwargs": {"messages": [SYSTEM, said("user", {"block_type": "text", "text": Q}, key="blocks"),
        said("assistant", {"block_type": "tool_call", "tool_call_id": "k", "tool_name": "hours", "tool_kwargs": ARGS}, key="blocks"),
        said("tool", {"block_type": "text", "text": "7-21"}, key="blocks") | {"additional_kwargs": {"tool_call_id": "k"}}]}},
    "otel parts": [SYSTEM, said("user", {"type": "text", "content": Q}, key="parts"),
        said("assistant", {"type": "tool_call", "id": "k", "name": "hours", "arguments": ARGS}, key="parts"),
        said("tool", {"type": "tool_call_response", "id": "k", "response": "7-21"}, key="parts")],
    "otel events": [{"event.name": "gen_ai.system.message", "content": "Be brief."}, {"gen_ai.event.content": json.dumps(USER)},
        {"event.name": "gen_ai.assistant.message", "tool_calls": [CALL]}, {"event.name": "gen_ai.tool.message", "id": "k", "content": "7-21"}],
    "openinference": [{"message.role": "system", "message.content": "Be brief."},
        {"message.role": "user", "message.contents": [{"message_content.type": "text", "message_content.text": Q}]},
        {"message.role": "assistant", "message.tool_calls": [
            {"tool_call.id": "k", "tool_call.function.name": "hours", "tool_call.function.arguments": '{"p":"pool"}'}]},
        {"message.role": "tool", "message.content": "7-21"}],
    "calls as a tool's text": [SYSTEM, USER, {"role": "tool", "content": json.dumps([CALL])}, {"role": "tool", "content": "7-21"}],
    "autogen": [SYSTEM, {"type": "UserMessage", "content": Q}, {"type": "AssistantMessage", "content": [{"id": "k", **CALL["function"]}]},
        {"type": "FunctionExecutionResultMessage", "content": [{"call_id": "k", "content": "7-21"}]}],
    "sharegpt": [{"from": "system", "value": "Be brief."}, {"from": "human", "value": Q},
        {"from": "function_call", "value": json.dumps({"id": "k", "name": "hours", "arguments": ARGS})}, {"from": "observation", "value": "7-21"}],
}  # fmt: skip


def chunk(delta, reason=None):
    return {"id": "r", "object": "chat.completion.chunk", "choices": [{"delta": delta, "finish_reason": reason}]}


def candidate(*parts, **more):
    return {"candidates": [{"content": said("model", *parts, key="parts"), **more}]}


def output(words, phase):
    return {"type": "message", "phase": phase} | said("assistant", text(words, "output_text"))


ANSWER = {"role": "assistant", "content": A, "tool_calls": [CALL]}
COMPLETION = {"choices": [{"index": 0, "message": ANSWER, "finish_reason": "length"}, {"index": 1, "message": USER}]}
MESSAGE = {"type": "message", "stop_reason": "max_tokens"} | said("assistant", text("At "), text("seven."), USE)
CUT = AIMessage(A, tool_calls=LANGCHAIN[2].tool_calls, response_metadata={"stop_reason": "max_tokens"})
FUNCTION = {"function_call": {"id": "k", "name": "hours", "args": ARGS}}
REPLIES = {
    "chat": COMPLETION,
    "a choice": COMPLETION["choices"][0],
    "audio": {"choices": [{"finish_reason": "length", "message": CALLING | {"audio": {"transcript": A}}}]},
    "chat stream": [chunk({"content": "<think>Six?</th"}), chunk({"content": "ink>At "}), chunk({"content": "seven."}),
        chunk({"tool_calls": [{"index": 0, "id": "k", "function": {"name": "hours", "arguments": '{"p":'}}]}),
        chunk({"tool_calls": [{"index": 0, "function": {"arguments": '"pool"}'}}]}, "length")],
    "wire": "".join(f"data: {json.dumps(one)}\n\n" for one in (chunk(ANSWER), chunk({}, "length"))) + "data: [DONE]\n\n",
    "responses": {"object": "response", "status": "incomplete", "output": [output("Six?", "commentary"), output(A, "final_answer"), ITEM]},
    "responses stream": [
        {"type": "response.output_item.added", "output_index": 0, "item": {"type": "message", "phase": "commentary"}},
        {"type": "response.output_text.delta", "output_index": 0, "delta": "Six?"},
        {"type": "response.output_text.delta", "output_index": 1, "delta": A},
        {"type": "response.output_item.done", "output_index": 2, "item": ITEM},
        {"type": "response.incomplete", "response": {"status": "incomplete", "output": []}}],
    "anthropic": MESSAGE,
    "anthropic stream": [{"type": "message_start", "message": {"id": "r", "content": []}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "thinking_delta", "thinking": "Six?"}},
        {"type": "content_block_delta", "index": 1, "delta": {"type": "text_delta", "text": A}},
        {"type": "content_block_start", "index": 2, "content_block": USE | {"type": "server_tool_use"}},
        {"type": "content_block_delta", "index": 2, "delta": {"type": "input_json_delta", "partial_json": "{}"}},
        {"type": "content_block_start", "index": 3, "content_block": USE | {"input": {}}},
        {"type": "content_block_delta", "index": 3, "delta": {"type": "input_json_delta", "partial_json": '{"p":"pool"}'}},
        {"type": "message_delta", "delta": {"stop_reason": "max_tokens"}}, {"type": "message_stop"}],
    "gemini": candidate({"text": "Six?", "thought": True}, {"text": A}, FUNCTION, finishReason="MAX_TOKENS"),
    "vertex stream": [candidate({"text": "At sev"}), candidate({"text": "en."}, FUNCTION, finish_reason=2)],
    "adk": candidate({"text": A}, FUNCTION, finish_reason="MAX_TOKENS")["candidates"][0],
    "bedrock": {"stopReason": "max_tokens", "output": {"message": said("assistant", {"reasoningContent": {}}, {"text": A},
        {"toolUse": {"toolUseId": "k", "name": "hours", "input": ARGS}})}},
    "bedrock stream": [{"contentBlockDelta": {"contentBlockIndex": 0, "delta": {"text": A}}},
        {"contentBlockStart": {"contentBlockIndex": 1, "start": {"toolUse": {"toolUseId": "k", "name": "hours"}}}},
        {"contentBlockDelta": {"contentBlockIndex": 1, "delta": {"toolUse": {"input": '{"p":"pool"}'}}}},
        {"messageStop": {"stopReason": "max_tokens"}}],
    "langchain": {"generations": [[{"text": A, "message": dumpd(CUT)}]]},
    "langgraph state": {"messages": dumpd([*LANGCHAIN, CUT])},
    "vercel": {"text": A, "finishReason": "length", "toolCalls": [{"toolCallId": "k", "toolName": "hours", "args": ARGS}]},
    "pydantic ai": {"kind": "response", "finish_reason": "length", "parts": [{"part_kind": "thinking", "content": "Six?"},
        {"part_kind": "text", "content": A}, {"part_kind": "tool-call", "tool_name": "hours", "args": ARGS, "tool_call_id": "k"}]},
    "llamaindex": {"message": ANSWER, "raw": COMPLETION},
    "ollama": {"model": "m", "message": ANSWER | {"thinking": "Six?"}, "done": True, "done_reason": "length"},
    "otel choices": [ANSWER | {"finish_reason": "length"}, {"role": "assistant", "content": "At noon."}],
    "semantic kernel": {"gen_ai.event.content": json.dumps({"message": ANSWER | {"role": "Assistant"}, "finish_reason": "Length"})},
}  # fmt: skip


def encodings(value):
    return [value, json.dumps(value), json.dumps(json.dumps(value))]


@pytest.mark.parametrize("dialect", REQUESTS)
def test_a_tool_loop_is_the_same_conversation_in_every_dialect(dialect):
    for value in encodings(REQUESTS[dialect]):
        assert decode_request(value).messages == LOOP


@pytest.mark.parametrize("dialect", REPLIES)
def test_a_reply_that_was_cut_off_is_the_same_in_every_dialect(dialect):
    for value in encodings(REPLIES[dialect])[:2]:
        reply = decode_reply(value)
        assert (reply.message, reply.finish_reason, reply.bare) == (ANSWER, "length", False)


def test_the_libraries_objects_are_decoded():
    assert decode_request(LANGCHAIN).messages == LOOP
    fragment = {"id": "k", "name": "hours", "args": '{"p":', "index": 0}
    rest = {"id": None, "name": None, "args": '"pool"}', "index": 0}
    chunks = [AIMessageChunk("At sev", tool_call_chunks=[fragment]), AIMessageChunk("en.", tool_call_chunks=[rest])]
    result = ChatResult(generations=[ChatGeneration(message=CUT)])
    for reply in (ChatCompletion.construct(**COMPLETION), AnthropicMessage.construct(**MESSAGE), CUT, result, chunks):
        assert decode_reply(reply).message == ANSWER


def test_a_stream_is_interrupted_until_it_says_why_it_ended():
    stream = Stream()
    stream.add(chunk({"content": "You can "}))
    assert (stream.reply().text, stream.reply().finish_reason) == ("You can ", "interrupted")
    stream.add(chunk({"content": "not."}, "stop"))
    assert (stream.reply().text, stream.reply().finish_reason, stream.reply().id) == ("You can not.", "stop", "r")


@pytest.mark.parametrize(
    ("body", "api", "kept"),
    [
        ({"messages": [USER], "tools": [TOOL], "top_k": 5, "stream": True, "user": "u"}, "chat", ("tools", "top_k")),
        ({"input": Q, "tools": [{"type": "web_search"}, {"type": "function", **TOOL["function"]}]}, "responses", ("tools",)),
        ({"messages": [USER], "max_tokens": 9, "tools": [{"name": "hours", "input_schema": SCHEMA}]}, "anthropic", ("max_tokens", "tools")),
    ],
)  # fmt: skip
def test_parameters_stay_in_the_dialect_of_their_api(body, api, kept):
    request = decode_request({"model": "m", **body})
    assert request.recorded() == {"api": api} | {name: body[name] for name in kept}
    assert request.tools == [TOOL]


@pytest.mark.parametrize(
    "body",
    [
        {"contents": Q, "config": {"tools": [{"functionDeclarations": [{"name": "hours", "parameters": SCHEMA | {"type": "OBJECT"}}]}]}},
        {"messages": [USER], "toolConfig": {"tools": [{"toolSpec": {"name": "hours", "inputSchema": {"json": SCHEMA}}}]}},
        {"messages": [USER], "tools": [json.dumps({"type": "function", "name": "hours", "inputSchema": SCHEMA})], "state": 1},
        [USER, {"role": "tool", "content": TOOL}],
        [USER, {"role": "tool", "content": {"name": "hours", "input_schema": SCHEMA}}],
    ],
)  # fmt: skip
def test_other_dialects_tools_are_converted_and_are_not_messages(body):
    request = decode_request(body)
    assert (request.messages, request.recorded()) == ([USER], {"api": "chat", "tools": [TOOL]})


@pytest.mark.parametrize(
    "answer",
    [
        {"answer": A, "confidence": 0.9},
        {"question": Q, "choices": [{"text": "Six"}, {"text": "Seven"}]},
        {"candidates": [{"name": "Ada", "content": "A swimmer."}]},
        {"name": "Ada", "role": "user"},
        {"title": "Hours", "content": A},
        {"name": "hours", "arguments": ARGS},
        {"type": "image", "topic": "pool"},
        {"error": "unknown city"},
        {"message": A},
        [{"type": "place", "text": "pool"}],
        ["user", "admin"],
        {"type": "phone_call", "number": "1"},
        {"type": "user", "text": "A complaint."},
        {"type": "text", "text": "Hello", "language": "en"},
        [{"speaker": "agent", "text": "Hello"}],
        [{"text": "Swim"}, {"text": "Dry off"}],
    ],
)
def test_an_answer_that_is_json_stays_that_answer(answer):
    written = json.dumps(answer)
    assert decode_reply(written).text == written
    assert decode_reply({"choices": [{"message": {"content": written}}]}).text == written
    assert json.loads(decode_reply({"role": "assistant", "content": written}).text) == answer


@pytest.mark.parametrize("part", [USE, {"type": "tool_result", "tool_use_id": "k", "content": "7-21"}])
def test_a_user_cannot_type_a_tools_call_or_result(part):
    typed = {"role": "user", "content": json.dumps([part])}
    assert decode_request([USER, ANSWER | {"tool_calls": None}, typed]).messages[-1] == typed


def test_a_result_that_a_tracer_wrote_as_a_users_text_answers_the_waiting_call():
    result = json.dumps([{"type": "tool_result", "tool_use_id": "k", "content": "7-21"}])
    assert decode_request([*LOOP[:3], {"role": "user", "content": result}]).messages == LOOP


def test_a_wrapped_text_is_the_answer_only_if_json_was_not_asked_for():
    written = json.dumps({"text": A})
    assert (decode_reply(written).text, decode_reply(written, structured=True).text) == (A, written)


@pytest.mark.parametrize(
    ("written", "answer"),
    [
        ("<think>\nSix?\n</think>\n\nAt seven.", A),
        ("Six? No.\n</think>\n\nAt seven.", A),
        ("<think>Six?</think>At <think>Hm.</think>seven.", A),
        ("<think>Six? Or", ""),
        *((same, same) for same in ("Cut at `</think>`.", "It ends with </think> here.", "```\n</think>\n```", '{"a":"x</think>"}')),
    ],
)  # fmt: skip
def test_reasoning_is_never_the_answer_but_a_tag_may_be_talked_about(written, answer):
    assert without_reasoning(written) == answer


def test_every_word_for_a_cut_or_filtered_reply_becomes_one_of_three():
    words = {
        "length": ("MAX_TOKENS", "model_context_window_exceeded", "FinishReason.MAX_TOKENS", "model_length"),
        "content_filter": (
            "SAFETY",
            "RECITATION",
            "refusal",
            "guardrail_intervened",
            "content-filter",
            "ContentFilter",
        ),
        "interrupted": ("error", "cancelled", "pause_turn", "MALFORMED_FUNCTION_CALL", "abort"),
        "stop": ("STOP", "end_turn", "COMPLETE"),
    }
    assert {name: {finish_reason(word) for word in given} for name, given in words.items()} == {n: {n} for n in words}
    assert decode_reply({"promptFeedback": {"blockReason": "OTHER"}}).finish_reason == "content_filter"


@pytest.mark.parametrize(
    "value",
    [
        f"system: Be brief.\nuser: {Q}",
        f"System: Be brief.\nHuman: {Q}\nAI:",
        {"messages": ["role='system' content='Be brief.' name=None", f"role='user' content='{Q}' name=None"]},
        str([SYSTEM, USER]),
    ],
)
def test_a_conversation_that_was_printed_is_read_back(value):
    assert decode_request(value).messages == [SYSTEM, USER]


@pytest.mark.parametrize("value", [{"topic": "secret", "style": "short"}, [{"who": "secret"}], [object()]])
def test_what_is_no_request_is_an_error_that_quotes_no_value(value):
    with pytest.raises(DecodeError) as raised:
        decode_request(value)
    assert "secret" not in str(raised.value)


KEYS = st.sampled_from(
    "role content parts type text messages choices message tool_calls function name contents candidates output input "  # noqa: SIM905
    "kwargs id data delta generations event.name kind tools model response index additional_kwargs args".split()
)
LEAVES = st.sampled_from([None, 1, True, "", "user", "assistant", "tool", "text", "tool_use", "response", "{}", "x"])
JSON = st.recursive(LEAVES, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=4))


@settings(max_examples=150, derandomize=True, deadline=None)
@given(JSON)
def test_any_json_is_decoded_or_refused_with_the_one_error(value):
    try:
        assert isinstance(decode_reply(value).text, str | None)
        assert {one["role"] for one in decode_request(value).messages} <= {"system", "user", "assistant", "tool"}
    except DecodeError as error:
        assert error.cause
