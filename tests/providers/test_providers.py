"""Providers' own APIs, errors and limits, in the shapes that their documents and client libraries give."""

import pytest
from anthropic.types import Message
from anthropic.types.message_create_params import MessageCreateParamsNonStreaming
from openai.types.responses.response_create_params import ResponseCreateParamsNonStreaming
from pydantic import TypeAdapter

from afterword.core.errors import ModelError
from afterword.core.steps import Step
from afterword.providers.bodies import conversation_in
from afterword.providers.generation import generator
from afterword.retrieval.encoder import HostedEncoder
from afterword.settings.models import EncoderSettings, ModelSettings
from afterword.tasks.learn.requests import replayed_parameters
from afterword.tasks.models.backend import Request
from afterword.tasks.models.hosted import HostedBackend
from tests.support.app import rated
from tests.support.fake_endpoint import Raw, completion, copycat

SCHEMA = {"type": "object", "properties": {}}
CALL = {"id": "call.1", "type": "function", "function": {"name": "find", "arguments": '{"order": 7}'}}
TURNS = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "Where is it?"},
    {"role": "assistant", "content": None, "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "call.1", "content": "In Leeds"},
    {"role": "user", "content": "Well?"},
]
RESPONSES = {
    "api": "responses",
    "reasoning": {"effort": "low"},
    "text": {"format": {"type": "json_schema", "name": "reply", "schema": SCHEMA, "strict": True}},
    "tools": [
        {"type": "function", "name": "find", "parameters": SCHEMA, "strict": True},
        {"type": "web_search"},
        {"type": "mcp", "server_label": "shop", "server_url": "https://shop.example", "authorization": "secret"},
    ],
    "tool_choice": {"type": "web_search"},
    "store": True,
    "background": True,
    "previous_response_id": "resp_1",
    "prompt": {"id": "pmpt_1"},
}
ANTHROPIC = {
    "api": "anthropic",
    "max_tokens": 3000,
    "thinking": {"type": "enabled", "budget_tokens": 2000},
    "tools": [{"name": "find", "input_schema": SCHEMA}, {"type": "web_search_20250305", "name": "web_search"}],
    "mcp_servers": [{"type": "url", "name": "shop", "url": "https://shop.example", "authorization_token": "secret"}],
    "betas": ["one", "two"],
    "metadata": {"user_id": "u1"},
    "container": "c1",
}


def message(text):
    content = [{"type": "thinking", "thinking": "Hm.", "signature": "s"}, {"type": "text", "text": text}]
    fields = {"id": "m", "type": "message", "role": "assistant", "model": "fake", "stop_reason": "end_turn"}
    return Message(**fields, content=content, usage={"input_tokens": 10, "output_tokens": 2}).to_dict()


def response(text):
    said = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]}
    output = [{"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm."}]}, said]
    return {"id": "r", "object": "response", "status": "completed", "error": None, "output": output}


def replay(endpoint, logged=None, *, texts=None, **settings):
    backend = HostedBackend(ModelSettings(model="fake", base_url=endpoint.url, **{"retries": 0} | settings))
    options = replayed_parameters(Step("1", "Well?", metadata={"request": logged}))
    prompts = [[{"role": "user", "content": text}] for text in texts] if texts else [TURNS]
    return [reply for _, reply in sorted(backend.generate([Request(p, 32, options=options) for p in prompts]))]


def assert_valid(body, parameters):
    """The libraries' types check a list only as it is read."""
    checked = (adapter := TypeAdapter(parameters)).validate_python(body)
    assert checked.keys() == body.keys()
    assert adapter.dump_json(checked, warnings=False)


