"""KPI names that differ only in case are one KPI."""

from collections.abc import Collection

from afterword.tasks.warehouse.partitions.recalling import recall_where
from afterword.tasks.warehouse.partitions.summaries import by_file
from afterword.tasks.warehouse.statements import Connection

_FIRST_ROWS = "select name, min(rowid) as rowid from {rows} group by name"


def fold_kpi_names(db: Connection, declared: Collection[str], *, staged: bool = False) -> None:
    """Give each the spelling that the settings declare, or else the first that was loaded. Call in a transaction."""
    tables = {"store.hot_kpis": f"({by_file(db, 'kpis', _FIRST_ROWS)})"} | (
        {"staged_kpis": "staged_kpis"} if staged else {}
    )
    query = "select name from {} group by name order by min(rowid)"
    found = [(table, name) for table, rows in tables.items() for (name,) in db.execute(query.format(rows)).fetchall()]
    spellings = {name.casefold(): name for name in reversed([*declared, *(name for _, name in found)])}
    for table, name in found:
        if name not in declared and (spelling := spellings[name.casefold()]) != name:
            recall_where(db, "kpis", "name = ?", name)
            db.execute(f"update {table} set name = ? where name = ?", [spelling, name])
