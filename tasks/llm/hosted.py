"""Call any OpenAI-compatible endpoint. The `openai` client retries, and honours `Retry-After`."""

import re
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from contextlib import suppress
from itertools import islice
from typing import Any, TypeVar

import openai
from openai.types.chat import ChatCompletion

from afterword.endpoint import answer_in, cause_of, complete, connect, explained_failures, is_overflow
from afterword.progress import log
from afterword.settings.models import ModelSettings
from afterword.tasks.llm.backend import Continuation, Likelihood, Reply, Request, is_plain

Item = TypeVar("Item")
Result = TypeVar("Result")

_FILTERED = re.compile(r"content_filter|content_policy|invalid_prompt")
_PROBE = "Say yes."
# vLLM's extension: end the prompt inside the last message, and report each of the prompt's own tokens.
_SCORING = {"prompt_logprobs": 0, "continue_final_message": True, "add_generation_prompt": False}


class HostedBackend:
    def __init__(self, settings: ModelSettings) -> None:
        self._settings = settings
        self._client = connect(settings, retries=settings.retries)
        self._refused: set[str] = set()
        self._pace = threading.Lock()
        self._next_start = 0.0
        self._warned = False

    def generate(self, requests: Sequence[Request]) -> Iterator[tuple[int, Reply]]:
        return self._each(self._generate, requests)

    def can_score(self) -> bool:
        """Many servers accept the scoring parameters and ignore them, so look at a real answer."""
        probe = Continuation([{"role": "user", "content": _PROBE}], "Yes.")
        with explained_failures(self._settings):
            try:
                return self._score(probe).per_token is not None
            except (openai.BadRequestError, openai.UnprocessableEntityError, openai.InternalServerError):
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
            with explained_failures(self._settings):
                raise failures[0]

    def _generate(self, request: Request) -> Reply:
        sampling = {"temperature": request.temperature} | ({"seed": request.seed} if request.temperature else {})
        try:
            completion = self._complete(
                messages=request.messages, max_tokens=request.max_tokens, **sampling, **request.options
            )
        except (openai.BadRequestError, openai.UnprocessableEntityError) as error:
            if is_overflow(error):
                return Reply("", "overflow")
            if _FILTERED.search(cause_of(error)):
                return Reply("", "refused")
            if not self._takes_others_like(request):
                raise
            self._warn_once(error.message)
            return Reply("", "invalid", error=f"HTTP {error.status_code}: {error.message[:300]}")
        choice, usage = completion.choices[0], completion.usage
        tokens = (usage.prompt_tokens or 0, usage.completion_tokens or 0) if usage else (0, 0)
        if not choice.message or choice.message.refusal or choice.finish_reason == "content_filter":
            return Reply("", "refused", *tokens)
        text = answer_in(choice.message.content)
        if choice.message.tool_calls:
            return Reply(text, "tool_call", *tokens)
        return Reply(text, "length" if choice.finish_reason == "length" else "stop", *tokens)

    def _score(self, continuation: Continuation) -> Likelihood:
        response = continuation.response.strip()
        messages = [*continuation.messages, {"role": "assistant", "content": response}]
        try:
            completion = self._complete(messages=messages, max_tokens=1, extra_body=_SCORING)
        except openai.BadRequestError as error:
            known = is_overflow(error) or _FILTERED.search(cause_of(error))
            if known or not is_plain(continuation.messages, {}):
                return Likelihood(None)
            raise
        positions = getattr(completion, "prompt_logprobs", None) or []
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
        with suppress(openai.BadRequestError, openai.UnprocessableEntityError):
            return bool(self._complete(messages=harmless, max_tokens=request.max_tokens))
        return False

    def _complete(self, **parameters: Any) -> ChatCompletion:
        self._wait_for_turn()
        return complete(self._client, self._settings, self._refused, **parameters)

    def _warn_once(self, message: str) -> None:
        if not self._warned:
            self._warned = True
            log.warning(
                "%s rejects some logged requests, which go unanswered: %.300s", self._settings.base_url, message
            )

    def _wait_for_turn(self) -> None:
        if per_minute := self._settings.requests_per_minute:
            with self._pace:
                time.sleep(max(0, self._next_start - time.monotonic()))
                self._next_start = time.monotonic() + 60 / per_minute
