"""Model work as mapped Prefect tasks, in the flow's own process or on Ray."""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import copy_context
from functools import cached_property, partial
from importlib.metadata import version
from typing import Any

from prefect import Task, task
from prefect.cache_policies import NO_CACHE
from prefect.context import FlowRunContext
from prefect.settings import PREFECT_API_URL, temporary_settings
from prefect.task_runners import ThreadPoolTaskRunner

from afterword.core.errors import AfterwordError
from afterword.settings.batch import ScaleSettings
from afterword.tasks.models.workers import (
    Item,
    Job,
    Workers,
    check_address,
    check_api_is_shared,
    explained_ray_failures,
)

_SECONDS_BETWEEN_CHECKS = 10
_CONNECTION_TRIES = 3


class _Sealed:
    """Prefect neither walks nor shows an object of a kind that it does not know, so logged text passes it unseen."""

    def __init__(self, content: Any) -> None:
        self.content = content


def _perform(job: _Sealed) -> _Sealed:
    """Return the results so far and any error, which may quote a request and so is not Prefect's to log."""
    results = []
    try:
        for result in job.content():
            results.append(result)
    except Exception as error:
        return _Sealed((results, error))
    return _Sealed((results, None))


def _task(name: str) -> Task[..., _Sealed]:
    return task(name=name, cache_policy=NO_CACHE, persist_result=False)(_perform)


@contextmanager
def flow_workers(settings: ScaleSettings) -> Iterator[Workers]:
    with ExitStack() as stack:
        yield _RayWorkers(settings.ray, stack) if settings.ray else _OwnWorkers()


class _OwnWorkers(Workers):
    """One task at a time, since each uses every core. It hands over each result as it ends, as without Prefect."""

    def map(
        self, name: str, jobs: Iterable[Job[Item]], take: Callable[[Item], object], *, at_once: int | None = None
    ) -> None:
        stopped = threading.Event()

        def handing_over(job: Job[Item]) -> tuple[()]:
            try:
                for item in () if stopped.is_set() else job():
                    take(item)
                    if stopped.is_set():
                        break
            except BaseException:
                stopped.set()
                raise
            return ()

        runner: Any = ThreadPoolTaskRunner(max_workers=1)
        with runner:
            try:
                for future in runner.map(_task(name), {"job": [_Sealed(partial(handing_over, job)) for job in jobs]}):
                    if error := future.result().content[1]:
                        raise error
            finally:
                stopped.set()


class _RayWorkers(Workers):
    """Connects at the first job, so a run that needs no model needs no cluster. Ray repeats a lost worker's job."""

    remote = True

    def __init__(self, address: str, stack: ExitStack) -> None:
        self._address = address
        self._stack = stack
        flow = FlowRunContext.get()
        self._api = str(flow.client.api_url) if flow else ""
        # A task takes its caller's context along. That of a step holds the whole run; the flow's holds no data.
        # Told of no server, each worker would start a temporary one of its own.
        with temporary_settings({PREFECT_API_URL: self._api} if self._api else {}):
            self._context = copy_context()

    @cached_property
    def _runner(self) -> Any:
        check_address(self._address)
        with explained_ray_failures(self._address):
            runner = self._connect(_CONNECTION_TRIES)
        check_api_is_shared(self._api)
        return runner

    def _connect(self, tries: int) -> Any:
        """A healthy head aborts some ray:// connections: https://github.com/ray-project/ray/issues/63202."""
        import ray
        from prefect_ray.task_runners import RayTaskRunner

        runner: Any = RayTaskRunner(self._address, {"log_to_driver": False, "logging_level": "error"})
        try:
            return self._stack.enter_context(runner)
        except Exception as error:
            ray.shutdown()  # Half a connection would break the next one in this process.
            if tries == 1 or not isinstance(error, ConnectionAbortedError):
                raise
        return self._connect(tries - 1)

    def slots(self) -> int:
        _ = self._runner
        import ray

        with explained_ray_failures(self._address):
            return max(1, int(ray.cluster_resources().get("CPU", 0)))

    def map(
        self, name: str, jobs: Iterable[Job[Item]], take: Callable[[Item], object], *, at_once: int | None = None
    ) -> None:
        # Jobs that wait keep the workers busy, and tell an autoscaler to add some.
        slots = self.slots()
        width, waiting, mapped = at_once or 2 * slots, iter(jobs), _task(name)
        running: dict[Any, Any] = {}
        failures: list[Exception] = []
        installed = version("afterword")
        while True:
            while not failures and len(running) < width and (job := next(waiting, None)):
                sealed = _Sealed(partial(_on_worker, installed, job))
                with explained_ray_failures(self._address):
                    [future] = self._context.run(self._runner.map, mapped, {"job": [sealed]})
                running[future.wrapped_future] = future
            if not running:
                break
            results, error = self._next_ended(running)
            for result in results:
                take(result)
            failures += [error] if error else []
        if failures:
            raise failures[0]

    def _next_ended(self, running: dict[Any, Any]) -> tuple[list[Any], Exception | None]:
        import ray

        while True:
            with explained_ray_failures(self._address):
                ended, _ = ray.wait(list(running), timeout=_SECONDS_BETWEEN_CHECKS)
            if ended:
                break
            # Ray raises nothing here when its head has died.
            check_address(self._address)
        try:
            with explained_ray_failures(self._address):
                results, error = running.pop(ended[0]).result().content
        except AfterwordError as lost:
            return [], lost
        return results, error


def _on_worker(expected: str, job: Job[Item]) -> Iterator[Item]:
    """A failure travels back as text, since not every library's errors survive pickling."""
    if (found := version("afterword")) != expected:
        raise AfterwordError(f"A Ray worker has Afterword {found}, not {expected}.", "Install the same on every node.")
    try:
        yield from job()
    except AfterwordError as error:
        raise type(error)(f"On a Ray worker: {error.cause}", error.remedy) from None
    except Exception as error:
        raise AfterwordError(
            f"A Ray worker failed: {type(error).__name__}: {error}",
            "Check that every node has afterword[ray] and enough memory. Finished work is kept.",
        ) from None
