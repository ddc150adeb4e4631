import time
from dataclasses import replace

import pytest
from transformers import AutoModelForCausalLM

from afterword.core.errors import ModelError
from afterword.tasks.models.backend import Continuation, Request
from afterword.tasks.models.local import local_backend
from benchmarks.learning.plain_scoring import PlainScorer
from tests.support.fake_endpoint import Raw, completion
from tests.support.servers import CHAT_MODEL


def ask(text):
    return [{"role": "user", "content": text}]


def refusal(message, status=400, **fields):
    return Raw(status, {"error": {"message": message, **fields}})


@pytest.fixture
def target(new_run, endpoint):
    def open_target(extra="", budget=100):
        return replace(
            new_run(endpoint.settings(extra).replace("retries = 0", "retries = 1")), budget=budget
        ).models.target

    return open_target


def test_scores_from_a_prefix_tree_equal_the_stock_models_one_at_a_time():
    shown = [*ask("I lost my card"), {"role": "assistant", "content": "lost_card"}]
    asked = ("It was stolen", "Nice day", "Is it somewhere at home? " * 12, "Or did I leave it in the shop? " * 9)
    pairs = [Continuation([*shown, *ask(query)], answer) for query in asked for answer in ("lost_card", "hello")]
    together, plain = dict(local_backend(CHAT_MODEL).score(pairs)), PlainScorer(CHAT_MODEL)
    for number, pair in enumerate(pairs):
        assert together[number].per_token == pytest.approx(plain.score(pair), rel=0.05, abs=0.05)


def test_a_local_batch_answers_each_prompt_and_reports_one_too_long():
    prompts = ["What is the capital of France?", "Tell me please, what is the capital city of Italy?", "x " * 9000]
    replies = dict(local_backend(CHAT_MODEL).generate([Request(ask(prompt), 12) for prompt in prompts]))
    assert ("Paris" in replies[0].text, "Rome" in replies[1].text, replies[2].finish) == (True, True, "overflow")


def test_answers_that_end_at_different_times_are_those_of_one_uninterrupted_pass(monkeypatch):
    prompts = ["Tell a long story.", "What is 1 + 1? Reply with a number.", "What is the capital of France?"]
    requests = [Request(ask(prompt), 15) for prompt in prompts]
    backend = local_backend(CHAT_MODEL)
    monkeypatch.setattr(backend, "_model", AutoModelForCausalLM.from_pretrained(CHAT_MODEL, dtype="float32"))
    shrinking = dict(backend.generate(requests))
    monkeypatch.setattr("afterword.tasks.models.local._STRIDE", 15)
    assert shrinking == dict(backend.generate(requests))
    assert (shrinking[0].finish, shrinking[0].completion_tokens, shrinking[2].finish) == ("length", 15, "stop")


def test_a_real_server_generates_and_is_found_unable_to_score(new_run, chat_server):
    run = new_run(f'[models.target]\nmodel = "{chat_server.model}"\nbase_url = "{chat_server.base_url}"\ntimeout = 200')
    llm = replace(run, budget=5).models.target
    assert "Paris" in llm.generate([ask("What is the capital of France?")], max_tokens=12)[0].text
    assert not llm.can_score()


def test_scoring_reads_vllms_prompt_logprobs(target, endpoint):
    tokens = [("user", -9.0), (" hi", -9.0), ("Ye", -1.0), ("s.", -3.0)]
    positions = [None, *({"7": {"logprob": value, "rank": 1, "decoded_token": text}} for text, value in tokens)]
    endpoint.reply = lambda _: {**completion(""), "prompt_logprobs": positions}
    llm = target()
    assert llm.can_score()
    assert llm.score([Continuation(ask("hi"), "Yes.")])[0].per_token == -2.0


def test_cached_calls_are_free_and_the_rest_stop_at_the_budget(target, endpoint):
    target().generate([ask("one")])
    replies = target(budget=1).generate([ask("one"), ask("two"), ask("two"), ask("three")])
    assert ([reply is not None for reply in replies], len(endpoint.requests)) == ([True, True, True, False], 2)


def test_tokens_and_cost_are_counted(target):
    llm = target("input_price = 100000\noutput_price = 500000")
    llm.generate([ask("one"), ask("two")])
    assert (llm.usage.prompt_tokens, llm.usage.completion_tokens, llm.usage.cost) == (20, 4, 4.0)


def test_retry_after_is_honoured(target, endpoint):
    times = []
    endpoint.reply = lambda _: (
        times.append(time.monotonic()) or ("ok" if times[1:] else Raw(429, {}, {"Retry-After": 1}))
    )
    assert target().generate([ask("one")])[0].text == "ok"
    assert times[1] - times[0] >= 0.95


def test_requests_in_flight_stay_within_the_concurrency(target, endpoint):
    flying, most = set(), []

    def reply(request):
        flying.add(id(request))
        time.sleep(0.05)
        most.append(len(flying))
        flying.remove(id(request))
        return "ok"

    endpoint.reply = reply
    target("concurrency = 2").generate([ask(str(number)) for number in range(10)])
    assert (len(most), max(most) <= 2) == (10, True)


