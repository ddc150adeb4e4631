"""Load what apps have recorded since the last run, and blank the lines that `forget` has erased.

Offsets commit with their rows. Segments stay in place, so an app may go on appending.
"""

import json
from collections.abc import Callable, Iterator, Sequence, Set
from contextlib import suppress
from functools import partial
from pathlib import Path

from afterword.serving.inbox import erasing
from afterword.serving.overlay.journal import Journal
from afterword.tasks.ingest.bookmarks import Bookmark, find_bookmark, measure
from afterword.tasks.ingest.files.json_records import line_record, read_lines
from afterword.tasks.ingest.files.unpack import blocks, lines
from afterword.tasks.ingest.formats import inbox
from afterword.tasks.ingest.loader import Loader
from afterword.tasks.ingest.rows import Fields, Item, Record
from afterword.tasks.ingest.summary import FileReport
from afterword.tasks.warehouse.scrubbing import keep_bookmark, overwrite, scrub_segment
from afterword.tasks.warehouse.statements import Connection

_NOTED = ("interaction", "document")


def drain(loader: Loader) -> FileReport:
    """Load the inbox, and blank there and in the overlay what apps have recorded of the erased since the erasure."""
    workspace = loader.run.workspace
    report, erased = load_inbox(loader)
    if erased:
        with erasing(workspace.inbox):
            later, more = load_inbox(loader)
            report.include(later)
            blank_erased(loader, [*erased, *more])
    return report


def blank_erased(loader: Loader, rows: Sequence[Fields]) -> None:
    """Call within `erasing`."""
    workspace, places = loader.run.workspace, {(row["file"], row["line"]) for row in rows}
    for name in {name for name, _ in places}:
        blank_lines(loader.db, workspace.root / name, partial(_is_among, places, name))
    gone = {(row["kind"] == "document", row["tenant"], row["id"]) for row in rows if row["kind"] in _NOTED}
    if gone:
        Journal(workspace).erase(lambda note: (note.role == "document", note.scope.tenant or "", note.source) in gone)


def _is_among(places: Set[tuple[str, int]], name: str, number: int, _: bytes) -> bool:
    return (name, number) in places


def load_inbox(loader: Loader) -> tuple[FileReport, list[Fields]]:
    """Also returns the rows that were left out as erased.

    The checks do not apply: an inbox that one bad hour had stopped would hold back every later event.
    """
    report = FileReport("inbox", inbox.FORMAT.name)
    known = {row[0]: Bookmark(*row) for row in loader.db.execute("from store.bookmarks").fetchall()}
    segments = {f"inbox/{path.name}": path for path in sorted(loader.run.workspace.inbox.glob("*.jsonl"))}
    changed = {
        name: path for name, path in segments.items() if name not in known or known[name].options != _state(path)
    }
    if not changed:
        return report, []
    reached: list[Bookmark] = []
    batch = loader.begin(report)
    batch.add(item for name, path in changed.items() for item in _new(path, known.get(name, Bookmark(name)), reached))
    with loader.committing(batch):
        for bookmark in reached:
            bookmark.save(loader.db)
    return report, batch.erased


def _new(path: Path, old: Bookmark, reached: list[Bookmark]) -> Iterator[Item]:
    """A last line without its end is still being written. A segment that was rewritten is read again."""
    scrub_segment(path, old.bytes)
    state, extent = _state(path), measure([path], old, by_line=True)
    offset, done = (old.bytes, old.lines) if extent.continues else (0, 0)
    segment = inbox.Segment(_threaded(path, offset))
    for block in blocks(path, offset, extent.whole):
        yield from read_lines(old.file, enumerate(lines(block), start=done + 1), segment.read)
        done += block.count(b"\n")
    reached.append(Bookmark(old.file, state, extent.whole, extent.checksum, done))


def _threaded(path: Path, end: int) -> Iterator[Fields]:
    for line in (line for block in blocks(path, 0, end) for line in lines(block) if b'"thread":' in line):
        if isinstance(record := line_record(path.name, 0, line), Record):
            yield record.value


def _state(path: Path) -> str:
    status = path.stat()
    return f"{status.st_size} {status.st_mtime_ns}"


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
