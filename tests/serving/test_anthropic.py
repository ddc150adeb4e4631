"""Anthropic's real client, wrapped and through the proxy."""

import asyncio
import json

import httpx2
import pytest
from anthropic import Anthropic, APIStatusError, AsyncAnthropic, AuthenticationError, beta_tool
from pydantic import BaseModel

from afterword.serving.placement import with_contexts
from afterword.settings.layout import Layout
from tests.support.desk import CARD, DESK, RULE, answers, events
from tests.support.upstream import ANTHROPIC_TOOL, THINKING

ASK = {"model": "m", "max_tokens": 99, "messages": [{"role": "user", "content": "Where is my card?"}]}
CACHED = [{"type": "text", "text": "Be brief.", "cache_control": {"type": "ephemeral"}}]
RESULT = {"type": "tool_result", "tool_use_id": "call_1", "content": "lost"}


class Eta(BaseModel):
    days: int


@pytest.fixture
def wrapped(aw, model):
    return aw.wrap(Anthropic(base_url=model.url, api_key="k", max_retries=0))


@pytest.fixture(params=["wrapper", "proxy"])
def client(request, desk, serve, model):
    if request.param == "wrapper":
        return request.getfixturevalue("wrapped")
    return Anthropic(base_url=serve(model.url).url, api_key="k", max_retries=0)


def test_each_way_to_ask_gets_contexts_and_is_recorded_once_without_its_thinking(workspace, client, model):
    asked = ASK | {"system": CACHED, "metadata": {"user_id": "u1"}, "stop_sequences": ["END"]}
    client.messages.create(**asked, extra_body={"afterword": {"task": "desk"}})
    list(client.messages.create(**asked, stream=True))
    for messages in (client.messages, client.beta.messages):
        with messages.stream(**asked) as stream:
            assert stream.get_final_text() == model.text
    client.with_options(timeout=5).messages.with_raw_response.create(**asked)
    found = events(workspace)
    assert all(sent["system"] == CACHED and CARD.response in str(sent["messages"]) for sent in model.requests)
    assert [event["metadata"]["response_id"] for event in found] == [f"msg_{number}" for number in range(1, 6)]
    assert found[0]["task"] == "desk"
    for event in found:
        facts = event["query"], event["response"], event["system"], event["user_id"], event["metadata"]["finish_reason"]
        assert facts == ("Where is my card?", model.text, "Be brief.", "u1", "stop")
        assert event["metadata"]["request"] == {"api": "anthropic", "max_tokens": 99, "stop_sequences": ["END"]}


@pytest.mark.parametrize("more", [[], [{"type": "text", "text": "Is my card late?"}]])
def test_tool_loop_keeps_signatures_and_is_recorded_in_chat_shape(workspace, client, model, more):
    with client.messages.stream(**ASK, tools=[ANTHROPIC_TOOL]) as stream:
        first = stream.get_final_message()
    turns = [{"role": "assistant", "content": first.content}, {"role": "user", "content": [RESULT, *more]}]
    client.messages.create(**ASK | {"messages": ASK["messages"] + turns}, tools=[ANTHROPIC_TOOL])
    [_, sent], (called, answered) = model.requests, events(workspace, "interaction")
    assert (sent["messages"][-2]["content"][0], sent["messages"][-1]["content"][0]) == (THINKING, RESULT)
    assert RULE.text in str(sent["messages"][-1]) and sent["messages"][:-2] == ASK["messages"]
    [call] = called["metadata"]["tool_calls"]
    assert (call["function"]["name"], json.loads(call["function"]["arguments"])) == ("track", {"card": 1})
    assert THINKING["thinking"] not in json.dumps(answered)
    [outcome] = events(workspace, "outcome")
    assert (outcome["interaction_id"], outcome["tool_output"]) == (called["id"], "lost")


def test_structured_output_is_recorded_with_the_schema_that_was_sent(workspace, client, model):
    model.text = '{"days": 5}'
    assert client.messages.parse(**ASK, output_format=Eta).parsed_output == Eta(days=5)
    assert events(workspace)[0]["metadata"]["request"]["output_config"] == model.requests[0]["output_config"]


def test_replies_and_streams_carry_an_id_that_feedback_takes(workspace, aw, wrapped):
    reply = wrapped.messages.create(**ASK)
    assert "interaction_id" not in reply.to_dict()
    with wrapped.messages.stream(**ASK) as stream:
        ids = {event.interaction_id for event in stream} | {stream.get_final_message().interaction_id}
    assert [{reply.interaction_id}, ids] == [{event["id"]} for event in events(workspace)]
    assert stream.interaction_id == aw.last_interaction_id
    aw.feedback(reply.interaction_id, correction="Track it.", trusted=True)
    assert answers(aw.compose("Where is my card?"))[0] == "Track it."