def test_a_chat_call_is_replayed_with_what_shapes_its_answer_and_what_the_settings_add(endpoint):
    kept = {"reasoning_effort": "high", "temperature": 0.3, "max_completion_tokens": 900, "top_p": 0.5}
    others = {"n": 3, "stream": True, "user": "u1", "web_search_options": {"a": 1}, "data_sources": [{"key": "secret"}]}
    logged = kept | others | {"extra_body": {"top_k": 5}, "tools": [{"type": "web_search"}], "tool_choice": "required"}
    replay(endpoint, logged, parameters={"top_p": 0.9, "service_tier": "flex"})
    added = {"top_k": 5, "top_p": 0.9, "service_tier": "flex"}
    assert endpoint.requests == [{"model": "fake", "messages": TURNS, **kept, **added}]


def test_a_responses_call_is_replayed_there_with_no_tool_that_the_provider_would_run(endpoint):
    endpoint.serves, endpoint.reply = {"/v1/responses"}, lambda _: response("Leeds.")
    assert replay(endpoint, RESPONSES)[0].text == "Leeds."
    [sent] = endpoint.requests
    assert_valid(sent, ResponseCreateParamsNonStreaming)
    assert [item.get("role") or item["call_id"] for item in sent.pop("input")] == ["user", "call.1", "call.1", "user"]
    assert sent == {
        "model": "fake",
        "instructions": "Be brief.",
        "store": False,
        "temperature": 0,
        "max_output_tokens": 32,
        "reasoning": RESPONSES["reasoning"],
        "text": RESPONSES["text"],
        "tools": RESPONSES["tools"][:1],
    }


def test_an_anthropic_call_is_replayed_there_with_no_tool_that_the_provider_would_run(endpoint, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "ours")
    endpoint.serves, endpoint.reply = {"/v1/messages"}, lambda _: message("Leeds.")
    endpoint.url = endpoint.url.removesuffix("/v1")
    [reply], [sent] = replay(endpoint, ANTHROPIC, api="anthropic"), endpoint.requests
    assert (reply.text, reply.prompt_tokens, reply.completion_tokens) == ("Leeds.", 10, 2)
    assert_valid(sent, MessageCreateParamsNonStreaming)
    blocks = [[block["type"] for block in turn["content"]] for turn in sent.pop("messages")]
    assert blocks == [["text"], ["tool_use"], ["tool_result", "text"]]
    kept = {"max_tokens": 3000, "thinking": ANTHROPIC["thinking"], "tools": ANTHROPIC["tools"][:1]}
    assert sent == {"model": "fake", "system": "Be brief.", **kept}
    headers = [endpoint.last_headers[name] for name in ("x-api-key", "anthropic-beta", "authorization")]
    assert headers == ["ours", "one,two", None]


@pytest.mark.parametrize("logged", [RESPONSES, ANTHROPIC])
def test_an_endpoint_that_lacks_the_logged_api_gets_the_call_in_its_own(endpoint, logged):
    assert replay(endpoint, logged)[0].finish == "stop"
    [sent] = endpoint.requests
    assert [tool["function"]["name"] for tool in sent["tools"]] == ["find"]
    assert sent.keys() <= {
        "model",
        "messages",
        "temperature",
        "max_tokens",
        "tools",
        "response_format",
        "reasoning_effort",
    }


def test_an_anthropic_model_learns_and_answers(app):
    def reply(request):
        turns = [{"role": turn["role"], "content": turn["content"][0]["text"]} for turn in request["messages"]]
        return message(copycat({"messages": turns}))

    app.endpoint.serves, app.endpoint.reply = {"/v1/messages"}, reply
    app.log(rated(2))
    summary = app.optimize(budget=30)
    assert (summary.status, summary.gate.gain.mean, summary.scorer) == ("published", 1, "replay")
    assert generator(ModelSettings(model="claude", base_url=app.endpoint.url))(TURNS[-1:]) == "no idea"


