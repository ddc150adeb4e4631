"""KPI names that differ only in case are one KPI."""

from collections.abc import Collection

from afterword.tasks.warehouse.connection import Connection


def fold_kpi_names(db: Connection, declared: Collection[str], tables: Collection[str] = ("store.kpis",)) -> None:
    """Give each the spelling that the settings declare, or else the first that the tables have."""
    query = "select name from {} group by name order by min(rowid)"
    found = [(table, name) for table in tables for (name,) in db.execute(query.format(table)).fetchall()]
    spellings = {name.casefold(): name for name in reversed([*declared, *(name for _, name in found)])}
    for table, name in found:
        if name not in declared and (spelling := spellings[name.casefold()]) != name:
            db.execute(f"update {table} set name = ? where name = ?", [spelling, name])
