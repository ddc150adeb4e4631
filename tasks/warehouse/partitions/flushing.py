"""Write the hot tables out. Only the files that hold a changed row, and each month's last small one, are replaced.

New files are noted as retired before they are written, and one transaction then makes them count, so a kill loses
nothing and leaves nothing unknown behind.
"""

import uuid
from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass
from datetime import UTC, datetime

import duckdb

from afterword.core.errors import AfterwordError
from afterword.core.progress import log
from afterword.settings.reading import read_settings
from afterword.tasks.warehouse.partitions.keys import keys_of
from afterword.tasks.warehouse.partitions.roots import check_owner, writing
from afterword.tasks.warehouse.partitions.tables import (
    LOGGED,
    TABLES,
    Partition,
    connect_store,
    create_views,
    is_partitioned,
    partitions,
    rows_in,
    standing_rows_in,
    stored_columns,
    workspace_of,
)
from afterword.tasks.warehouse.statements import Connection, count, literal, transaction

HOT_ROWS = 50_000
"""A warehouse has no partitions until one of its tables has more rows than this."""

_FILE_ROWS, _SMALL_ROWS = 250_000, 25_000
_FORMAT = "format parquet, compression zstd, compression_level 1, row_group_size 8192"
_DATED = ("interactions", "outcomes", "kpis")
_RELEASE = """
    create or replace temp table unchanged as
    select hot.rowid from store.hot_{kind} as hot
    join store.recalled as r on r.kind = '{kind}' and r.rowid = hot.rowid and r.digest = hash(hot);

    delete from store.hot_{kind} where rowid in (from unchanged);
    delete from store.recalled where kind = '{kind}' and rowid in (from unchanged)
"""
_NEW_ROWS = """
    create or replace temp table unflushed_{kind} as
    select rowid, {month} as month, (row_number() over (partition by month order by rowid) - 1) // {size} as part
    from store.hot_{kind}
    where rowid not in (select rowid from store.recalled where kind = '{kind}')
"""


@dataclass(frozen=True)
class _NewFile:
    partition: Partition
    query: str


def flush_if_due(db: Connection) -> None:
    """A failure is only logged, since the rows stand in the hot tables."""
    try:
        if _is_full(db) or (is_partitioned(db) and {file.root for file in partitions(db)} != {_root(db)}):
            flush(db)
    except (AfterwordError, OSError, duckdb.IOException) as error:
        log.warning("The newest rows stay in the warehouse's own file for now. %s", error)


def flush(db: Connection) -> None:
    """Leave the hot tables empty, unless the warehouse is still small, or an upgrade has work left on them."""
    if not is_partitioned(db) and (not _is_full(db) or count(db, "select count(*) from store.chores")):
        return
    with transaction(db):
        for (kind,) in db.execute("select distinct kind from store.recalled").fetchall():
            db.execute(_RELEASE.format(kind=kind))
    root, replaced, written = _root(db), list[Partition](), list[_NewFile]()
    for kind in TABLES:
        for old, new in _plan(db, kind, root):
            replaced += old
            written += [new] * bool(new.partition.rows)
    if replaced or written:
        _write(db, root, written)
        _switch(db, replaced, [file.partition for file in written])


def _is_full(db: Connection) -> bool:
    """Credit has a few rows for each logged one."""
    sizes = (f"select count(*) // {1 if kind in LOGGED else 4} from store.hot_{kind}" for kind in TABLES)
    return any(size > HOT_ROWS for (size,) in db.execute(" union all ".join(sizes)).fetchall())


def _root(db: Connection) -> str | None:
    return read_settings(workspace_of(db)).scale.warehouse


def _plan(db: Connection, kind: str, root: str | None) -> Iterator[tuple[list[Partition], _NewFile]]:
    """Yield each file to write, with the one that it replaces, if any."""

    def new_file(month: str, queries: Sequence[str], rows: int) -> _NewFile:
        name = f"{kind}/month={month}/{datetime.now(UTC):%Y%m%dT%H%M%S%f}-{uuid.uuid4().hex[:8]}.parquet"
        return _NewFile(Partition(kind, month, name, root, rows), " union all ".join(queries))

    def kept_of(file: Partition) -> tuple[list[str], int]:
        recalled = f"select rowid from store.recalled where kind = '{kind}' and name = {literal(file.name)}"
        changed = f"select * from store.hot_{kind} where rowid in ({recalled})"
        rows = file.rows + count(db, f"select (select count(*) from ({changed})) - (select count(*) from ({recalled}))")
        return [standing_rows_in(db, [file]), changed], rows

    month = f"strftime({'coalesce(timestamp, loaded_at)' if kind in _DATED else 'now()'}, '%Y-%m')"
    db.execute(_NEW_ROWS.format(kind=kind, month=month, size=_FILE_ROWS))
    left = partitions(db, kind)
    for month, part, rows in db.execute(f"select month, part, count(*) from unflushed_{kind} group by all").fetchall():
        numbers = f"select rowid from unflushed_{kind} where month = {literal(month)} and part = {part}"
        queries = [f"select * from store.hot_{kind} where rowid in ({numbers})"]
        small = [file for file in left if file.month == month and file.rows < _SMALL_ROWS and rows < _FILE_ROWS][-1:]
        for file in small:
            left.remove(file)
            earlier, number = kept_of(file)
            queries, rows = [*earlier, *queries], rows + number
        yield small, new_file(month, queries, rows)
    touched = {name for (name,) in db.execute("select distinct name from store.recalled").fetchall()}
    for file in left:
        if file.name in touched or file.root != root:
            yield [file], new_file(file.month, *kept_of(file))


def _write(db: Connection, root: str | None, files: Sequence[_NewFile]) -> None:
    workspace = workspace_of(db)
    check_owner(workspace, root)
    if root:
        connect_store(db, root)
    with transaction(db):
        for file in files:
            db.execute("insert into store.partitions values (?, ?, ?, ?, ?, now())", astuple(file.partition))
    for file in files:
        columns = stored_columns(db, file.partition.kind)
        with writing(workspace, root, file.partition.name) as path:
            db.execute(f"copy (select {columns} from ({file.query}) order by rowid) to {literal(path)} ({_FORMAT})")


def _switch(db: Connection, replaced: Sequence[Partition], written: Sequence[Partition]) -> None:
    with transaction(db):
        for kind in _DATED:
            _note_changes(db, kind, [file for file in replaced if file.kind == kind])
        for files, time in ((replaced, "now()"), (written, "null")):
            update = f"update store.partitions set retired_at = {time} where name in (select unnest(?::varchar[]))"
            db.execute(update, [[file.name for file in files]])
        db.execute("; ".join(f"delete from store.{table}" for table in ("recalled", *(f"hot_{t}" for t in TABLES))))
        create_views(db)


def _note_changes(db: Connection, kind: str, files: Sequence[Partition]) -> None:
    """By the keys that each changed row had, and those that it has now."""
    if files:
        versions = f"{rows_in(db, files)} union all select * from store.hot_{kind}"
        changed = f"(from ({versions}) where rowid in (select rowid from store.recalled where kind = '{kind}'))"
        keys = f"select distinct tenant, key, reach from ({keys_of(kind, changed)}) where reach > 0"
        db.execute(f"insert into store.changes by name {keys}")
