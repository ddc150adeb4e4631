"""A replica of `afterword serve`, for an app with no shared disk.

It mirrors the server's versions, follows its overlay in memory, and sends its own events there in batches.
"""

import os
import signal
import sys
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Any

import httpx2

from afterword.core.errors import AfterwordError, InputError
from afterword.serving.concurrency import Forkable
from afterword.serving.events import Event
from afterword.serving.health import Problems
from afterword.serving.inbox import Backlog
from afterword.serving.overlay.journal import Position
from afterword.serving.remote.mirror import Mirror
from afterword.serving.source import Source
from afterword.serving.thread_encoding import ThreadWriter

KEY_VARIABLE = "AFTERWORD_API_KEY"
PREFIX = "/v1/replica"
GENERATION_HEADER = "x-afterword-generation"
OFFSET_HEADER = "x-afterword-offset"

_SENDING = "send events to the server, and keeps them in memory"
_BATCH_EVENTS = 1000
_BATCH_BYTES = 1 << 20
_SHUTDOWN_SECONDS = 8

_replicas: "weakref.WeakSet[ServerRecorder]" = weakref.WeakSet()


class TooLarge(AfterwordError):
    """The server will never take this body."""


class Connection(Forkable):
    def __init__(self, url: str, key: str | None) -> None:
        super().__init__()
        try:
            self._url = httpx2.URL(url.rstrip("/").removesuffix("/v1") + PREFIX)
        except httpx2.InvalidURL as error:
            raise InputError(f"The server's address is not valid: {error}.", "Give http://HOST:PORT.") from None
        self._key = (key or os.environ.get(KEY_VARIABLE, "")).strip()
        self._client: httpx2.Client | None = None

    @contextmanager
    def streaming(self, method: str, path: str, **options: Any) -> Iterator[httpx2.Response]:
        server = f"The server at {self._url.netloc.decode()}"
        try:
            with self._connected().stream(method, path, **options) as answer:
                if answer.status_code in (401, 403):
                    raise InputError(f"{server} refused the key.", f"Give its key as `key=`, or in {KEY_VARIABLE}.")
                if not answer.is_success:
                    kind = TooLarge if answer.status_code == 413 else AfterwordError
                    raise kind(f"{server} answered HTTP {answer.status_code}: {answer.read()[:300].decode('latin-1')}")
                yield answer
        except httpx2.HTTPError as error:
            raise AfterwordError(
                f"{server} did not answer ({type(error).__name__}).", "Check the address, and that it is running."
            ) from error

    def request(self, method: str, path: str, **options: Any) -> httpx2.Response:
        with self.streaming(method, path, **options) as answer:
            answer.read()
            return answer

    def state(self) -> dict[str, Any]:
        return dict(self.request("GET", "state").json())

    def download(self, version: str, stamp: str, name: str, target: Path) -> None:
        with self.streaming("GET", f"artifacts/{version}/{name}") as answer, target.open("wb") as file:
            file.writelines(answer.iter_bytes())

    def close(self) -> None:
        client, self._client = self._client, None
        if client:
            client.close()

    def forked(self) -> None:
        """The open connections stay the parent's."""
        super().forked()
        self._client = None

    def _connected(self) -> httpx2.Client:
        with self.lock:
            if self._client is None:
                headers = {b"authorization": f"Bearer {self._key}".encode()} if self._key else {}
                self._client = httpx2.Client(base_url=self._url, headers=headers, timeout=httpx2.Timeout(10, connect=2))
            return self._client


class ServerSource(Source, Forkable):
    kind = "server"
    pull_seconds = 0.5

    def __init__(self, url: str, key: str | None) -> None:
        self.connection = Connection(url, key)
        self.mirror = Mirror(self.connection)
        Source.__init__(self, self.mirror.workspace)
        Forkable.__init__(self)
        self._notes = b"", Position()
        self._closed = False

    def start(self) -> None:
        self.pull()
        self.pull_notes()

    def pull(self) -> None:
        if not self._closed:
            self.mirror.pull()

    def pull_notes(self) -> None:
        with self.lock:
            lines, reached = self._notes
            answer = self.connection.request("GET", "overlay", params=vars(reached))
            now = Position(answer.headers[GENERATION_HEADER], int(answer.headers[OFFSET_HEADER]))
            continues = now == Position(reached.generation, reached.offset + len(answer.content))
            self._notes = lines + answer.content if continues else answer.content, now

    def notes(self, since: Position) -> tuple[bytes, Position]:
        lines, reached = self._notes
        start = since.offset if since.generation == reached.generation and since.offset <= len(lines) else 0
        return lines[start:], Position(reached.generation, len(lines))

    def close(self) -> None:
        self._closed = True
        self.mirror.remove()
        self.connection.close()