def test_parameters_that_a_reasoning_model_refuses_are_dropped(target, endpoint):
    def reply(request):
        if "max_tokens" in request:
            return refusal("Unsupported parameter: 'max_tokens' is not supported. Use 'max_completion_tokens' instead.")
        return refusal("Unsupported value: 'temperature' does not support 0.0") if "temperature" in request else "ok"

    endpoint.reply = reply
    assert target().generate([ask("one")])[0].text == "ok"
    assert endpoint.requests[-1]["max_completion_tokens"] > 256


@pytest.mark.parametrize(
    ("reply", "finish"),
    [
        (refusal("This model's maximum context length is 8192 tokens."), "overflow"),
        (refusal("The response was filtered: content_filter"), "refused"),
        (refusal("The input token count (34000) exceeds the maximum number of tokens allowed (32768)."), "overflow"),
        (refusal("Your prompt was flagged.", code="invalid_prompt"), "refused"),
        ({**completion(""), "choices": [{"index": 0, "finish_reason": "content_filter"}]}, "refused"),
        (completion(None, refusal="No."), "refused"),
        (completion(None, "tool_calls", tool_calls=[{"id": "1", "type": "function", "function": {}}]), "tool_call"),
        (completion(None), "stop"),
    ],
)
def test_a_fault_of_one_prompt_is_a_result_and_not_an_error(target, endpoint, reply, finish):
    endpoint.reply = lambda _: reply
    [result] = target().generate([ask("one")])
    assert (result.text, result.finish) == ("", finish)


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (lambda _: refusal("bad key", 401), "OPENAI_API_KEY"),
        (lambda _: refusal("no such model", 404), "Check `model`"),
        (lambda _: refusal("Your credit balance is too low."), "credit balance"),
        (lambda _: Raw(200, "<html>"), "something other than a chat completion"),
        (lambda _: time.sleep(1) or "late", "raise `timeout`"),
    ],
)
def test_a_fault_of_the_endpoint_names_its_remedy(target, endpoint, reply, message):
    endpoint.reply = reply
    with pytest.raises(ModelError, match=message):
        target("timeout = 0.5").generate([ask("one")])


def test_a_404_from_an_address_without_v1_suggests_it(target, endpoint):
    endpoint.url, endpoint.reply = endpoint.url.removesuffix("/v1"), lambda _: refusal("not found", 404)
    with pytest.raises(ModelError, match="ends in /v1"):
        target().generate([ask("one")])


def test_a_text_that_the_endpoint_rejects_for_a_reason_of_its_own_stops_no_other(target, endpoint):
    endpoint.reply = lambda request: refusal("Not this.") if "odd" in str(request["messages"]) else "ok"
    assert [reply.finish for reply in target().generate([ask("odd"), ask("usual")])] == ["invalid", "stop"]


@pytest.mark.parametrize(
    "thinking",
    [completion(None, "length"), completion("<think>So", "length"), completion("o", "length", reasoning_content="So")],
)
def test_a_model_that_spends_its_limit_on_reasoning_is_given_room(target, endpoint, thinking):
    endpoint.reply = lambda request: thinking if request["max_tokens"] < 300 else "ok"
    replies = target("concurrency = 1").generate([ask("one"), ask("two")], max_tokens=32)
    assert [reply.text for reply in replies] == ["ok", "ok"]
    assert [request["max_tokens"] for request in endpoint.requests] == [32, 4128, 4128]


def test_an_answer_that_is_merely_long_is_cut_and_not_asked_for_again(target, endpoint):
    endpoint.reply = lambda _: completion("Once upon a", "length")
    assert (target().generate([ask("one")])[0].finish, len(endpoint.requests)) == ("length", 1)


def test_a_parameter_that_is_refused_without_its_name_in_the_message_is_left_out(target, endpoint):
    unsupported = refusal("This model does not support that value.", param="temperature")
    endpoint.reply = lambda request: unsupported if "temperature" in request else "ok"
    assert target().generate([ask("one")])[0].text == "ok"


OVERFLOWS = [
    refusal("This model's maximum context length is 4096 tokens; lower max_tokens."),
    refusal("Shorten the messages or lower max_tokens.", code="context_length_exceeded"),
]


@pytest.mark.parametrize("overflow", OVERFLOWS)
def test_room_for_reasoning_that_does_not_fit_the_context_is_left_to_the_server(target, endpoint, overflow):
    def reply(request):
        if request.get("max_tokens", request.get("max_completion_tokens", 0)) > 4000:
            return overflow
        return completion(None, "length") if "max_tokens" in request else "ok"

    endpoint.reply = reply
    assert [reply.text for reply in target().generate([ask("one"), ask("two")])] == ["ok", "ok"]


@pytest.mark.parametrize("overflow", OVERFLOWS)
def test_an_overflow_that_names_the_limit_does_not_lift_it_for_later_requests(target, endpoint, overflow):
    endpoint.reply = lambda request: overflow if "long" in str(request["messages"]) else "ok"
    replies = target("concurrency = 1").generate([ask("long"), ask("short")], max_tokens=32)
    assert [reply.finish for reply in replies] == ["overflow", "stop"]
    assert [request.get("max_tokens") for request in endpoint.requests] == [32, 32]
