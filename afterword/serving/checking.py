"""What checks a draft while serving: the request's schema, then a function of the app's or a named checker."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from queue import LifoQueue

from afterword.checks.checker import Checker, CheckFunction, CheckResult, interaction_of, run_check
from afterword.core.errors import InputError
from afterword.core.formats import format_fault
from afterword.core.messages import query_of
from afterword.serving.request import Request
from afterword.settings.batch import UtilitySettings
from afterword.storage.workspace import Workspace

Check = Callable[[str], CheckResult]

_MOST_PROCESSES = 4


class Checkers:
    """Each named checker runs in a few processes, which start when threads first need them."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        # By process id too, since a forked worker must leave its parent's alone.
        self._idle: dict[tuple[int, str, float], LifoQueue[Checker]] = {}

    def check_of(self, request: Request, wanted: bool | str | CheckFunction, settings: UtilitySettings) -> Check:
        """Raises, before any call is paid for, if there is nothing to check with or it cannot be loaded."""
        from afterword.core.steps import Step  # Late, since it brings in the rules on sharing text.

        name = None if callable(wanted) else _checker_named(settings.judge if wanted is True else wanted, request)
        if not (name or callable(wanted) or request.response_format):
            raise InputError(
                "There is nothing to check the answer with.",
                'Give `check` a function, a `response_format`, or a checker such as "sql" with `metadata.database`.',
            )
        if name:
            with self._borrowed(name, settings.checker_timeout) as checker:
                checker.start()
        messages = request.messages
        step = Step(request.id, query_of(messages), asker=request.scope, history=messages, metadata=request.metadata)

        def check(answer: str) -> CheckResult:
            if request.response_format and (fault := format_fault(answer, request.response_format)):
                return CheckResult(0.0, fault)
            if callable(wanted):
                return run_check(wanted, "in `check`", answer, interaction_of(step))
            if name:
                with self._borrowed(name, settings.checker_timeout) as checker:
                    return checker.check(answer, interaction_of(step))
            return CheckResult(1.0)

        return check

    def close(self) -> None:
        for (process, *_), idle in list(self._idle.items()):
            for checker in list(idle.queue) if process == os.getpid() else ():
                checker.close()

    @contextmanager
    def _borrowed(self, name: str, timeout: float) -> Iterator[Checker]:
        key = os.getpid(), name, timeout
        if key not in self._idle:
            new: LifoQueue[Checker] = LifoQueue()
            for _ in range(_MOST_PROCESSES):
                new.put(Checker(name, self._workspace, timeout))
            self._idle.setdefault(key, new)
        checker = self._idle[key].get()
        try:
            yield checker
        except BaseException:
            checker.close()  # Its late reply would be taken for the next answer's.
            raise
        finally:
            self._idle[key].put(checker)


def _checker_named(judge: object, request: Request) -> str | None:
    """A match needs the right answer, and a judge model a call."""
    if not isinstance(judge, str):
        raise InputError(f"`check` is of type {type(judge).__name__}.", "Give True, a function or a checker's name.")
    return None if judge in ("match", "llm") or (judge == "sql" and not request.metadata.get("database")) else judge
