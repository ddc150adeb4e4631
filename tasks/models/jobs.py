"""Cut a model's calls into jobs for workers."""

import json
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, lru_cache, partial
from typing import Any

from afterword.settings.models import ModelSettings
from afterword.tasks.models.backend import Backend, Continuation, Request
from afterword.tasks.models.budget import RateLimit
from afterword.tasks.models.workers import Job, Workers

Calls = Sequence[Request] | Sequence[Continuation]
Numbered = tuple[int, Any]

_LOCAL_CALLS = 64


def open_backend(settings: ModelSettings) -> Backend:
    if settings.base_url:
        from afterword.tasks.models.hosted import HostedBackend

        return HostedBackend(settings)
    from afterword.tasks.models.local import local_backend

    return local_backend(settings.model)


class Dispatcher:
    def __init__(self, settings: ModelSettings, workers: Workers) -> None:
        self._settings = settings
        self._workers = workers
        self._rate = RateLimit(settings.requests_per_minute)

    @cached_property
    def backend(self) -> Backend:
        """Opened on the first call that is not cached: a local model takes seconds to import and load."""
        return open_backend(self._settings)

    def make(self, name: str, calls: Calls, take: Callable[[Numbered], object]) -> None:
        """Pass each result to `take` with its call's position."""
        settings, workers = self._settings, self._workers
        if not settings.base_url:
            workers.map(name, [self._job(calls, numbers) for numbers in _alike(calls)], take)
        elif workers.remote:
            at_once = min(settings.concurrency, workers.slots())
            workers.map(name, self._paced(calls, settings.concurrency // at_once), take, at_once=at_once)
        else:
            workers.map(name, [self._job(calls, range(len(calls)))], take)

    def _paced(self, calls: Calls, size: int) -> Iterator[Job[Numbered]]:
        """A job holds only what may be in flight at once, so a lost worker takes no more than that with it."""
        for start in range(0, len(calls), size):
            numbers = range(start, min(start + size, len(calls)))
            self._rate.wait(len(numbers))
            yield self._job(calls, numbers)

    def _job(self, calls: Calls, numbers: Sequence[int]) -> Job[Numbered]:
        backend = partial(_workers_backend, self._settings) if self._workers.remote else lambda: self.backend
        return partial(_make, backend, numbers, [calls[number] for number in numbers])


@lru_cache(maxsize=3)
def _workers_backend(settings: ModelSettings) -> Backend:
    """The key comes from the worker's own environment."""
    return open_backend(settings)


def _make(backend: Callable[[], Backend], numbers: Sequence[int], calls: Sequence[Any]) -> Iterator[Numbered]:
    results = backend().generate(calls) if isinstance(calls[0], Request) else backend().score(calls)
    for place, result in results:
        yield numbers[place], result


def _alike(calls: Calls) -> list[list[int]]:
    """Group calls that batch well. A batch colours its results, so the groups never depend on the workers."""

    def likeness(number: int) -> tuple[Any, ...]:
        call = calls[number]
        prompt = json.dumps(call.messages, default=str)
        return (call.max_tokens, call.temperature, len(prompt)) if isinstance(call, Request) else (prompt,)

    order = sorted(range(len(calls)), key=likeness)
    return [sorted(order[start : start + _LOCAL_CALLS]) for start in range(0, len(order), _LOCAL_CALLS)]
