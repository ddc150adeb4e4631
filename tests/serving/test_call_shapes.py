"""Less common calls to OpenAI's APIs, and messages in other dialects."""

import json
import subprocess
import sys
from collections import deque

import httpx2
import pytest
from anthropic import Anthropic
from openai import OpenAI
from pydantic import BaseModel

from afterword import InputError
from afterword.settings.layout import Layout
from tests.support.desk import CARD, DESK, RULE, events
from tests.support.upstream import ANTHROPIC_TOOL, TOOL
from tests.support.workspaces import publish

QUERY = "Where is my card?"
ASK = {"model": "m", "messages": [{"role": "user", "content": QUERY}]}
FORMAT = {"type": "json_schema", "json_schema": {"name": "eta", "schema": {"type": "object"}, "strict": True}}


class Eta(BaseModel):
    days: int


@pytest.fixture(params=["wrapper", "proxy"])
def connect(request, load, serve, model):
    def client(kind=OpenAI, moderate=None):
        path = "/v1" if kind is OpenAI else ""
        if request.param == "proxy":
            return kind(base_url=serve(model.base_url, moderate=moderate).url + path, api_key="k", max_retries=0)
        return load(moderate=moderate).wrap(kind(base_url=model.url + path, api_key="k", max_retries=0))

    return client


def test_parameters_are_recorded_as_they_were_sent(workspace, connect, model):
    client, model.text = connect(), '{"days": 5}'
    extra = {"extra_body": {"top_k": 3}, "temperature": 0, "timeout": 9, "extra_headers": {"x-key": "secret"}}
    client.chat.completions.parse(**ASK, response_format=Eta, reasoning_effort="low", **extra)
    client.responses.parse(model="m", input=QUERY, text_format=Eta, text={"verbosity": "low"}, **extra)
    with client.chat.completions.stream(**ASK, response_format=Eta) as stream:
        stream.until_done()
    for event, sent, api in zip(events(workspace), model.requests, ("chat", "responses", "chat"), strict=True):
        wanted = {name: value for name, value in sent.items() if name not in ("model", "messages", "input", "stream")}
        assert event["metadata"]["request"] == wanted | {"api": api}
        assert '"strict": true' in json.dumps(wanted)
    assert [event["metadata"]["response_id"] for event in events(workspace)] == ["chatcmpl-1", "resp_2", "chatcmpl-3"]


def test_credentials_reach_the_provider_and_nothing_else(workspace, desk, connect, model, caplog):
    tool = {"type": "mcp", "server_label": "bank", "authorization": "s3cret", "headers": {"x-key": "s3cret"}}
    server = {"type": "url", "url": "https://bank.example", "name": "bank", "authorization_token": "s3cret"}
    model.fails = lambda body: 400 if CARD.response in str(body) else None
    connect().responses.create(model="m", input=QUERY, tools=[tool])
    connect(Anthropic).beta.messages.create(**ASK, max_tokens=9, mcp_servers=[server])
    assert [sent.get("tools") or sent["mcp_servers"] for sent in model.requests] == [[tool]] * 2 + [[server]] * 2
    assert (len(events(workspace)), "s3cret" in json.dumps(events(workspace)) + caplog.text) == (2, False)


def test_text_that_looks_like_messages_is_recorded_as_text(workspace, load, model):
    aw, text = load(), json.dumps([{"type": "tool_result", "tool_use_id": "call_1", "content": "paid"}])
    openai = aw.wrap(OpenAI(base_url=model.base_url, api_key="k"))
    openai.chat.completions.create(model="m", messages=deque([{"role": "user", "content": text}]))
    openai.responses.create(model="m", input=text, instructions=text)
    for messages in ([("human", text)], [("ai", "Hello."), text]):
        aw.record(aw.compose(messages), "Soon.")
    found = events(workspace, "interaction")
    assert ([event["query"] for event in found], found[1]["system"]) == ([text] * 4, text)


@pytest.mark.parametrize("link", [{"call_id": "call_1"}, {}])
def test_custom_tool_call_in_beta_responses_gets_its_output_as_its_outcome(workspace, desk, connect, model, link):
    responses, tools = connect().beta.responses, [{"type": "custom", "name": "sql"}]
    first = responses.create(model="m", input=QUERY, tools=tools)
    output = {"type": "custom_tool_call_output" if link else "function_call_output", "output": "lost", **link}
    responses.create(model="m", input=[*ASK["messages"], *first.output, output], tools=tools)
    called = events(workspace, "interaction")[0]
    assert called["metadata"]["tool_calls"][0]["function"] == {"name": "sql", "arguments": "select 1"}
    sent = model.requests[1]["input"][-1]
    assert (sent | {"output": sent["output"][:4]}, RULE.text in sent["output"]) == (output, True)
    assert [(e["interaction_id"], e["tool_output"]) for e in events(workspace, "outcome")] == [(called["id"], "lost")]


@pytest.mark.fast
@pytest.mark.parametrize("stream", [False, True])
def test_next_turn_is_the_outcome_of_the_choice_that_the_app_used(workspace, connect, model, stream):
    client = connect()
    list(client.chat.completions.create(**ASK, n=2, stream=stream))
    first, second = events(workspace)
    assert (first["response"], second["response"], second["id"]) == (model.text, f"{model.text}!", f"{first['id']}-1")
    turns = [{"role": "assistant", "content": second["response"]}, {"role": "user", "content": "Thanks"}]
    client.chat.completions.create(model="m", messages=ASK["messages"] + turns)
    assert events(workspace, "outcome")[0]["interaction_id"] == second["id"]


