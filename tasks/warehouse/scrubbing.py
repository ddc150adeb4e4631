"""Take credentials and private data out of tables, Parquet exports and inbox segments."""

import json
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

import polars as pl
from xxhash import xxh3_128

from afterword.core.credentials import SUSPECT, without_credentials
from afterword.core.text import strict_json
from afterword.serving.events import encoded
from afterword.storage.files import replacing
from afterword.tasks.warehouse.redaction import redact_all
from afterword.tasks.warehouse.statements import Connection

COLUMNS = {
    "interactions": ("metadata",),
    "outcomes": ("metadata",),
    "rejects": ("raw", "reason"),
    "revisions": ("content",),
}
"""Where a request's parameters may be."""

_EARLIER_VERSIONS = """
    create or replace temp table earlier_versions as
    select rowid as row, content from store.revisions
    where kind in ('interactions', 'outcomes')
        and (kind, tenant, id) in (select kind, tenant, id from store.revisions where run_id = getvariable('run_id'))
"""
_NAMES = ("id", "tenant", "file", "timestamp", "loaded_at")
# Later formats are written without credentials.
_EARLY_EVENT = b'{"v":1,'


def rewrite_texts(db: Connection, table: str, column: str, change: Callable[[str], str], matching: str = "") -> int:
    """Pass each value that matches the pattern through `change`, and return how many differ."""
    query = f"select distinct {column}::varchar from {table} where regexp_matches({column}::varchar, ?)"
    changed = [(old, new) for (old,) in db.execute(query, [matching]).fetchall() if (new := change(old)) != old]
    if changed:
        db.register("scrubbed", pl.DataFrame(changed, schema=["before", "after"], orient="row"))
        db.execute(f"update {table} set {column} = after from scrubbed where {column}::varchar = before")
    return len(changed)


def scrub_table(db: Connection, table: str, columns: Iterable[str]) -> int:
    return sum(rewrite_texts(db, table, column, without_credentials, SUSPECT) for column in columns)


def redact_revisions(db: Connection) -> None:
    """A row that was loaded again with `redact` must not keep its private data in its earlier versions."""
    db.execute(_EARLIER_VERSIONS)
    if rewrite_texts(db, "earlier_versions", "content", _redacted_row):
        db.execute(
            "update store.revisions as r set content = e.content from earlier_versions as e where r.rowid = e.row"
        )
        db.execute("insert into store.chores values ('write the files anew')")


def _redacted_row(content: str) -> str:
    row = json.loads(content)
    redacted = {name: value if name.endswith(_NAMES) else redact_all(value) for name, value in row.items()}
    return content if redacted == row else strict_json(redacted)


def scrub_export(db: Connection, folder: Path) -> None:
    for view, columns in COLUMNS.items():
        if (path := folder / f"{view}.parquet").is_file():
            db.execute("create or replace temp table exported as from read_parquet(?)", [str(path)])
            if scrub_table(db, "exported", set(columns) & set(db.table("exported").columns)):
                with replacing(path) as scratch:
                    db.execute("copy exported to ? (format parquet)", [str(scratch)])


def scrub_segment(path: Path, offset: int = 0) -> bool:
    """Overwrite lines in place, so that an app may go on appending. Return whether any has changed."""
    changes = []
    with path.open("rb") as file:
        file.seek(offset)
        for line in file:
            if line.startswith(_EARLY_EVENT) and line.endswith(b"\n") and (cleaned := _cleaned_event(line)):
                changes.append((offset, cleaned[:-1].ljust(len(line) - 1)))
            offset += len(line)
    if changes:
        overwrite(path, changes)
    return bool(changes)


def overwrite(path: Path, changes: Iterable[tuple[int, bytes]]) -> None:
    with path.open("r+b") as file:
        for start, line in changes:
            file.seek(start)
            file.write(line)
        file.flush()
        os.fsync(file.fileno())


def keep_bookmark(db: Connection, segment: Path) -> None:
    """What was drained of a segment need not be read again because lines were overwritten."""
    name = f"inbox/{segment.name}"
    for (size,) in db.execute("select bytes from store.bookmarks where file = ?", [name]).fetchall():
        checksum = xxh3_128(segment.read_bytes()[:size]).hexdigest()
        db.execute("update store.bookmarks set checksum = ? where file = ?", [checksum, name])


def _cleaned_event(line: bytes) -> bytes | None:
    with suppress(ValueError, RecursionError):
        event = json.loads(line)
        metadata = strict_json(event.get("metadata"))
        if event.get("event") == "interaction" and (cleaned := without_credentials(metadata)) != metadata:
            return encoded(event | {"metadata": json.loads(cleaned)})
    return None
