"""The partitioned tables, their files, and the views that join those with the hot rows."""

import glob
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import duckdb

from afterword.storage.objects import opened_store
from afterword.storage.workspace import Workspace
from afterword.tasks.warehouse.statements import Connection, count, literal

LOGGED = ("interactions", "outcomes", "kpis", "conversations", "aliases")
CREDITED = ("signals", "rewards", "credits", "step_credits", "kpi_rows")
TABLES = (*LOGGED, "sightings", *CREDITED)

# Parquet has no such integer, and DuckDB would round it to a double.
_WIDE = "UHUGEINT"
_HALVES = "({0} >> 64)::ubigint as {0}_high, ({0} & 18446744073709551615::uhugeint)::ubigint as {0}_low"
_JOINED = "({0}_high::uhugeint << 64) | {0}_low::uhugeint as {0}"


@dataclass(frozen=True)
class Partition:
    """A row of `store.partitions`."""

    kind: str
    month: str
    name: str
    root: str | None
    rows: int


def writable(kind: str) -> str:
    """The table that takes the new rows of `store.<kind>`."""
    return f"store.hot_{kind}" if kind in TABLES else f"store.{kind}"


def partitions(db: Connection, kind: str | None = None) -> list[Partition]:
    """Those that count, oldest first."""
    query = """
        select kind, month, name, root, rows from store.partitions
        where retired_at is null and kind = coalesce(?, kind) order by month, name
    """
    return [Partition(*row) for row in db.execute(query, [kind]).fetchall()]


def is_partitioned(db: Connection) -> bool:
    return bool(count(db, "select count(*) from store.partitions where retired_at is null"))


def count_rows(db: Connection, kind: str) -> int:
    """Without reading a file."""
    hot = (
        f"select (select count(*) from store.hot_{kind}) - (select count(*) from store.recalled where kind = '{kind}')"
    )
    return count(db, hot) + sum(file.rows for file in partitions(db, kind))


def locate_files(db: Connection, workspace: Workspace) -> None:
    """Have the views read this workspace's files, although it may be a copy, and any that are in object storage."""
    folder = glob.escape(str(workspace.partitions))
    db.execute(f"set variable workspace = {literal(workspace.root)}; set variable partitions = {literal(folder)}")
    db.execute("set python_enable_replacements = false")  # Or a missing table is sought among Python's names.
    with suppress(duckdb.CatalogException):  # A new warehouse, or an earlier release's, has no such table.
        for (root,) in db.execute("select distinct root from store.partitions where root is not null").fetchall():
            connect_store(db, root)


def connect_store(db: Connection, root: str) -> None:
    """DuckDB would download an extension for it."""
    with opened_store(root) as (files, _):
        name = files.protocol if isinstance(files.protocol, str) else files.protocol[0]
        if not getattr(files, "local_file", False) and not db.filesystem_is_registered(name):
            db.register_filesystem(files)


def workspace_of(db: Connection) -> Workspace:
    [(root,)] = db.execute("select getvariable('workspace')").fetchall()
    return Workspace(Path(root))


def stored_columns(db: Connection, kind: str) -> str:
    """As a file has them."""
    return ", ".join(_HALVES.format(name) if type_ == _WIDE else f'"{name}"' for name, type_ in _columns(db, kind))


def _columns(db: Connection, kind: str) -> list[tuple[str, str]]:
    table = db.table(f"store.hot_{kind}")
    return list(zip(table.columns, map(str, table.types), strict=True))


def rows_in(db: Connection, files: Sequence[Partition], *, named: bool = False) -> str:
    """A query for all rows of these files of one table, even recalled ones; if `named`, with their `partition`."""
    own = literal(glob.escape(str(workspace_of(db).partitions)))
    paths = [
        literal(glob.escape(f"{file.root.removeprefix('file://')}/{file.name}"))
        if file.root
        else f"coalesce(getvariable('partitions'), {own}) || {literal('/' + file.name)}"
        for file in files
    ]
    typed = ", ".join(
        _JOINED.format(name) if type_ == _WIDE else f'"{name}"::{type_} as "{name}"'
        for name, type_ in _columns(db, files[0].kind)
    )
    typed += f", [{', '.join(literal(file.name) for file in files)}][file_index::bigint + 1] as partition" * named
    return f"select {typed} from read_parquet([{', '.join(paths)}], hive_partitioning = false)"


def standing_rows_in(db: Connection, files: Sequence[Partition]) -> str:
    recalled = f"select rowid from store.recalled where kind = '{files[0].kind}'"
    return f"select * from ({rows_in(db, files)}) anti join ({recalled}) using (rowid)"


def create_views(db: Connection) -> None:
    for kind in TABLES:
        earlier = f"{standing_rows_in(db, files)} union all " if (files := partitions(db, kind)) else ""
        db.execute(f"create or replace view store.{kind} as {earlier}select * from store.hot_{kind}")


def follow_move(db: Connection) -> None:
    """The views name the workspace's folder, for analysts who open the snapshot themselves."""
    stale = """
        select count(*) from duckdb_views()
        where schema_name = 'store' and contains(sql, 'getvariable') and not contains(sql, ?)
    """
    if is_partitioned(db) and count(db, stale, literal(glob.escape(str(workspace_of(db).partitions)))):
        create_views(db)