@pytest.mark.parametrize(
    ("fault", "finish"),
    [
        ({**completion(""), "choices": []}, "refused"),
        ({"error": {"code": 502, "message": "Provider returned error"}}, "failed"),
        ({"error": {"code": 400, "message": "No."}}, "invalid"),
        ({"choices": [{"message": {"content": "Ha"}, "error": {"code": 500, "message": "Lost."}}]}, "failed"),
        (Raw(403, {"error": {"code": 403, "message": "fake requires moderation. Your input was flagged"}}), "refused"),
        (Raw(413, "<html>Request Entity Too Large</html>"), "overflow"),
        (Raw(429, {"error": {"message": "Request too large for fake on tokens per min (TPM)"}}), "overflow"),
    ],
)
def test_one_requests_fault_stops_no_other(endpoint, fault, finish):
    endpoint.reply = lambda request: fault if "odd" in str(request) else "ok"
    replies = replay(endpoint, texts=["odd", "usual"])
    assert [(reply.text, reply.finish) for reply in replies] == [("", finish), ("ok", "stop")]


def test_a_lone_new_query_that_the_provider_fails_on_does_not_end_the_run(app):
    app.log(rated(2))
    app.optimize()
    app.log([{"query": "I forgot my PIN, oddly", "response": "pin", "score": 1}])
    app.endpoint.reply = lambda request: {"error": {"message": "Lost."}} if "oddly" in str(request) else "pin"
    assert app.optimize(budget=2).serving == "v0002"


def test_an_error_in_a_success_is_tried_again_and_stops_the_run_if_it_is_everyones(endpoint):
    endpoint.reply = lambda _: Raw(200, {"error": {"code": 429, "message": "Busy upstream."}}, {"retry-after-ms": 1})
    with pytest.raises(ModelError, match="HTTP 429: Busy upstream"):
        replay(endpoint, retries=2)
    assert len(endpoint.requests) == 3


def test_an_empty_account_is_not_tried_again(endpoint):
    endpoint.reply = lambda _: Raw(429, {"error": {"message": "Over quota.", "code": "insufficient_quota"}})
    with pytest.raises(ModelError, match=r"(?s)Over quota.*OPENAI_API_KEY"):
        replay(endpoint, retries=3)
    assert len(endpoint.requests) == 1


def test_parameters_that_an_error_array_names_are_left_out(endpoint):
    def reply(request):
        unknown = [f'Unknown name "{name}": Cannot find field.' for name in ("seed", "top_k") if name in request]
        return Raw(400, [{"error": {"code": 400, "message": " ".join(unknown)}}]) if unknown else "ok"

    endpoint.reply = reply
    assert replay(endpoint, {"seed": 1, "top_k": 4, "top_p": 0.5})[0].text == "ok"
    assert endpoint.requests[-1]["top_p"] == 0.5


@pytest.mark.parametrize(("most_texts", "most_bytes"), [(100, 8192), (10, 512)])
def test_embeddings_keep_to_an_endpoints_limits_and_their_order(endpoint, most_texts, most_bytes):
    rejections = []

    def reply(request):
        sizes = [len(text.encode()) for text in request["input"]]
        if len(sizes) > most_texts or max(sizes) > most_bytes or sum(sizes) > 300_000:
            rejections.append(sizes)
            return Raw(400, [{"error": {"message": "The batch has too many tokens."}}])
        rows = [{"index": n, "embedding": [1, int(text[:3])]} for n, text in enumerate(request["input"])]
        del rows[0]["index"]
        return {"object": "list", "data": rows[::-1]}

    endpoint.reply = reply
    texts = [f"{n:03}" + "語" * 9000 * (n < (50 if most_texts == 100 else 1)) for n in range(160)]
    vectors = HostedEncoder(EncoderSettings(model="fake", base_url=endpoint.url)).encode(texts)
    assert vectors[:, 1] / vectors[:, 0] == pytest.approx(range(160))
    assert bool(rejections) == (most_texts == 10)


@pytest.mark.parametrize("api", ["chat", "responses", "anthropic"])
def test_a_result_whose_call_the_log_has_lost_is_replayed_as_the_users(api):
    asked = {"role": "user", "content": "Where is my card?"}
    stray, told = ({"role": role, "content": "lost"} for role in ("tool", "user"))
    assert conversation_in(api, [asked, stray]) == conversation_in(api, [asked, told])
