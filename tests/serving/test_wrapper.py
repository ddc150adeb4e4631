import asyncio

import numpy as np
import pytest
from openai import AsyncOpenAI, OpenAI, Stream

from afterword import InputError
from tests.support.desk import answers, events
from tests.support.upstream import FLAT_TOOL

ASK = {"model": "m", "messages": [{"role": "user", "content": "Where is my card?"}]}


@pytest.fixture
def plain(model):
    return OpenAI(base_url=model.base_url, api_key="k", max_retries=0)


def test_reply_carries_the_id_that_feedback_takes_and_keeps_it_out_of_its_json(aw, plain):
    reply = aw.wrap(plain).chat.completions.create(**ASK)
    assert reply.interaction_id == aw.last_interaction_id
    assert reply.model_dump_json(warnings="error") == plain.chat.completions.create(**ASK).model_dump_json().replace(
        "chatcmpl-2", reply.id
    )
    aw.feedback(reply.interaction_id, correction="Track it.", trusted=True)
    assert answers(aw.compose("Where is my card?"))[0] == "Track it."


def test_original_client_is_left_alone(workspace, aw, plain, model):
    assert isinstance(aw.wrap(plain), OpenAI)
    plain.chat.completions.create(**ASK)
    assert (model.requests, events(workspace)) == ([ASK], [])


def test_a_key_set_on_the_wrapped_client_is_used_by_its_calls_and_its_copies_alone(workspace, aw, plain, model):
    assert plain.embeddings and plain.chat.completions.messages
    client = aw.wrap(plain)
    client.api_key = "rotated"
    for caller in (client, client.with_options(timeout=5), aw.wrap(client, task="b"), plain):
        caller.chat.completions.create(**ASK)
        caller.responses.create(model="m", input="Where is my card?")
        caller.embeddings.create(model="m", input=["card"], encoding_format="float")
    assert [headers["authorization"] for headers in model.headers] == ["Bearer rotated"] * 9 + ["Bearer k"] * 3
    assert len(events(workspace, "interaction")) == 6


def test_options_survive_with_options_and_wrapping_twice_records_once(workspace, aw, plain):
    client = aw.wrap(aw.wrap(plain, tenant="acme", task="a"), task="b").with_options(timeout=5)
    client.chat.completions.create(model="m", messages=iter(ASK["messages"]))
    [event] = events(workspace)
    assert (event["tenant"], event["task"], event["query"]) == ("acme", "b", "Where is my card?")


def test_helpers_and_raw_views_are_each_recorded_once(workspace, aw, plain, model):
    assert plain.chat.completions.with_raw_response
    client = aw.wrap(plain)
    with client.chat.completions.stream(**ASK) as helper:
        helper.until_done()
    assert client.chat.completions.with_raw_response.create(**ASK).parse().interaction_id
    stream = client.with_raw_response.chat.completions.create(**ASK, stream=True).parse()
    assert isinstance(stream, Stream)
    assert {chunk.interaction_id for chunk in stream} == {stream.interaction_id}
    with client.chat.completions.with_streaming_response.create(**ASK) as raw:
        raw.parse()
    aw.refresh()
    assert [event["response"] for event in events(workspace)] == [model.text] * 4


def test_stream_dropped_half_read_is_still_recorded(workspace, aw, plain):
    for _ in aw.wrap(plain).chat.completions.create(**ASK, stream=True):
        break
    aw.refresh()
    assert [event["response"] for event in events(workspace)] == ["It "]


def test_concurrent_async_calls_each_get_their_own_id(workspace, aw, model):
    async def ask(client, number):
        if number % 3 == 0:
            await client.responses.create(model="m", input="Hello", user=str(number))
        elif number % 3 == 1:
            async for _ in await client.chat.completions.create(**ASK, user=str(number), stream=True):
                pass
        else:
            async with client.chat.completions.stream(**ASK, user=str(number)) as helper:
                await helper.until_done()
        return aw.last_interaction_id, str(number), model.text

    async def main():
        async with aw.wrap(AsyncOpenAI(base_url=model.base_url, api_key="k")) as client:
            return await asyncio.gather(*(ask(client, number) for number in range(9)))

    assert sorted(asyncio.run(main())) == sorted((e["id"], e["user_id"], e["response"]) for e in events(workspace))
    assert all("<guidance>" in str(sent) for sent in model.requests)


def test_a_mistyped_option_raises_before_the_call_is_sent(aw, plain, model):
    for options, named in (({"tennant": "a"}, "`tennant`"), ("acme", "`afterword`")):
        with pytest.raises(InputError, match=named):
            aw.wrap(plain).chat.completions.create(**ASK, extra_body={"afterword": options})
    assert model.requests == []


def test_an_option_with_an_unusable_value_is_reported_and_the_call_goes_on(aw, plain, model):
    aw.wrap(plain).chat.completions.create(**ASK, extra_body={"afterword": {"tenant": 1.5}})
    assert model.requests == [ASK]
    assert "`tenant`" in aw.health()["problems"][0]


def test_wrapping_something_else_says_what_is_wanted(aw):
    with pytest.raises(InputError, match="OpenAI or AsyncOpenAI"):
        aw.wrap("client")


@pytest.mark.parametrize(("verdict", "shown"), [("Checked.", "Checked."), (None, "")])
def test_moderation_hook_changes_or_blocks_a_whole_reply(workspace, load, plain, verdict, shown):
    client = load(moderate=lambda text, kind: verdict if kind == "response" else text).wrap(plain)
    [choice] = client.chat.completions.create(**ASK).choices
    assert (choice.message.content, choice.finish_reason) == (shown, "stop" if verdict else "content_filter")
    assert client.responses.create(model="m", input="Hello").output_text == shown
    assert [event.get("response") for event in events(workspace)] == [verdict] * 2


def test_parsed_output_sent_back_reaches_the_model_as_it_does_unwrapped(aw, plain, model):
    asked = {"model": "m", "tools": [FLAT_TOOL | {"strict": True}]}
    output = plain.responses.parse(**asked, input="Track my card").output
    for client in (plain, aw.wrap(plain)):
        client.responses.create(**asked, input=[*ASK["messages"], *output])
    assert "<guidance>" in str(model.requests[2])
    assert model.requests[2]["input"][:-1] == model.requests[1]["input"]


def test_beta_chat_is_wrapped_and_an_id_may_come_from_a_data_frame(workspace, aw, plain):
    aw.wrap(plain, user_id=np.int64(7)).beta.chat.completions.create(**ASK)
    assert [event["user_id"] for event in events(workspace)] == ["7"]


def test_call_is_recorded_as_failed_when_the_moderation_hook_raises(workspace, load, plain):
    with pytest.raises(ZeroDivisionError):
        load(moderate=lambda *_: 1 / 0).wrap(plain).responses.create(model="m", input="Hello")
    assert [event["metadata"]["error"] for event in events(workspace)] == ["ZeroDivisionError"]


def test_stream_still_held_at_shutdown_is_recorded(workspace, aw, plain):
    stream = aw.wrap(plain).chat.completions.create(**ASK, stream=True)
    next(stream)
    aw.close()
    assert [event["response"] for event in events(workspace)] == ["It "]