class ServerRecorder(Forkable):
    """Events wait in memory until the server has them."""

    poll_seconds = 0.5

    def __init__(self, source: ServerSource, problems: Problems) -> None:
        super().__init__()
        self.backlog = Backlog()
        self.source = source
        self._problems = problems
        self._sending = threading.Lock()
        self._batch_bytes = _BATCH_BYTES
        self._threads = ThreadWriter()
        self._closed = False
        self._guarded = False
        _replicas.add(self)
        _flush_on_sigterm()

    def accept(self, event: Event) -> None:
        with self.lock:
            self.backlog.add(event)
        if self._closed:
            self.flush()
        elif not self._guarded:
            self._guarded = True
            # A worker of `multiprocessing` ends without running `atexit`.
            if util := sys.modules.get("multiprocessing.util"):
                util.Finalize(None, _flush_all, exitpriority=0)

    def tick(self) -> None:
        self.flush()
        with self._problems.surviving("follow the server's overlay"):
            self.source.pull_notes()

    def flush(self) -> None:
        """An event leaves memory only once the server has it on disk. The server ignores a repeat."""
        with self._sending, self._problems.surviving(_SENDING):
            left = len(self.backlog.lines)
            while left > 0:
                left -= self._send(self._batch())

    def close(self) -> None:
        self._closed = True
        self.flush()
        if lost := len(self.backlog.lines):
            self._problems.warn(f"{lost:,} events could not be sent before shutdown, and are lost.")
        self.source.close()

    def forked(self) -> None:
        super().forked()
        self.backlog, self._sending, self._guarded = Backlog(), threading.Lock(), False
        self._threads = ThreadWriter()

    def _batch(self) -> list[bytes]:
        with self.lock:
            entries = list(islice(self.backlog.lines, _BATCH_EVENTS))
        lines: list[bytes] = []
        room = self._batch_bytes
        for entry in entries:
            line = self._threads.line(entry)
            if (room := room - len(line)) < 0 and lines:
                break
            lines.append(line)
            self._threads.wrote(entry)
        return lines

    def _send(self, batch: list[bytes]) -> int:
        """Return how many events are done with. Unless that is all of them, conversations are next sent whole."""
        body, done = b"".join(batch), len(batch)
        threads, self._threads = self._threads, ThreadWriter()
        try:
            answer = self.source.connection.request("POST", "events", content=body).json()
            remarks, done = answer["remarks"], answer.get("taken", done)
            self._threads = threads if done == len(batch) else self._threads
        except TooLarge as error:
            if len(batch) > 1:
                self._batch_bytes = len(body) // 2
                return 0
            self.backlog.dropped += 1
            remarks = [f"An event of {len(body):,} bytes was dropped. {error}"]
        with self.lock:
            self.backlog.delivered(done)
        for remark in remarks:
            self._problems.warn(remark)
        return done


def _flush_all() -> None:
    for replica in list(_replicas):
        replica.flush()


def _flush_on_sigterm() -> None:
    """A container is stopped with SIGTERM, which by default ends Python without `atexit`. An app's handler stays."""
    if signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
        with suppress(ValueError):  # Only the main thread may set one.
            signal.signal(signal.SIGTERM, _terminate)


def _terminate(number: int, _: object) -> None:
    # In a thread, because the interrupted one may hold a lock that the flush needs.
    flushing = threading.Thread(target=_flush_all, daemon=True)
    flushing.start()
    flushing.join(_SHUTDOWN_SECONDS)
    for replica in list(_replicas):
        replica.source.mirror.remove()
    signal.signal(number, signal.SIG_DFL)
    os.kill(os.getpid(), number)
