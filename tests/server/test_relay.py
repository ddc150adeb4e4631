"""Streams that are cut, and requests that JSON readers choke on."""

import asyncio
import json

import httpx2
import pytest
from openai import APIError, OpenAI

from afterword.server import relay
from afterword.serving.messages import CUT
from tests.support.desk import events

ASK = {"model": "m", "messages": [{"role": "user", "content": "Where is my card?"}]}


def nested(depth):
    return json.loads('{"a":' * depth + "1" + "}" * depth)


@pytest.mark.parametrize(("cut_at", "states_length"), [(0, False), (25, False), (25, True)])
def test_cut_stream_gives_whole_events_and_then_the_clients_own_error(workspace, serve, model, cut_at, states_length):
    model.goes_on, model.cut_at, model.states_length = lambda: False, cut_at, states_length
    client = OpenAI(base_url=f"{serve(model.base_url).url}/v1", api_key="k", max_retries=0)
    for stream in (
        client.chat.completions.create(**ASK, stream=True),
        client.responses.create(model="m", input="Hello", stream=True),
    ):
        next(stream)
        with pytest.raises(APIError, match="broke off"):
            next(stream)
    assert [event.get("response") for event in events(workspace)] == [None, None]


@pytest.mark.parametrize("end", [b"\n", b"\r\n", b"\r"])
@pytest.mark.parametrize("size", [1, 3, 100])
def test_events_are_whole_however_the_bytes_arrive(end, size):
    sent = end.join([b": ping", b"", b"event: a", b'data: {"a":', b"data: 1}", b"", b"data: [DONE]"])

    async def main():
        async def pieces():
            for start in range(0, len(sent), size):
                yield sent[start : start + size]

        return [event async for event in relay._events(pieces())]

    found = asyncio.run(main())
    assert ([relay._data(event) for event in found], b"".join(found)) == (
        [b"", b'{"a":\n1}', b"[DONE]"],
        sent + b"\n\n",
    )


@pytest.mark.parametrize("route", ["compose", "wrapper", "proxy"])
def test_deeply_nested_message_is_sent_whole_and_recorded(workspace, aw, serve, model, route):
    messages = [{"role": "user", "content": "Where is my card?", "extra": nested(300 if route == "wrapper" else 500)}]
    options = {"metadata": nested(500)}
    if route == "compose":
        prompt = aw.compose(messages, **options)
        aw.record(prompt, model.text, metadata={"more": nested(5)})
        sent = prompt.messages
    elif route == "wrapper":
        client = aw.wrap(OpenAI(base_url=model.base_url, api_key="k"), **options)
        client.chat.completions.create(model="m", messages=messages)
        sent = model.requests[0]["messages"]
    else:
        body = {"model": "m", "messages": messages, "afterword": options}
        httpx2.post(f"{serve(model.base_url).url}/v1/chat/completions", json=body)
        sent = model.requests[0]["messages"]
    [event] = events(workspace)
    assert (sent[-1]["extra"], len(sent) > 1) == (messages[0]["extra"], True)
    assert (event["query"], event["response"], CUT in json.dumps(event)) == ("Where is my card?", model.text, True)


def test_metadata_that_holds_itself_is_recorded(workspace, load):
    aw, metadata = load(), {"n": 1}
    metadata |= {"a": metadata, "b": metadata}
    aw.record(aw.compose("Hello", metadata=metadata), "Hi")
    assert events(workspace)[0]["metadata"] == {"n": 1, "a": CUT, "b": CUT}
