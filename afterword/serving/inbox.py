"""Append events to the inbox, and find recent ones again. Each process has a segment of its own, which it locks."""

import heapq
import json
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
from afterword.serving.concurrency import Forkable
from afterword.serving.events import Event, encoded
from afterword.serving.thread_encoding import Entry, ThreadReader, ThreadWriter, UnknownHistoryError, thread_mark

_SEGMENT_BYTES = 32 << 20
_SEGMENT_SECONDS = 3600
MOST_WAITING_BYTES = 64 << 20
# This file grows by a byte when an erasure begins, and by another when it ends.
_ERASURES = ".erasures"

# How much of the inbox is read for an interaction: while the caller waits, and then in the background.
QUICK_BYTES = 4 << 20
THOROUGH_BYTES = 256 << 20

_FIRST_BLOCK = 1 << 16
_LARGEST_BLOCK = 1 << 20
# The order of reading weighs bytes against age: a segment last written a second earlier waits for this many.
_BYTES_PER_SECOND = 1 << 16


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


class Search:
    """The interactions with `value` under a key that ends in `field`, roughly newest first, within `budget` bytes."""

    def __init__(self, inbox: Path, field: str, value: str, budget: int) -> None:
        self.complete = False
        """Whether the whole inbox was read."""
        self._inbox = inbox
        self._needle = encoded({field: value})[2:-2]
        self._budget = budget

    def __iter__(self) -> Iterator[Event]:
        segments = (_blocks(path, -modified * _BYTES_PER_SECOND) for path, modified in self._segments())
        for _, block in heapq.merge(*segments, key=lambda pair: pair[0]):
            if self._budget <= 0:
                return
            lines = block.read()
            self._budget -= len(lines)
            for event in _interactions(lines, self._needle):
                with suppress(UnknownHistoryError, ValueError, FileNotFoundError):
                    yield _whole(event, block.path) if "after" in event else event
        self.complete = True

    def _segments(self) -> Iterator[tuple[Path, float]]:
        with suppress(FileNotFoundError), os.scandir(self._inbox) as entries:
            for entry in entries:
                with suppress(FileNotFoundError):
                    if entry.name.endswith(".jsonl"):
                        yield Path(entry), entry.stat().st_mtime


class _Tail:
    """Reads whole lines from the end of a file towards its start."""

    def __init__(self, path: Path) -> None:
        self.end: int | None = None
        self.size = _FIRST_BLOCK
        self.path = path
        self._rest = b""

    def read(self) -> bytes:
        try:
            with self.path.open("rb") as file:
                end = file.seek(0, os.SEEK_END) if self.end is None else self.end
                self.end = file.seek(max(0, end - self.size))
                data = file.read(end - self.end) + self._rest
        except FileNotFoundError:
            self.end, data = 0, b""
        self.size = min(2 * self.size, _LARGEST_BLOCK)
        cut = (data.find(b"\n") + 1 or len(data)) if self.end else 0
        self._rest = data[:cut]
        return data[cut:]


def _blocks(path: Path, priority: float) -> Iterator[tuple[float, _Tail]]:
    tail = _Tail(path)
    while tail.end != 0:
        yield priority, tail
        priority += tail.size


def _whole(event: Event, segment: Path) -> Event:
    reader, mark = ThreadReader(), thread_mark(event["thread"])
    with segment.open("rb") as file:
        for line in file:
            if mark in line:
                with suppress(UnknownHistoryError, ValueError):
                    reader.whole(json.loads(line))
    whole = reader.whole(event)
    return whole | {"messages": list(whole["messages"])}


def _interactions(lines: bytes, needle: bytes) -> Iterator[Event]:
    end = len(lines)
    while (found := lines.rfind(needle, 0, end)) >= 0:
        end = lines.rfind(b"\n", 0, found) + 1
        with suppress(ValueError):
            event = json.loads(lines[end : lines.index(b"\n", found)])
            if isinstance(event, dict) and event.get("event") == "interaction":
                yield event
