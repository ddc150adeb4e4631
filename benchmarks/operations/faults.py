"""Run work in a forked process, and strike it at a chosen moment."""

import multiprocessing
import os
import resource
import signal
import sys
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import duckdb

from afterword.flows import tasks

# A moment is an SQL statement on DuckDB, the closing of that file, or one of these audit events.
_EVENTS = frozenset({"sqlite3.connect", "os.rename", "os.remove", "os.mkdir", "shutil.copyfile", "open"})


def forked(work: Callable[[], Any]) -> Any:
    """The result, or None if the process died. The parent only imports, so it has no thread pool to inherit."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=lambda: sender.send(work()))
    process.start()
    sender.close()
    try:
        return receiver.recv()
    except EOFError:
        return None
    finally:
        process.join()


@dataclass
class Trigger:
    """Counts the moments of each stage, and calls `strike` at the given one."""

    at: tuple[str, int] | None = None
    strike: Callable[[], None] | None = None
    counts: Counter[str] = field(default_factory=Counter)
    stage: str = "start"

    def _staged(self, name: str, task: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any, **options: Any) -> Any:
            self.stage = name
            result = task(*arguments, **options)
            self.stage = "finish" if name == "prune" else name
            return result

        return call

    def arm(self) -> None:
        """For the rest of this process's life."""
        sys.dont_write_bytecode = True  # Or the files that a first import writes would count as moments.
        sys.addaudithook(self._audit)
        for name, task in vars(tasks).items():
            if getattr(task, "__module__", "").startswith("afterword.tasks"):
                setattr(tasks, name, self._staged(name, task))
        for name in ("execute", "commit", "__exit__"):
            setattr(duckdb.DuckDBPyConnection, name, self._watched(getattr(duckdb.DuckDBPyConnection, name)))

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in _EVENTS and (event != "open" or arguments[2] & (os.O_WRONLY | os.O_RDWR)):
            self._moment()

    def _watched(self, method: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *arguments: self._moment() or method(*arguments)

    def _moment(self) -> None:
        self.counts[self.stage] += 1
        if self.strike and (self.stage, self.counts[self.stage] - 1) == self.at:
            self.strike()


def kill(delay: float) -> None:
    """The kernel ends the process with no clean-up, as by SIGKILL, and can do so inside native code."""
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.setitimer(signal.ITIMER_REAL, delay)


def fill(filler: Path) -> None:
    with suppress(OSError), filler.open("wb", buffering=0) as file:
        while file.write(bytes(1 << 20)):
            pass


def refuse_writes() -> None:
    """Stands in for a full disk where there is no small one: every write to a file fails."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
