"""Remember how far a file has been read, so that reading it again costs only a checksum and its new lines."""

from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass
from pathlib import Path

from xxhash import xxh3_128

from afterword.tasks.warehouse.statements import Connection

_CHUNK_BYTES = 1 << 20
_PART_BYTES = 500_000_000


@dataclass(frozen=True)
class Bookmark:
    file: str
    options: str = ""
    bytes: int = 0
    checksum: str = ""
    lines: int = 0
    rows: int = 0
    rejected: int = 0

    def save(self, db: Connection) -> None:
        db.execute("delete from store.bookmarks where file = ?", [self.file])
        db.execute("insert into store.bookmarks values (?, ?, ?, ?, ?, ?, ?)", astuple(self))


@dataclass(frozen=True)
class Extent:
    """Files as they are now. Whatever is appended from here on is left for the next run."""

    size: int
    whole: int
    """The size without a last line that lacks its end."""
    checksum: str
    """Of the first `whole` bytes."""
    continues: bool
    """Whether the bookmarked bytes are still their start."""


def find_bookmark(db: Connection, file: str) -> Bookmark:
    row = db.execute("from store.bookmarks where file = ?", [file]).fetchone()
    return Bookmark(*row) if row else Bookmark(file)


def measure(paths: Sequence[Path], bookmark: Bookmark, *, by_line: bool) -> Extent:
    sizes = [path.stat().st_size for path in paths]
    wholes = [_end_of_last_line(paths[0], sizes[0])] if by_line else sizes
    checksum, done, continues = xxh3_128(), 0, False
    for path, left in zip(paths, wholes, strict=True):
        with path.open("rb") as file:
            while chunk := file.read(min(left, _CHUNK_BYTES, bookmark.bytes - done if done < bookmark.bytes else left)):
                checksum.update(chunk)
                done, left = done + len(chunk), left - len(chunk)
                continues |= done == bookmark.bytes and checksum.hexdigest() == bookmark.checksum
    return Extent(sum(sizes), done, checksum.hexdigest(), continues)


def in_parts(path: Path, start: Bookmark, extent: Extent) -> Iterator[Extent]:
    """Yield ever longer starts of a file, the whole last. Each step is small enough to be staged in memory."""
    checksum, reached = xxh3_128(), start.bytes
    with path.open("rb") as file:
        while (
            reached + _PART_BYTES < extent.whole and (end := _end_of_last_line(path, reached + _PART_BYTES)) > reached
        ):
            while chunk := file.read(min(_CHUNK_BYTES, end - file.tell())):
                checksum.update(chunk)
            yield Extent(end, end, checksum.hexdigest(), extent.continues)
            reached = end
    yield extent


def _end_of_last_line(path: Path, size: int) -> int:
    with path.open("rb") as file:
        for start in range((size - 1) // _CHUNK_BYTES * _CHUNK_BYTES, -1, -_CHUNK_BYTES) if size else ():
            file.seek(start)
            if (place := file.read(min(_CHUNK_BYTES, size - start)).rfind(b"\n")) >= 0:
                return start + place + 1
    return 0
