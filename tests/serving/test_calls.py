"""What holds for a call through the wrapper and through the proxy alike."""

import json
import threading

import pytest
from openai import APIError, OpenAI, RateLimitError
from pydantic import BaseModel

from afterword.core.dialects import Stream
from afterword.retrieval.encoder import OnnxEncoder
from tests.support.desk import CARD, DESK, RULE, events
from tests.support.servers import eventually
from tests.support.upstream import FLAT_TOOL, TOOL, TOOL_CALL

ASK = [{"role": "user", "content": "My card has not come"}]


@pytest.fixture(params=["wrapper", "proxy"])
def connect(request, workspace, load, serve, desk):

    def client(base_url):
        if request.param == "proxy":
            return OpenAI(base_url=f"{serve(base_url).url}/v1", api_key="k", max_retries=0)
        return load().wrap(OpenAI(base_url=base_url, api_key="k", max_retries=0))

    return client


@pytest.fixture
def client(connect, model):
    return connect(model.base_url)


def recorded(workspace, count=1):
    return eventually(lambda: len(found := events(workspace, "interaction")) == count and found)[-1]


def test_real_model_answers_whole_and_streamed_in_both_apis(workspace, connect, chat_server):
    client, name = connect(chat_server.base_url), chat_server.model
    chat = {"model": name, "messages": ASK, "max_tokens": 6}
    asked = {"model": name, "input": ASK[0]["content"], "max_output_tokens": 6}
    chunks = list(client.chat.completions.create(**chat, stream=True))
    said = [
        "".join(chunk.choices[0].delta.content or "" for chunk in chunks if chunk.choices),
        client.chat.completions.create(**chat).choices[0].message.content,
        client.responses.create(**asked).output_text,
        "".join(e.delta for e in client.responses.create(**asked, stream=True) if e.type.endswith("output_text.delta")),
    ]
    recorded(workspace, 4)
    assert all(said)
    assert [event["response"] for event in events(workspace)] == said
    assert all(len(event["contexts"]) == len(DESK) for event in events(workspace))


@pytest.mark.parametrize("stream", [False, True])
def test_model_gets_the_contexts_and_the_log_gets_the_apps_own_query(workspace, client, model, stream):
    options = {"afterword": {"session_id": "s1", "id": "trace-1"}, "top_k": 3}
    list(client.chat.completions.create(model="m", messages=ASK, user="u1", stream=stream, extra_body=options))
    [sent], event = model.requests, recorded(workspace)
    assert {"role": "assistant", "content": CARD.response} in sent["messages"]
    assert sent.keys() == {"model", "messages", "user", "stream", "top_k"}
    wanted = {"id": "trace-1", "query": ASK[0]["content"], "response": model.text, "user_id": "u1", "session_id": "s1"}
    assert wanted.items() <= event.items()


def test_stream_is_passed_on_before_it_ends(client, model):
    first_seen = threading.Event()
    model.goes_on = lambda: first_seen.wait(10)
    stream = client.chat.completions.create(model="m", messages=ASK, stream=True)
    assert next(stream).choices[0].delta.content == "It "
    first_seen.set()
    assert len(list(stream)) == 2


def test_stream_closed_early_is_recorded_as_interrupted(workspace, client, model):
    closed = threading.Event()
    model.goes_on = lambda: closed.wait(10)
    with client.chat.completions.create(model="m", messages=ASK, stream=True) as stream:
        next(stream)
    event = recorded(workspace)
    closed.set()
    assert (event["response"], event["metadata"]["finish_reason"]) == ("It ", "interrupted")


def test_stream_that_breaks_off_raises_and_is_recorded_as_failed(workspace, client, model):
    model.goes_on = lambda: False
    with pytest.raises(APIError):
        list(client.chat.completions.create(model="m", messages=ASK, stream=True))
    assert "response" not in recorded(workspace)


@pytest.mark.parametrize("stream", [False, True])
def test_tool_call_is_recorded_and_its_result_becomes_its_outcome(workspace, client, stream):
    list(client.chat.completions.create(model="m", messages=ASK, tools=[TOOL], stream=stream))
    first = recorded(workspace)
    assert (first["metadata"]["tool_calls"], first["metadata"]["request"]) == (
        [TOOL_CALL],
        {"api": "chat", "tools": [TOOL]},
    )
    turns = [
        {"role": "assistant", "tool_calls": [TOOL_CALL]},
        {"role": "tool", "tool_call_id": "call_1", "content": "lost"},
    ]
    client.chat.completions.create(model="m", messages=ASK + turns, tools=[TOOL])
    [outcome] = events(workspace, "outcome")
    assert (outcome["interaction_id"], outcome["tool_output"]) == (first["id"], "lost")


def test_follow_up_becomes_the_outcome_of_the_turn_before(workspace, client):
    said = client.chat.completions.create(model="m", messages=ASK).choices[0].message
    client.chat.completions.create(model="m", messages=[*ASK, said, {"role": "user", "content": "No, it is not!"}])
    [outcome] = events(workspace, "outcome")
    assert (outcome["interaction_id"], outcome["follow_up"]) == (events(workspace)[0]["id"], "No, it is not!")
    assert outcome["trusted"] is False


