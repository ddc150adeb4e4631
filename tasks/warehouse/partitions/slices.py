"""Give a step the related rows that it works on, as `slice_<table>`, and none of the rest."""

from collections.abc import Sequence

from afterword.tasks.warehouse.partitions.keys import Reach, find, hashed
from afterword.tasks.warehouse.partitions.tables import is_partitioned, partitions, rows_in
from afterword.tasks.warehouse.statements import Connection


def take_slice(db: Connection, kinds: Sequence[str], keys: str | None, reach: Reach = Reach.SESSION) -> None:
    """Of the rows that the query `keys` leads to; without one, of all."""
    if keys:
        find(db, keys, reach, kinds)
    for kind in kinds:
        rows = f"store.{kind}"
        if keys:
            hot = f"select * from store.hot_{kind} where rowid in ({_found(kind)} and partition is null)"
            parts = " union all ".join(filter(None, (found_in_files(db, kind), hot)))
            db.execute(f"create or replace temp table {(rows := f'found_{kind}')} as {parts}")
        db.execute(f"create or replace temp view slice_{kind} as from {rows}")


def slice_named(db: Connection, names: str, kinds: Sequence[str]) -> None:
    """At least the rows of these names, as `hashed` takes them, without the rest of their sessions."""
    take_slice(db, kinds, hashed(names) if is_partitioned(db) else None, Reach.NOWHERE)


def found_in_files(db: Connection, kind: str) -> str | None:
    """A query for the rows that `find` has found in files, if there are any."""
    names = {name for (name,) in db.execute("select distinct partition from found where kind = ?", [kind]).fetchall()}
    if files := [file for file in partitions(db, kind) if file.name in names]:
        return f"select * from ({rows_in(db, files)}) where rowid in ({_found(kind)} and partition is not null)"
    return None


def _found(kind: str) -> str:
    return f"select rowid from found where kind = '{kind}'"
