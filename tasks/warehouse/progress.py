"""How far a stage has worked through the rows, so that its next run takes only the later ones."""

from afterword.tasks.warehouse.statements import Connection, count

START = -1


def last_rowid(db: Connection) -> int:
    """Every row so far has a lower one, and every later row a higher."""
    return count(db, "select nextval('store.rowids')")


def read_progress(db: Connection, stage: str, setup: str | None = None) -> int:
    """`START` if it has not run, or not with this `setup`."""
    query = f"select coalesce(max(until), {START}) from store.progress where stage = ? and setup = coalesce(?, setup)"
    return count(db, query, stage, setup)


def keep_progress(db: Connection, stage: str, setup: str, until: int) -> None:
    """Call in the transaction that stores the last of its work."""
    db.execute("delete from store.progress where stage = ?", [stage])
    db.execute("insert into store.progress values (?, ?, ?)", [stage, setup, until])
