"""Append events to the inbox. Each process has a segment of its own, which it keeps locked."""

import os
import sys
import time
import uuid
from collections import deque
from datetime import UTC, datetime
from io import FileIO
from pathlib import Path

from afterword.errors import AfterwordError
from afterword.serving.background import Forkable

_SEGMENT_BYTES = 32 << 20
_SEGMENT_SECONDS = 3600
MOST_WAITING_BYTES = 64 << 20


class Backlog:
    """Lines that could not be delivered yet. Past its bound, new ones are dropped and counted."""

    def __init__(self) -> None:
        self.lines: deque[bytes] = deque()
        self.dropped = 0
        self._bytes = 0

    def add(self, line: bytes) -> None:
        if self.lines and self._bytes + len(line) > MOST_WAITING_BYTES:
            self.dropped += 1
        else:
            self.lines.append(line)
            self._bytes += len(line)

    def delivered(self, count: int) -> None:
        self._bytes -= sum(len(self.lines.popleft()) for _ in range(count))


class InboxWriter(Forkable):
    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.backlog = Backlog()
        self._folder = folder
        self._file: FileIO | None = None
        self._opened_at = 0.0

    def append(self, line: bytes) -> None:
        """Return once the operating system has the line. If this raises, the line waits in memory for `flush`."""
        with self.lock:
            self.backlog.add(line)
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
        return aged or state.st_size >= _SEGMENT_BYTES or state.st_nlink == 0

    def _write(self, line: bytes) -> None:
        file = self._file or self._open()
        written = 0
        try:
            while written < len(line):
                written += file.write(line[written:])
        except BaseException:
            if written:
                self._take_back(file, written)
            raise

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
