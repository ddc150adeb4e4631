"""The work that no page waits for: storing decisions, counting over the whole log, and learning runs."""

import subprocess
import sys
import threading
import time
from collections.abc import Callable, Hashable
from concurrent.futures import Future, wait
from datetime import UTC, datetime
from typing import Generic, TypeVar

from afterword.core.errors import InputError
from afterword.core.progress import log
from afterword.storage.workspace import Workspace
from afterword.tasks.ops.review.storing import review_run
from afterword.tasks.ops.review.waiting import waiting_decisions

Value = TypeVar("Value")

_PATIENCE = 0.3
_RETRY_SECONDS = 30
_CLOSING_SECONDS = 20
# Storing copies the warehouse. Resting this many times as long leaves the machine to the pages.
_REST = 4
_LOG_BYTES = 8000


class Writer:
    """Stores the waiting decisions whenever the warehouse is free."""

    def __init__(self, workspace: Workspace) -> None:
        self.problem: str | None = None
        self._workspace = workspace
        self._woken, self._closing = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._work, daemon=True)

    def start(self) -> None:
        self._thread.start()

    def wake(self) -> None:
        self._woken.set()

    def close(self) -> None:
        """What is still waiting then is stored by the next run, or the next page."""
        self._closing.set()
        self._woken.set()
        if self._thread.is_alive():
            self._thread.join(_CLOSING_SECONDS)

    def _work(self) -> None:
        while True:
            self._woken.clear()
            is_last, began = self._closing.is_set(), time.monotonic()
            self._store()
            if is_last:
                return
            self._closing.wait(min(_REST * (time.monotonic() - began), _RETRY_SECONDS))
            self._woken.wait(_RETRY_SECONDS)

    def _store(self) -> None:
        try:
            if waiting_decisions(self._workspace):
                with review_run(self._workspace):
                    pass
            self.problem = None
        except Exception as error:
            self.problem = str(error)
            log.warning("Decisions are kept, but could not be stored yet: %s", error)


class Slow(Generic[Value]):
    """A value that may take seconds to work out. One thread at a time does that, and `last` stays meanwhile."""

    def __init__(self) -> None:
        self.last: Value | None = None
        self._key: Hashable = None
        self._future: Future[Value] | None = None
        self._lock = threading.Lock()

    def get(self, key: Hashable, work: Callable[[], Value]) -> Value | None:
        """The value for `key`; None if it is not ready. A failure is raised once, and then tried again."""
        with self._lock:
            if self._future is None or (self._future.done() and self._key != key):
                self._key, self._future = key, Future()
                threading.Thread(target=self._work, args=(self._future, work), daemon=True).start()
                wait([self._future], _PATIENCE)
            future = self._future
            if self._key != key or not future.done():
                return None
            if future.exception():
                self._future = None
            return future.result()

    def wait(self) -> None:
        """Until the work in hand has ended, or has had its time."""
        if self._future:
            wait([self._future], _CLOSING_SECONDS)

    def _work(self, future: Future[Value], work: Callable[[], Value]) -> None:
        try:
            self.last = value = work()
            future.set_result(value)
        except Exception as error:
            future.set_exception(error)


class LearningRun:
    """`afterword optimize` in a process of its own, which goes on if the page is closed."""

    command = (sys.executable, "-m", "afterword", "optimize")

    def __init__(self, workspace: Workspace) -> None:
        self.started_at: datetime | None = None
        self._workspace = workspace
        self._log = workspace.cache / "review-page-run.log"
        self._process: subprocess.Popen[bytes] | None = None

    @property
    def state(self) -> str | None:
        """running, done or failed; None if the page has started none."""
        return {None: "running", 0: "done"}.get(self._process.poll(), "failed") if self._process else None

    @property
    def progress(self) -> str:
        """The end of what it has printed. `forget` removes that with the caches."""
        printed = self._log.read_bytes() if self._process and self._log.exists() else b""
        return printed[-_LOG_BYTES:].decode(errors="replace")

    def start(self, budget: int) -> None:
        if self.state == "running":
            raise InputError("A run is under way already.", "Wait until it has finished.")
        self._log.parent.mkdir(parents=True, exist_ok=True)
        command = [*self.command, "--workspace", str(self._workspace.root), "--budget", str(budget)]
        with self._log.open("wb") as file:
            self._process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=file, stderr=file, start_new_session=True
            )
        self.started_at = datetime.now(UTC)
