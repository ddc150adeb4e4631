import pickle
import time
from dataclasses import replace

import pytest

from afterword.core.errors import ModelError, ModelUnavailableError
from afterword.tasks.models.backend import Continuation
from tests.support.fake_endpoint import Raw, completion

pytestmark = pytest.mark.fast


def ask(text):
    return [{"role": "user", "content": text}]


def refusal(message, status=400, **fields):
    return Raw(status, {"error": {"message": message, **fields}})


@pytest.fixture
def target(new_run, endpoint):
    def open_target(extra="", budget=100, retries=1):
        settings = endpoint.settings(extra).replace("retries = 0", f"retries = {retries}")
        return replace(new_run(settings), budget=budget).models.target

    return open_target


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
    ("reply", "named", "may_pass"),
    [
        (lambda _: refusal("bad key", 401), "OPENAI_API_KEY", False),
        (lambda _: refusal("no such model", 404), "`model`", False),
        (lambda _: refusal("Your credit balance is too low."), "credit balance", False),
        (lambda _: refusal("Over quota.", 429, code="insufficient_quota"), "OPENAI_API_KEY", False),
        (lambda _: Raw(200, "<html>"), "`base_url`", False),
        (lambda _: refusal("Busy.", 429), "`concurrency`", True),
        (lambda _: refusal("Down.", 503), "HTTP 503", True),
        (lambda _: time.sleep(1) or "late", "`timeout`", True),
    ],
)
def test_a_fault_of_the_endpoint_names_what_to_check_and_whether_it_may_pass(target, endpoint, reply, named, may_pass):
    endpoint.reply = reply
    with pytest.raises(ModelError, match=named) as raised:
        target("timeout = 0.5", retries=0).generate([ask("one")])
    from_a_worker = pickle.loads(pickle.dumps(raised.value))
    assert (isinstance(from_a_worker, ModelUnavailableError), str(from_a_worker)) == (may_pass, str(raised.value))


def test_calls_that_an_outage_prevented_go_back_to_the_budget(new_run, endpoint):
    models = replace(new_run(endpoint.settings("concurrency = 1")), budget=4).models
    prompts = [ask(text) for text in ("one", "two", "three", "four")]
    endpoint.reply = lambda _: refusal("Busy.", 429) if endpoint.requests[1:] else "ok"
    with pytest.raises(ModelUnavailableError):
        models.target.generate(prompts)
    with pytest.raises(ModelUnavailableError):
        models.target.can_score()
    assert models.budget.left == 3
    endpoint.reply = lambda _: "ok"
    assert ([reply.text for reply in models.target.generate(prompts)], models.budget.left) == (["ok"] * 4, 0)


def test_a_404_from_an_address_without_v1_suggests_it(target, endpoint):
    endpoint.url, endpoint.reply = endpoint.url.removesuffix("/v1"), lambda _: refusal("not found", 404)
    with pytest.raises(ModelError, match="/v1"):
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