def test_async_client(workspace, aw, model):
    async def main():
        async with aw.wrap(AsyncAnthropic(base_url=model.url, api_key="k")) as client:
            ids = [(await client.messages.create(**ASK)).interaction_id]
            ids += {event.interaction_id async for event in await client.messages.create(**ASK, stream=True)}
            async with client.messages.stream(**ASK) as stream:
                assert "".join([text async for text in stream.text_stream]) == model.text
                return [*ids, (await stream.get_final_message()).interaction_id]

    assert [(name, model.text) for name in asyncio.run(main())] == [(e["id"], e["response"]) for e in events(workspace)]
    assert all(CARD.response in str(sent) for sent in model.requests)


@pytest.mark.parametrize("stream", [False, True])
def test_tool_runner_records_each_step(workspace, wrapped, model, stream):
    @beta_tool
    def track(card: int) -> str:
        """Track a card."""
        return "lost"

    wrapped.beta.messages.tool_runner(**ASK, tools=[track], stream=stream).until_done()
    assert [event["response"] for event in events(workspace, "interaction")] == ["", model.text]
    assert [event["tool_output"] for event in events(workspace, "outcome")] == ["lost"]


@pytest.mark.parametrize("elsewhere", [False, True])
def test_thread_that_anthropic_holds_is_recorded_whole_and_keeps_its_system_prompt(
    workspace, load, wrapped, model, elsewhere
):
    first = wrapped.beta.messages.create(**ASK, system="Be brief.", tools=[ANTHROPIC_TOOL], thread={"type": "create"})
    client = load().wrap(Anthropic(base_url=model.url, api_key="k")) if elsewhere else wrapped
    turn = {"role": "user", "content": [RESULT, {"type": "text", "text": "And now?"}]}
    client.beta.messages.create(
        **ASK | {"messages": [turn]}, thread={"type": "continue", "previous_message_id": first.id}
    )
    [sent] = model.requests[1]["messages"]
    [event] = [one for one in events(workspace, "interaction") if one["id"] != first.interaction_id]
    assert (sent["content"][0], CARD.response in str(sent), "system" in model.requests[1]) == (RESULT, True, False)
    assert (event["system"], event["query"]) == ("Be brief.", "And now?")
    assert event["metadata"]["request"] == {"api": "anthropic", "max_tokens": 99, "tools": [ANTHROPIC_TOOL]}


def test_stream_refused_for_its_contexts_is_sent_again_without_them(workspace, client, model):
    model.fails = lambda body: 400 if len(body["messages"]) > 1 else None
    with client.messages.stream(**ASK) as stream:
        assert stream.get_final_text() == model.text
    assert events(workspace)[0]["contexts"] == []


def test_contexts_for_the_system_prompt_follow_the_apps_cached_block():
    layout = Layout(examples_as="block", instructions_in="system")
    [cached, added] = with_contexts("anthropic", ASK | {"system": CACHED}, DESK, layout)["system"]
    bare = with_contexts("anthropic", ASK, DESK, layout)
    assert (cached, added["text"], len(bare["messages"])) == (CACHED[0], bare["system"], 1)
    assert CARD.response in bare["system"]


def test_cut_stream_is_the_clients_own_error(workspace, serve, model):
    model.goes_on, model.cut_at = lambda: False, 60
    with pytest.raises(APIStatusError, match="broke off"):
        list(Anthropic(base_url=serve(model.url).url, api_key="k").messages.create(**ASK, stream=True))
    assert "response" not in events(workspace)[0]


def test_proxy_sends_anthropics_key_and_never_its_own_or_openais(serve, model, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "openais")
    guarded, open_ = serve(model.base_url, key="app"), serve(model.url, trusted="staff")
    with pytest.raises(AuthenticationError):
        Anthropic(base_url=guarded.url, api_key="wrong").messages.create(**ASK)
    for server, key in ((guarded, "app"), (open_, "staff"), (open_, "callers")):
        Anthropic(base_url=server.url, api_key=key).messages.create(**ASK)
    monkeypatch.setenv("ANTHROPIC_API_KEY", "servers")
    client = Anthropic(base_url=guarded.url, api_key="app")
    client.beta.messages.create(**ASK, betas=["one"])
    for server, key in ((guarded, "app"), (open_, "staff")):
        httpx2.post(f"{server.url}/v1/messages", json=ASK, headers={"x-api-key": key})
    sent = [headers["x-api-key"] or headers["authorization"] for headers in model.headers]
    assert sent == [None, None, "Bearer callers", "Bearer servers", "servers", "servers"]
    assert model.headers[3]["anthropic-beta"] == "one"
    assert client.messages.count_tokens(model="m", messages=ASK["messages"]).path == "/v1/messages/count_tokens"
