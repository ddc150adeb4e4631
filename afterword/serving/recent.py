"""Find an interaction that any process recorded lately, by reading the inbox backwards."""

import heapq
import json
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from afterword.serving.events import Event, encoded
from afterword.serving.threads import ThreadReader, UnknownHistoryError, thread_mark

# How much of the inbox is read for an interaction: while the caller waits, and then in the background.
QUICK_BYTES = 4 << 20
THOROUGH_BYTES = 256 << 20

_FIRST_BLOCK = 1 << 16
_LARGEST_BLOCK = 1 << 20
# The order of reading weighs bytes against age: a segment last written a second earlier waits for this many.
_BYTES_PER_SECOND = 1 << 16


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
