"""Model-written traces, in the shapes that real tracers give them."""

import json

import pytest

from tests.ingest.test_formats import FEEDBACK, chat, generation, score, trace
from tests.ingest.unstored import read

Q, A = "When does the pool open?", "At seven."
SCHEMA = {"type": "object", "properties": {}}
CALL = {"id": "k", "type": "function", "function": {"name": "hours", "arguments": "{}"}}
CALLING = {"role": "assistant", "content": None, "tool_calls": [CALL]}
RESULT = {"role": "tool", "content": "7-21", "tool_call_id": "k"}
ANSWERS = "select query, response from interactions order by timestamp"


def span(attributes, name="s", **fields):
    return {"trace_id": "t", "span_id": name, "start_time": "2025-03-01T09:00:00Z", "attributes": attributes} | fields


def flat(prefix, *messages):
    return {prefix.format(at, key): value for at, one in enumerate(messages) for key, value in one.items()}


def said(role, *parts):
    return {"role": role, "parts": [{"type": "text", "content": one} if isinstance(one, str) else one for one in parts]}


def test_of_nested_reports_the_inner_names_the_call_and_the_providers_body_is_its_reply(save):
    body = {"id": "r", "object": "chat.completion", "choices": [{"message": CALLING, "finish_reason": "tool_calls"}]}
    attributes = {"llm.tools.0.tool.json_schema": json.dumps({"name": "hours", "parameters": SCHEMA})}
    outer = generation("outer", 1, json.dumps(body), input=chat(Q), metadata=json.dumps({"attributes": attributes}))
    junk = {"seed": "", "max_tokens": -1, "temperature": "0.5", "stop_sequences": '{"arrayValue":{}}', "is_stream": 0}
    inner = generation("inner", 2, "None", input=f"user: {Q}", parentObservationId="outer", modelParameters=junk)
    found = read(save([outer, inner]))
    assert found.values("id", "query", "response") == [("inner", Q, None)]
    tool = {"type": "function", "function": {"name": "hours", "parameters": SCHEMA}}
    request = {"api": "chat", "temperature": 0.5, "tools": [tool]}
    assert found.values("metadata.request", "metadata.tool_calls") == [(request, [CALL])]


def test_a_request_without_its_history_goes_on_from_the_call_before(ingest, rows):
    tool = generation("tool", 2, {"content": [{"type": "text", "text": "7-21"}]}) | {"type": "TOOL", "name": "hours"}
    requests = ([RESULT], {"content": "role"}, f"user: {Q}\nassistant: \ntool: 7-21")
    ingest(
        [
            one | {"traceId": f"t{number}", "id": f"{one['id']}{number}"}
            for number, asked in enumerate(requests)
            for one in (generation("a", 1, CALLING, input=Q), tool, generation("b", 3, A, input=asked))
        ]
    )
    assert rows(ANSWERS) == [(Q, None)] * 3 + [(Q, A)] * 3
    assert rows(FEEDBACK.format("tool_output")) == [(None, "7-21")] * 3
    found = rows("select messages from interactions where response is not null")
    assert [json.loads(messages) for (messages,) in found] == [[*chat(Q), CALLING, RESULT]] * 3


def test_the_blocks_of_one_reply_share_their_request_and_the_agents_instructions(save):
    lost, other = {"input": {"content": "role"}}, CALL | {"id": "l"}
    spans = [
        generation("text", 1, "I will look.", input=Q),
        generation("first", 2, CALLING, **lost),
        generation("second", 3, CALLING | {"tool_calls": [other]}, **lost),
        *(generation(f"tool{second}", second, "7-21", type="TOOL") for second in (4, 5)),
        generation("answer", 6, A, **lost),
    ]
    agent = generation("agent", 0, A, type="AGENT", input={"prompt": Q, "system": "Be brief."})
    found = read(save([agent, *(one | {"parentObservationId": "agent"} for one in spans)]))
    calling = {"role": "assistant", "content": "I will look.", "tool_calls": [CALL, other]}
    asked = [{"role": "system", "content": "Be brief."}, *chat(Q), calling, RESULT, RESULT | {"tool_call_id": "l"}]
    assert found.values("system", "messages") == [("Be brief.", None)] * 3 + [("Be brief.", asked)]


def test_a_calls_id_may_be_a_pair_and_its_result_json_text(save):
    calling = said("assistant", {"type": "tool_call", "id": ["run", "k"], "name": "hours", "arguments": {}})
    result = said("tool", {"type": "tool_call_response", "id": ["run", "k"], "response": '"7-21"'})
    calls = [generation("a", 1, [calling], input=[said("user", Q)]), generation("b", 2, A, input=[calling, result])]
    [(name, _), (_, last)] = read(save(calls)).values("metadata.tool_calls.0.id", "messages.2")
    assert last == RESULT | {"tool_call_id": name}


