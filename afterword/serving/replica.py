"""Take an app's events where there is no shared disk: keep them in memory, and send them to the server in batches."""

import os
import signal
import sys
import threading
import weakref
from contextlib import suppress
from itertools import islice

from afterword.serving.background import Forkable
from afterword.serving.connection import Connection, TooLarge
from afterword.serving.events import Event
from afterword.serving.inbox import Backlog
from afterword.serving.mirror import Mirror, MirroredNotes
from afterword.serving.problems import Problems
from afterword.serving.threads import ThreadWriter

PULLING = "follow the server, and serves what it last had"
_SENDING = "send events to the server, and keeps them in memory"
_BATCH_EVENTS = 1000
_BATCH_BYTES = 1 << 20
_SHUTDOWN_SECONDS = 8

_replicas: "weakref.WeakSet[RemoteRecorder]" = weakref.WeakSet()


class RemoteRecorder(Forkable):
    poll_seconds = pull_seconds = 0.5

    def __init__(self, connection: Connection, problems: Problems) -> None:
        super().__init__()
        self.backlog = Backlog()
        self.mirror = Mirror(connection)
        self.notes = MirroredNotes(connection)
        self._connection = connection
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

    def pull_versions(self) -> None:
        if not self._closed:
            with self._problems.surviving(PULLING):
                self.mirror.pull()

    def tick(self) -> None:
        self.flush()
        with self._problems.surviving("follow the server's overlay"):
            self.notes.pull()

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
        self.mirror.remove()
        self._connection.close()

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
            answer = self._connection.request("POST", "events", content=body).json()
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
        replica.mirror.remove()
    signal.signal(number, signal.SIG_DFL)
    os.kill(os.getpid(), number)
