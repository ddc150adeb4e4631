"""Bring rows back from the files into the hot tables, where statements can change them. Call in a transaction."""

from collections.abc import Sequence
from typing import Any

from afterword.tasks.warehouse.partitions.keys import Reach, find
from afterword.tasks.warehouse.partitions.slices import found_in_files
from afterword.tasks.warehouse.partitions.tables import LOGGED, is_partitioned, partitions, rows_in
from afterword.tasks.warehouse.statements import Connection

_NOTE = """
    insert into store.recalled
    select kind, found.rowid, partition, hash(hot)
    from found
    join store.hot_{kind} as hot on hot.rowid = found.rowid
    where kind = '{kind}' and partition is not null
"""


def recall(db: Connection, keys: str, kinds: Sequence[str] = LOGGED) -> None:
    """The rows that the query `keys` leads to, with the rest of their sessions and conversations."""
    if is_partitioned(db):
        find(db, keys, Reach.SESSION, kinds)
        for kind in kinds:
            _recall_found(db, kind)


def recall_where(db: Connection, kind: str, condition: str, *parameters: Any) -> None:
    """Just the rows that meet the condition. It reads every file that its statistics do not rule out."""
    if _find_where(db, kind, condition, parameters):
        _recall_found(db, kind)


def delete(db: Connection, keys: str, kinds: Sequence[str]) -> None:
    """The rows that have one of these keys, wherever they lie."""
    find(db, keys, Reach.NOWHERE, kinds)
    for kind in kinds:
        db.execute(f"delete from store.hot_{kind} where rowid in (select rowid from found where kind = '{kind}')")
    _strike_found(db)


def delete_where(db: Connection, kind: str, condition: str, *parameters: Any) -> None:
    if _find_where(db, kind, condition, parameters):
        _strike_found(db)
    db.execute(f"delete from store.hot_{kind} where {condition}", parameters or None)


def _find_where(db: Connection, kind: str, condition: str, parameters: Sequence[Any]) -> bool:
    if files := partitions(db, kind):
        rows = rows_in(db, files, named=True)
        db.execute(
            f"create or replace temp table found as select '{kind}' as kind, rowid, partition from ({rows}) "
            f"where ({condition}) and rowid not in (select rowid from store.recalled where kind = '{kind}')",
            parameters or None,
        )
    return bool(files)


def _recall_found(db: Connection, kind: str) -> None:
    if rows := found_in_files(db, kind):
        db.execute(f"insert into store.hot_{kind} by name {rows}")
        db.execute(_NOTE.format(kind=kind))


def _strike_found(db: Connection) -> None:
    db.execute("insert into store.recalled select kind, rowid, partition, null from found where partition is not null")
