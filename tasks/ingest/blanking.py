"""Blank lines of the inbox. Each is overwritten in place, so an app may go on appending to its segment."""

import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from afterword.tasks.ingest.bookmarks import find_bookmark
from afterword.tasks.warehouse.connection import Connection
from afterword.tasks.warehouse.scrubbing import keep_bookmark, overwrite


def blank_lines(db: Connection, segment: Path, is_erased: Callable[[int, bytes], bool]) -> int:
    """Call within `erasing`, after a drain. `is_erased` takes a line's number too. Return how many were blanked.

    A line that continues a blanked one goes with it. A whole line that came after the drain is left to the next.
    """
    drained = find_bookmark(db, f"inbox/{segment.name}").bytes
    blanks, broken, offset = [], set(), 0
    with segment.open("rb") as file:
        for number, line in enumerate(file, start=1):
            if line.strip() and (offset < drained or not line.endswith(b"\n")):
                thread, continues = _thread_of(line)
                if (continues and thread in broken) or is_erased(number, line):
                    broken.add(thread)
                    blanks.append((offset, b" " * len(line.removesuffix(b"\n"))))
            offset += len(line)
    if blanks:
        overwrite(segment, blanks)
        keep_bookmark(db, segment)
    return len(blanks)


def _thread_of(line: bytes) -> tuple[str | None, bool]:
    if b'"thread":' in line:
        with suppress(ValueError, AttributeError, RecursionError):
            event = json.loads(line)
            return str(event.get("thread")), "after" in event
    return None, False
