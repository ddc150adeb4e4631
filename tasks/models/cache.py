"""A key-value cache on disk that several processes can share and that survives a crash."""

import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path

from afterword.core.errors import AfterwordError


class Cache:
    def __init__(self, path: Path) -> None:
        self._path = path

    def get(self, keys: Iterable[str]) -> dict[str, bytes]:
        """Return the entries that exist."""
        with self._open() as db:
            rows = (db.execute("select key, value from entries where key = ?", [key]).fetchone() for key in keys)
            return dict(filter(None, rows))

    def put(self, entries: Mapping[str, bytes]) -> None:
        with self._open() as db:
            db.executemany("insert or replace into entries values (?, ?)", entries.items())

    def shrink(self, most_bytes: int) -> int:
        """If the file is larger, drop its oldest entries down to three quarters of that size. Return how many."""
        size = self._path.stat().st_size
        if size <= most_bytes:
            return 0
        with self._open() as db:
            [(count,)] = db.execute("select count(*) from entries")
            dropped: int = count - int(count * 0.75 * most_bytes / size)
            db.execute(
                "delete from entries where rowid in (select rowid from entries order by rowid limit ?)", [dropped]
            )
            db.commit()
            db.execute("vacuum")
        return dropped

    @contextmanager
    def _open(self) -> Iterator[sqlite3.Connection]:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with closing(sqlite3.connect(self._path, timeout=60)) as db, db:
                # A killed process loses nothing this way. A power cut may, which costs only the calls again.
                db.execute("pragma synchronous = off")
                db.execute("create table if not exists entries (key text primary key, value blob not null)")
                yield db
        except sqlite3.DatabaseError as error:
            raise AfterwordError(
                f"Cannot use the cache {self._path}: {error}.",
                "Check the free disk space. If the file is damaged, delete it: it is rebuilt.",
            ) from error
