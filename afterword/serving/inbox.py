"""Append events to the inbox. Each process has a segment of its own, which it keeps locked."""

import os
import sys
import time
import uuid
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from io import FileIO
from itertools import islice
from pathlib import Path

from afterword.core.errors import AfterwordError
from afterword.core.histories import Link
from afterword.serving.background import Forkable
from afterword.serving.events import Event
from afterword.serving.threads import Entry, ThreadWriter

_SEGMENT_BYTES = 32 << 20
_SEGMENT_SECONDS = 3600
MOST_WAITING_BYTES = 64 << 20
# This file grows by a byte when an erasure begins, and by another when it ends.
_ERASURES = ".erasures"


@contextmanager
def erasing(folder: Path) -> Iterator[None]:
    """While the block blanks lines, and afterwards, no writer's new line continues one from before."""

    def count(*, is_over: bool) -> None:
        if folder.is_dir():
            with (folder / _ERASURES).open("ab") as file:
                file.write(b"." * (1 if file.tell() % 2 == is_over else 2))

    count(is_over=False)
    try:
        yield
    finally:
        count(is_over=True)


class Backlog:
    """Events that could not be delivered yet. Past its bound, new ones are dropped and counted."""

    def __init__(self) -> None:
        self.lines: deque[Entry] = deque()
        self.dropped = 0
        self._sizes: deque[int] = deque()
        self._bytes = self._linked_bytes = 0
        self._links: dict[bytes, Link] = {}

    def add(self, event: Event | bytes) -> None:
        """The waiting turns of a conversation share their messages."""
        known = len(self._links)
        entry = Entry(event) if isinstance(event, bytes) else Entry.of(event, self._links)
        linked = sum(len(link.text) for link in islice(reversed(self._links.values()), len(self._links) - known))
        size = len(entry.line) + sum(map(len, entry.head)) + linked
        if self.lines and self._bytes + size > MOST_WAITING_BYTES:
            self.dropped += 1
            while len(self._links) > known:
                self._links.popitem()
        else:
            self.lines.append(entry)
            self._sizes.append(size)
            self._bytes += size
            self._linked_bytes += linked

    def delivered(self, count: int) -> None:
        for _ in range(count):
            self.lines.popleft()
            self._bytes -= self._sizes.popleft()
        if not self.lines or self._linked_bytes > 2 * MOST_WAITING_BYTES:
            self._links, self._linked_bytes = {}, 0


class InboxWriter(Forkable):
    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.backlog = Backlog()
        self._folder = folder
        self._file: FileIO | None = None
        self._opened_at = 0.0
        self._longest = self._erasures = 0
        self._threads = ThreadWriter()

    def append(self, event: Event | bytes) -> None:
        """Return once the operating system has the event. If this raises, it waits in memory for `flush`."""
        with self.lock:
            self.backlog.add(event)
            self.flush()

    def flush(self) -> None:
        with self.lock:
            if self._file and self._is_spent(self._file):
                self.close()
            try:
                while self.backlog.lines:
                    self._write(self.backlog.lines[0])
                    self.backlog.delivered(1)
            except OSError as error:
                raise AfterwordError(
                    f"Cannot write to {self._folder}: {error.strerror or error}.",
                    "Free disk space or correct the permissions. Until then events wait in memory, up to 64 MB.",
                ) from error

    def close(self) -> None:
        with self.lock:
            file, self._file = self._file, None
            self._threads, self._longest = ThreadWriter(), 0
            if file:
                file.close()

    def forked(self) -> None:
        """The segment and the backlog stay the parent's."""
        super().forked()
        self.backlog = Backlog()
        self.close()

    def _is_spent(self, file: FileIO) -> bool:
        state = os.fstat(file.fileno())
        aged = time.monotonic() - self._opened_at > _SEGMENT_SECONDS
        # A new segment repeats each conversation that goes on in it, so a very long one makes segments larger.
        return aged or state.st_size >= _SEGMENT_BYTES + 2 * self._longest or state.st_nlink == 0

    def _write(self, entry: Entry) -> None:
        file = self._file or self._open()
        if entry.thread:
            self._heed_erasures()
        line, written = self._threads.line(entry), 0
        try:
            while written < len(line):
                written += file.write(line[written:])
        except BaseException:
            if written:
                self._take_back(file, written)
            raise
        self._threads.wrote(entry)
        self._longest = max(self._longest, len(line) - len(entry.line))

    def _heed_erasures(self) -> None:
        erasures = 0
        with suppress(FileNotFoundError):
            erasures = (self._folder / _ERASURES).stat().st_size
        if erasures != self._erasures or erasures % 2:
            self._erasures, self._threads = erasures, ThreadWriter()

    def _take_back(self, file: FileIO, count: int) -> None:
        """Readers ignore a last line without its end, but nothing may follow it."""
        try:
            file.truncate(os.fstat(file.fileno()).st_size - count)
        except OSError:
            self.close()

    def _open(self) -> FileIO:
        self._folder.mkdir(parents=True, exist_ok=True)
        name = f"{datetime.now(UTC):%Y%m%dT%H%M%S}-{os.getpid()}-{uuid.uuid4().hex[:12]}.jsonl"
        self._file, self._opened_at = FileIO(self._folder / name, "ab"), time.monotonic()
        if sys.platform != "win32":  # There, holding a file open already keeps it from being removed.
            import fcntl

            fcntl.flock(self._file, fcntl.LOCK_EX)
        return self._file
