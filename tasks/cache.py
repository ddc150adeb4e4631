"""A key-value cache on disk that several processes can share and that survives a crash."""

import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path

from afterword.errors import AfterwordError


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
