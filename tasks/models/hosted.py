"""Call a model at an endpoint, and tell the faults of one request from those of the endpoint."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from contextlib import suppress
from itertools import islice
from typing import TypeVar

from afterword.core.progress import log
from afterword.core.tool_calls import calls_of
from afterword.core.values import dig, first
from afterword.providers.completion import HostedModel
from afterword.providers.endpoint import StatusError
from afterword.settings.models import ModelSettings
from afterword.tasks.models.backend import Continuation, Likelihood, Reply, Request, is_plain
from afterword.tasks.models.budget import RateLimit

Item = TypeVar("Item")
Result = TypeVar("Result")

_PROBE = "Say yes."
# vLLM's extension: end the prompt inside the last message, and report each of the prompt's own tokens.
_SCORING = {"prompt_logprobs": 0, "continue_final_message": True, "add_generation_prompt": False}
_REJECTED, _FAILED = (400, 403, 422), (500, 502)


class HostedBackend:
    def __init__(self, settings: ModelSettings) -> None:
        self._settings = settings
        self._model = HostedModel(settings)
        self._rate = RateLimit(settings.requests_per_minute)
        self._warned = False

    def generate(self, requests: Sequence[Request]) -> Iterator[tuple[int, Reply]]:
        return self._each(self._generate, requests)

    def can_score(self) -> bool:
        """Many servers accept the scoring parameters and ignore them, so look at a real answer."""
        if self._settings.is_anthropic or self._settings.api == "responses":
            return False
        probe = Continuation([{"role": "user", "content": _PROBE}], "Yes.")
        try:
            return self._score(probe).per_token is not None
        except StatusError as error:
            if error.status in (401, 402, 403, 429):
                raise
            return False

    def score(self, continuations: Sequence[Continuation]) -> Iterator[tuple[int, Likelihood]]:
        return self._each(self._score, continuations)

    def _each(self, call: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[tuple[int, Result]]:
        """After a failure start nothing new, but hand over what was already paid for before raising it.

        A call starts only once an earlier one has been handed over, so a crash loses at most `concurrency` replies.
        """
        failures: list[BaseException] = []
        waiting, width = enumerate(items), self._settings.concurrency
        running: dict[Future[Result], int] = {}
        with ThreadPoolExecutor(width) as pool:
            while True:
                for number, item in islice(waiting, 0 if failures else width - len(running)):
                    running[pool.submit(call, item)] = number
                if not running:
                    break
                future = next(as_completed(running))
                number = running.pop(future)
                if error := future.exception():
                    failures.append(error)
                else:
                    yield number, future.result()
        if failures:
            raise failures[0]

    def _generate(self, request: Request) -> Reply:
        sampling = {"temperature": request.temperature} | ({"seed": request.seed} if request.temperature else {})
        self._rate.wait()
        try:
            reply = self._model.complete(request.messages, request.max_tokens, request.options, sampling)
        except StatusError as error:
            if error.is_overflow:
                return Reply("", "overflow", error=error.summary)
            if error.is_filtered:
                return Reply("", "refused", error=error.summary)
            if error.status not in (*_REJECTED, *_FAILED) or not self._takes_others_like(request):
                raise
            self._warn_once(error.summary)
            return Reply("", "invalid" if error.status in _REJECTED else "failed", error=error.summary)
        usage = reply.usage or {}
        prompt_tokens = first(usage, "prompt_tokens", "input_tokens") or 0
        tokens = prompt_tokens, first(usage, "completion_tokens", "output_tokens") or 0
        if reply.finish_reason == "content_filter":
            return Reply("", "refused", *tokens)
        if reply.tool_calls or reply.finish_reason == "tool_calls":
            return Reply(reply.text or "", "tool_call", *tokens, tool_calls=calls_of({"tool_calls": reply.tool_calls}))
        cut = reply.finish_reason in ("length", "interrupted")
        return Reply(reply.text or "", "length" if cut else "stop", *tokens)

    def _score(self, continuation: Continuation) -> Likelihood:
        response = continuation.response.strip()
        messages = [*continuation.messages, {"role": "assistant", "content": response}]
        self._rate.wait()
        try:
            completion = self._model.chat(messages, max_tokens=1, **_SCORING)
        except StatusError as error:
            odd = error.status == 400 and not is_plain(continuation.messages, {})
            if odd or error.is_overflow or error.is_filtered:
                return Likelihood(None)
            raise
        positions = dig(completion, "prompt_logprobs") or []
        values, characters = [], 0
        for position in filter(None, reversed(positions)):
            token = next(iter(position.values()))
            values.append(token["logprob"])
            characters += len(token.get("decoded_token") or "")
            if characters >= len(response):
                return Likelihood(sum(values) / len(values), len(positions), 1)
        return Likelihood(None, len(positions), 1)

    def _takes_others_like(self, request: Request) -> bool:
        """Tells a request that the endpoint objects to from a fault that every one would meet."""
        like = request.messages if is_plain(request.messages, request.options) else [{"role": "user"}]
        harmless = [{**message, "content": _PROBE} for message in like]
        self._rate.wait()
        with suppress(StatusError):
            return bool(self._model.complete(harmless, request.max_tokens))
        return False

    def _warn_once(self, message: str) -> None:
        if not self._warned:
            self._warned = True
            log.warning(
                "%s rejects some logged requests, which go unanswered: %.300s", self._settings.base_url, message
            )