def test_content_parts_stay_whole(workspace, client, model):
    parts = [{"type": "text", "text": "Is this my card?"}, {"type": "image_url", "image_url": {"url": "data:,x"}}]
    client.chat.completions.create(model="m", messages=[{"role": "user", "content": parts}])
    assert model.requests[0]["messages"][-1]["content"][1:3] == parts
    assert recorded(workspace)["query"] == "Is this my card?"


def test_structured_output_is_parsed_and_its_schema_recorded(workspace, client, model):
    class Eta(BaseModel):
        days: int

    model.text = '{"days": 5}'
    assert (
        client.chat.completions.parse(model="m", messages=ASK, response_format=Eta).choices[0].message.parsed.days == 5
    )
    assert (
        "days" in recorded(workspace)["metadata"]["request"]["response_format"]["json_schema"]["schema"]["properties"]
    )


def test_responses_keep_their_instructions_and_get_parts_of_their_own_type(workspace, client, model):
    asked = [{"role": "user", "content": [{"type": "input_text", "text": "My card has not come"}]}]
    client.responses.create(model="m", instructions="Be brief.", input=asked)
    [sent] = model.requests
    assert sent["instructions"] == recorded(workspace)["system"] == "Be brief."
    assert [part["type"] for part in sent["input"][-1]["content"]] == ["input_text"] * 3
    assert RULE.text in sent["input"][-1]["content"][-1]["text"]


def test_response_that_continues_another_is_retrieved_with_its_history(workspace, client, connect, model):
    first = client.responses.create(model="m", input="I need to change my PIN")
    another_process = connect(model.base_url)
    another_process.responses.create(model="m", input="And how long?", previous_response_id=first.id)
    sent = model.requests[1]
    assert [item["role"] for item in sent["input"]] == ["user"]
    assert sent["instructions"].index("cash machine") < sent["instructions"].index(CARD.response)
    assert eventually(lambda: events(workspace, "outcome"))[0]["follow_up"] == "And how long?"


@pytest.mark.parametrize("stream", [False, True])
def test_function_output_in_responses_is_the_outcome_of_its_call(workspace, client, model, stream):
    list(client.responses.create(model="m", input="Track my card", tools=[FLAT_TOOL], stream=stream))
    first = recorded(workspace)
    assert (first["metadata"]["tool_calls"], first["metadata"]["request"]) == (
        [TOOL_CALL],
        {"api": "responses", "tools": [FLAT_TOOL]},
    )
    output = [{"type": "function_call_output", "call_id": "call_1", "output": "lost"}]
    client.responses.create(model="m", input=output, tools=[FLAT_TOOL], previous_response_id="resp_1")
    assert model.requests[1]["input"] == output
    assert events(workspace, "outcome")[0]["tool_output"] == "lost"


def test_models_error_reaches_the_app_and_is_recorded(workspace, client, model):
    model.fails = lambda _: 429
    with pytest.raises(RateLimitError) as raised:
        client.chat.completions.create(model="m", messages=ASK)
    assert raised.value.response.headers["retry-after"] == "7"
    assert "error" in recorded(workspace)["metadata"]
    assert len(model.requests) == 1


def test_prompt_refused_for_its_contexts_is_sent_again_without_them(workspace, client, model):
    model.fails = lambda body: 400 if len(json.dumps(body)) > 200 else None
    assert client.chat.completions.create(model="m", messages=ASK).choices[0].message.content == model.text
    assert model.requests[-1]["messages"] == ASK
    assert recorded(workspace)["contexts"] == []


def test_call_goes_through_unchanged_when_afterword_fails(workspace, client, model, monkeypatch):
    monkeypatch.setattr(OnnxEncoder, "encode", lambda *_: 1 / 0)
    workspace.inbox.write_text("a file, where the folder should be")
    for options in ({}, {"tenant": 1.5}):
        reply = client.chat.completions.create(model="m", messages=ASK, extra_body={"afterword": options})
        assert reply.choices[0].message.content == model.text
    assert model.requests == [{"model": "m", "messages": ASK}] * 2


def test_response_is_recorded_by_the_time_its_last_event_is_read(workspace, client):
    stream = client.responses.create(model="m", input="Where is my card?", stream=True)
    while next(stream).type != "response.completed":
        pass
    assert events(workspace)[0]["metadata"]["finish_reason"] == "stop"


def test_tools_result_alone_keeps_the_examples_that_it_is_logged_with(client, model):
    first = client.responses.create(model="m", input="Track my card", tools=[FLAT_TOOL])
    output = [{"type": "function_call_output", "call_id": "call_1", "output": "lost"}]
    client.responses.create(model="m", input=output, instructions="Be brief.", previous_response_id=first.id)
    assert model.requests[1]["instructions"].startswith("Be brief.")
    assert CARD.response in model.requests[1]["instructions"]


@pytest.mark.parametrize("numbering", [{}, {"index": None}, {"index": 0}])
def test_tool_calls_that_a_provider_numbers_alike_stay_apart(numbering):
    stream, calls = Stream(), [TOOL_CALL, TOOL_CALL | {"id": "call_2"}]
    for call in calls:
        stream.add({"choices": [{"delta": {"tool_calls": [call | numbering]}}]})
    assert stream.reply().tool_calls == calls
