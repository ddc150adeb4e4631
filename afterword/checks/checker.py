"""Run the user's own checker, in a process of its own so that a hang or a crash ends only that call."""

import json
import os
import queue
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from numbers import Real
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, NamedTuple

from afterword.checks.user_code import load_function
from afterword.core.errors import AfterwordError, InputError
from afterword.core.text import strict_json
from afterword.storage.workspace import Workspace

if TYPE_CHECKING:
    from afterword.core.steps import Step

CheckFunction = Callable[[str, dict[str, Any]], object]

_BUILT_IN = {"sql": "afterword.checks.sql:check"}
_SECONDS_TO_START = 120
_RETURNS = "Return true or false, a score from 0 to 1, or a pair of one of those and a message."


class CheckResult(NamedTuple):
    value: float
    feedback: str | None = None
    crashed: bool = False
    """The checker raised or ran out of time, so the fault may be its own."""

    @property
    def passed(self) -> bool:
        return self.value > 0.5


def interaction_of(step: "Step") -> dict[str, Any]:
    """A checker's second argument."""
    return {
        "id": step.id,
        "query": step.query,
        "messages": step.messages,
        "expected": step.good.stored or None,
        "metadata": dict(step.metadata),
        "tenant": step.asker.tenant,
        "task": step.asker.task,
    }


def run_check(function: CheckFunction, name: str, answer: str, interaction: dict[str, Any]) -> CheckResult:
    """In this process. An exception is a wrong answer, with that as feedback."""
    try:
        result = function(answer, interaction)
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        return CheckResult(0.0, f"{type(error).__name__}: {error}", crashed=True)
    value, feedback = result if isinstance(result, tuple) and len(result) == 2 else (result, None)
    value = value.item() if hasattr(value, "item") else value
    if not isinstance(value, Real) or not 0 <= float(value) <= 1:
        raise InputError(f"The checker {name} returned {result!r:.80}.", _RETURNS)
    return CheckResult(float(value), None if feedback is None else str(feedback))


class Checker:
    """Checks one answer at a time. `name` is as in `utility.judge`. A time-out is a wrong answer."""

    def __init__(self, name: str, workspace: Workspace, timeout: float) -> None:
        self._name = _BUILT_IN.get(name, name)
        self._workspace = workspace
        self._timeout = timeout
        self._process: subprocess.Popen[str] | None = None
        self._lines: queue.Queue[str] = queue.Queue()

    def start(self) -> subprocess.Popen[str]:
        if self._process is None:
            command = [sys.executable, "-m", __name__, self._name, str(self._workspace.root)]
            self._process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8", start_new_session=True
            )
            self._lines = queue.Queue()
            threading.Thread(target=_forward, args=(self._process.stdout, self._lines), daemon=True).start()
            if self._reply(_SECONDS_TO_START) is None:
                raise InputError(f"The checker {self._name} could not be loaded.", "Check that it runs on its own.")
        assert self._process
        return self._process

    def close(self) -> None:
        if self._process:
            with suppress(BrokenPipeError, ProcessLookupError, PermissionError), self._process as process:
                process.kill()
                if sys.platform != "win32":  # What it started would hold its pipes open.
                    os.killpg(process.pid, signal.SIGKILL)
            self._process = None

    def check(self, answer: str, interaction: dict[str, Any]) -> CheckResult:
        with suppress(BrokenPipeError):
            print(strict_json([answer, interaction]), file=self.start().stdin, flush=True)
        reply = self._reply(self._timeout)
        if reply is None:
            return CheckResult(0.0, f"The check crashed or took longer than {self._timeout:g} seconds.", crashed=True)
        return CheckResult(**reply)

    def _reply(self, seconds: float) -> dict[str, Any] | None:
        line = ""
        with suppress(queue.Empty):
            line = self._lines.get(timeout=seconds)
        reply: dict[str, Any] | None = json.loads(line) if line else None
        if reply is None or "error" in reply:
            self.close()
        if reply and "error" in reply:
            raise InputError(*reply["error"])
        return reply


def _forward(output: IO[str], lines: queue.Queue[str]) -> None:
    with suppress(ValueError):
        for line in output:
            lines.put(line)
    lines.put("")


def _serve(name: str, workspace: Workspace) -> None:
    """Whatever the checker prints goes to standard error, so that it cannot be taken for a reply."""
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "w", buffering=1)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    try:
        function = load_function(name, workspace, setting="utility.judge")
        print("{}", file=replies)
        for line in sys.stdin.buffer:
            print(json.dumps(run_check(function, name, *json.loads(line))._asdict()), file=replies)
    except AfterwordError as error:
        print(json.dumps({"error": [error.cause, error.remedy]}), file=replies)


if __name__ == "__main__":
    _serve(sys.argv[1], Workspace(Path(sys.argv[2])))