@pytest.mark.parametrize(
    ("whole", "spans", "answers"),
    [
        ({"output": A}, [generation("a", 1, None), generation("b", 2, None, input=Q)], [("Hi", None), (Q, A)]),
        ({"output": A}, [generation("a", 1, A, input=Q), generation("judge", 2, None)], [(Q, A), ("Hi", None)]),
        ({"output": "Sorry."}, [generation("a", 1, "429", level="ERROR", statusMessage="429")], [("Hi", None)]),
        ({"input": Q}, [generation("a", 1, A, input=None)], [(Q, A)]),
        (
            {},
            [
                generation("timer", 0, None, input=None, type="SPAN"),
                generation("agent", 1, A, input=Q, type="AGENT", parentObservationId="timer"),
            ],
            [(Q, A)],
        ),
    ],
    ids=["streamed", "answered before", "failed", "no input", "inner agent"],
)
def test_a_text_that_a_call_lacks_is_taken_from_the_app_around_it(save, whole, spans, answers):
    assert read(save([trace(*spans, **whole)])).answers == answers


def test_attributes_that_langfuses_api_has_cut_do_not_replace_the_whole_text(save):
    long = "At seven. " * 30 + "Bring a cap."
    cut = flat("attributes.llm.output_messages.{}.message.{}", {"role": "assistant", "content": long[:200]})
    assert read(save([generation("g", 1, long, metadata=cut)])).answers == [("Hi", long)]


def test_what_python_prints_for_a_stream_or_for_no_text_is_no_answer(save):
    printed = ["<generator>", "<openai.Stream object at 0x7f12>", "None"]
    calls = [generation(f"g{at}", at, one) for at, one in enumerate(printed)]
    found = read(save([*calls, generation("calling", 9, "None", modelParameters={"finishReason": "tool-calls"})]))
    assert (found.values("id", "response"), len(found.rejects)) == ([("g2", "None"), ("calling", None)], 2)


def test_a_client_librarys_wrapper_is_not_the_answer(save):
    chunk = {"type": "AIMessageChunk", "content": A, "tool_calls": [], "tool_call_chunks": []}
    outputs = [
        {"text": A, "reasoning": [{"type": "reasoning", "text": "Six?"}], "reasoningText": "Six?", "warnings": []},
        [{"text": A, "reasoning_content": "Six?"}],
        {"response": {"generations": [[{"text": A}]]}, "tokenUsage": {"totalTokens": 9}},
        {"replies": [A], "meta": [{"model": "m"}]},
        {"role": {"value": "assistant"}, "contents": [{"type": "text_reasoning", "text": "Six?"}, {"text": A}]},
        chunk,
        chunk | {"tool_calls": [{"name": "hours", "args": {}, "id": "k"}]},
    ]
    found = read(save([generation(f"g{at}", at, one) for at, one in enumerate(outputs)]))
    facts = found.values("response", "metadata.finish_reason", "metadata.tool_calls")
    assert facts == [(A, None, None)] * 6 + [(A, None, [CALL])]


def test_a_calls_start_and_end_are_one_call_and_the_rest_is_counted(ingest, rows):
    halves = [generation("start", 1, None, input=Q), generation("success", 2, A, input=None)]
    embedding = generation("vector", 0, None, model="text-embedding-3-small")
    report = ingest([*halves, generation("finish", 3, None, input=None), embedding])
    assert (rows(ANSWERS), report.skipped, report.rejected) == ([(Q, A)], 2, 0)


def test_what_cannot_be_decoded_is_rejected_or_noted_and_a_structured_answer_loads(ingest, rows):
    asking_json = {"messages": chat("asked"), "response_format": {"type": "json_object"}}
    report = ingest(
        [
            generation("unknown", 1, A, input={"topic": "pool", "style": "short"}),
            generation("cut", 2, A, input=json.dumps(chat(Q))[:-9]),
            generation("cut reply", 3, json.dumps({"choices": [{"message": {"content": A}}]})[:-9]),
            generation("masked", 4, "<fully masked due to failed mask function>"),
            generation("unasked", 5, '{"hour": 7}', input="unasked"),
            generation("asked", 6, '{"text": "7"}', input=asking_json),
        ]
    )
    assert rows("select line from rejects order by 1") == [(1,), (2,), (3,), (4,)]
    assert rows(ANSWERS) == [("unasked", '{"hour": 7}'), ("asked", '{"text": "7"}')]
    assert sum("line 5" in note for note in report.notes) == 1
    assert not any("line 6" in note for note in report.notes)


def test_a_downloads_corrections_and_its_metadatas_tenant_are_read(ingest, rows):
    correction = score(0, "output", dataType="CORRECTION", longStringValue=A, stringValue=None)
    download = trace(corrections=[correction], metadata='{"tenant_id": "acme"}')
    ingest([{"trace": download, "observations": [generation("g", 1, "At noon.")]}])
    assert rows(FEEDBACK.format("correction, i.tenant")) == [("At noon.", A, "acme")]