def test_background_response_is_recorded_once_when_its_answer_is_fetched(workspace, connect, model):
    client = connect()
    queued = client.responses.create(model="m", input=QUERY, background=True)
    assert events(workspace) == []
    for _ in range(2):
        client.responses.retrieve(queued.id)
    assert [(e["response"], e["metadata"]["response_id"]) for e in events(workspace)] == [(model.text, queued.id)]


def test_background_response_that_is_never_fetched_is_recorded_at_shutdown(workspace, load, model):
    with load() as aw:
        aw.wrap(OpenAI(base_url=model.base_url, api_key="k")).responses.create(model="m", input=QUERY, background=True)
    assert [event["metadata"]["finish_reason"] for event in events(workspace)] == ["interrupted"]


def test_stream_helpers_and_choices_carry_their_ids(workspace, load, model):
    client = load().wrap(OpenAI(base_url=model.base_url, api_key="k"))
    with client.chat.completions.stream(**ASK) as stream:
        chat = {stream.interaction_id, next(stream).interaction_id, stream.get_final_completion().interaction_id}
    with client.responses.stream(model="m", input=QUERY) as stream:
        response = {stream.interaction_id, stream.get_final_response().interaction_id}
    choices = [{choice.interaction_id} for choice in client.chat.completions.create(**ASK, n=2).choices]
    assert [chat, response, *choices] == [{event["id"]} for event in events(workspace)]


def test_reasoning_is_not_the_recorded_answer(workspace, load, connect, model):
    model.text = "<think>They want their card.</think>Soon."
    assert connect().chat.completions.create(**ASK).choices[0].message.content == model.text
    aw = load()
    aw.record(aw.compose(QUERY), model.text)
    assert [event["response"] for event in events(workspace)] == ["Soon."] * 2


@pytest.mark.parametrize("verdict", ["Checked.", None])
def test_moderation_covers_streams_and_raw_responses(workspace, connect, model, verdict):
    openai, anthropic = (connect(kind, lambda text, _: verdict) for kind in (OpenAI, Anthropic))
    shown = [
        [openai.chat.completions.with_raw_response.create(**ASK).parse()],
        openai.chat.completions.create(**ASK, stream=True),
        openai.responses.create(model="m", input=QUERY, stream=True),
        [anthropic.messages.create(**ASK, max_tokens=9)],
        anthropic.messages.create(**ASK, max_tokens=9, stream=True),
    ]
    for pieces in shown:
        text = str([piece.to_dict() for piece in pieces])
        assert ("It " in text, "its way" in text, "Checked." in text) == (False, False, bool(verdict))
    assert [event.get("response") for event in events(workspace)] == [verdict] * 5


def test_proxy_withholds_an_answer_that_its_hook_fails_on(serve, model, cli):
    url = f"{serve(model.base_url, moderate=lambda *_: 1 / 0).url}/v1/chat/completions"
    whole, streamed = (httpx2.post(url, json=ASK | {"stream": stream}) for stream in (False, True))
    assert (whole.status_code, streamed.text.count("data:"), "its way" in whole.text + streamed.text) == (500, 1, False)
    assert cli("serve", "--moderate", "json:no_such_hook").code == 2


def test_compose_returns_messages_that_anthropic_takes(workspace, load, model):
    publish(workspace, DESK, Layout(examples_as="block", instructions_in="system"))
    aw = load()
    client, asked = (
        Anthropic(base_url=model.url, api_key="k"),
        {"model": "m", "max_tokens": 9, "tools": [ANTHROPIC_TOOL]},
    )
    first = client.messages.create(**asked, messages=aw.compose(QUERY, api="anthropic").messages)
    result = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "call_1", "content": "lost"}]}
    prompt = aw.compose([*ASK["messages"], {"role": "assistant", "content": first.content}, result])
    aw.record(prompt, client.messages.create(**asked, messages=prompt.messages))
    assert all(CARD.response in str(sent) and RULE.text in str(sent) for sent in model.requests)
    [event] = events(workspace)
    assert (event["query"], event["response"], event["metadata"]["response_id"]) == (QUERY, model.text, "msg_2")
    assert [message["role"] for message in event["messages"]] == ["user", "assistant", "tool"]


@pytest.mark.parametrize(
    "messages",
    [
        [{"role": "user", "parts": [{"text": QUERY}]}],
        [{"role": "user", "content": [{"text": QUERY}]}],
        [{"role": "user", "content": {"text": QUERY}}],
        [{"from": "human", "value": QUERY}],
        [{"role": "narrator", "content": QUERY}],
        [{"content": QUERY}],
        [{}],
        [object()],
    ],
)
def test_compose_refuses_messages_that_it_could_add_nothing_to(load, messages):
    with pytest.raises(InputError, match="Message 1 "):
        load().compose(messages)


def test_compose_and_its_files_take_tools_and_a_response_format(workspace, load, cli, tmp_path):
    aw, shape = load(), {"tools": [TOOL], "response_format": FORMAT}
    for prompt in (aw.compose(QUERY, **shape), *aw.compose_many([{"messages": ASK["messages"], **shape}])):
        aw.record(prompt, "Soon.")
    assert [event["metadata"]["request"] for event in events(workspace)] == [shape | {"api": "chat"}] * 2
    rows = tmp_path / "rows.jsonl"
    rows.write_text(json.dumps({"query": QUERY, **shape}) + "\n" + json.dumps({"query": QUERY, "tools": "track"}))
    result = cli("compose", "--file", rows)
    assert (result.code, "line 2: `tools`" in result.err) == (2, True)


@pytest.mark.slow
def test_plain_load_imports_no_optional_client(tmp_path):
    code = "import sys, afterword; afterword.load('.').compose('q'); print(*{n.partition('.')[0] for n in sys.modules})"
    loaded = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert not {"anthropic", "langchain_core", "langgraph"} & set(loaded.stdout.split())