def test_a_root_observation_stands_in_until_its_generation_comes(ingest, rows):
    ingest([generation("root", 1, {"answer": A}, type="SPAN", input={"args": ["u7", Q], "kwargs": {}}), score(1)])
    assert rows(FEEDBACK.format("query")) == [(A, Q)]
    ingest([generation("g", 2, A, input=Q, parentObservationId="root")], "later.jsonl")
    assert rows("select id from interactions") == rows("select interaction_id from outcomes") == [("g",)]


def test_a_responses_reply_gives_the_system_prompt_and_the_parameters_of_its_api(save):
    tools = [{"type": "web_search"}]
    output = [{"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": A}]}]
    body = {"object": "response", "instructions": "Be brief.", "tools": tools, "output": output, "status": "incomplete"}
    found = read(save([generation("g", 1, json.dumps(body), input=chat(Q))]))
    assert found.values("system", "metadata.finish_reason") == [("Be brief.", "length")]
    assert found.values("metadata.request") == [({"api": "responses", "tools": tools},)]


def test_openinference_gives_the_first_of_several_choices_and_the_response_format(save):
    wanted = {"type": "json_schema", "json_schema": {"name": "hour", "schema": SCHEMA}}
    attributes = {
        "openinference.span.kind": "LLM",
        "llm.invocation_parameters": json.dumps({"model": "m", "n": 2, "response_format": wanted}),
        **flat("llm.input_messages.{}.message.{}", *chat(Q)),
        **flat("llm.output_messages.{}.message.{}", *chat("", '{"hour": 7}', "", '{"hour": 8}')[1::2]),
    }
    found = read(save([span(attributes)]))
    assert found.values("query", "response", "metadata.request.response_format") == [(Q, '{"hour": 7}', wanted)]


def test_pydantic_ais_native_output_is_a_response_format(save):
    wanted = {"output_mode": "native", "output_object": {"json_schema": SCHEMA}}
    attributes = {"gen_ai.operation.name": "chat", "gen_ai.prompt": Q, "model_request_parameters": json.dumps(wanted)}
    assert read(save([span(attributes)])).values("metadata.request.response_format.json_schema.schema") == [(SCHEMA,)]


@pytest.mark.parametrize(
    "attributes",
    [
        {
            "llm.request.type": "chat",
            "gen_ai.prompt.prompt_filter_results": "[]",
            **flat("gen_ai.prompt.{}.{}", *chat(Q)),
            **flat(
                "gen_ai.completion.{}.{}",
                {"role": "thinking", "content": "Six?"},
                {"role": "assistant", "content": A, "finish_reason": "max_tokens"},
            ),
        },
        {
            "ai.operationId": "ai.streamText.doStream",
            "ai.prompt.messages": json.dumps(chat(Q)),
            "ai.response.text": A,
            "ai.response.finishReason": "length",
        },
        {
            "openinference": {"span": {"kind": "LLM"}},
            "llm": {"input_messages": [{"message": chat(Q)[0]}], "finish_reason": "length"},
            "output": {"value": A},
        },
    ],
    ids=["openllmetry", "vercel", "phoenix"],
)
def test_each_convention_for_attributes_gives_the_call_and_why_it_ended(save, attributes):
    assert read(save([span(attributes)])).values("query", "response", "metadata.finish_reason") == [(Q, A, "length")]


def test_messages_in_log_records_join_their_span(save):
    def logged(name, **body):
        values = [{"key": key, "value": {"stringValue": value}} for key, value in body.items()]
        return {"traceId": "t", "spanId": "s", "eventName": name, "body": {"kvlistValue": {"values": values}}}

    events = [logged("gen_ai.user.message", content=Q), logged("gen_ai.choice", message=A)]
    log = [{"resourceLogs": [{"scopeLogs": [{"logRecords": events}]}]}, span({"gen_ai.operation.name": "chat"})]
    assert read(save(log)).answers == [(Q, A)]


def test_a_call_stored_without_its_tenant_moves_there_with_its_feedback(ingest, rows):
    ingest([trace(generation("g", 1, A), scores=[score(1)])])
    ingest([trace(generation("g", 1, A), scores=[score(1)], metadata={"tenant": "acme"})], "later.jsonl")
    assert rows("select tenant, id from interactions") == rows("select tenant, interaction_id from outcomes")
    assert rows("select tenant, id from interactions") == [("acme", "g")]


def test_a_flattened_call_among_the_parts_is_no_text_and_a_models_helper_is_no_call(save):
    use = {"role": "assistant", "contents.0.message_content.type": "tool_use", "contents.0.tool_call.id": "k"}
    asked = (*chat(Q), use | {"contents.0.tool_call.function.name": "hours"}, {"role": "tool", "content": "7-21"})
    attributes = {
        "openinference.span.kind": "LLM",
        "output.value": A,
        **flat("llm.input_messages.{}.message.{}", *asked),
    }
    log = [span(attributes), span(attributes, "helper") | {"name": "OpenAI._prepare_chat_with_tools"}]
    assert read(save(log)).values("messages.1") == [(CALLING,)]
