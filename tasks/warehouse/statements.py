"""Run statements on a connection."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import duckdb

Connection = duckdb.DuckDBPyConnection


@contextmanager
def transaction(db: Connection, *, keep: bool = True) -> Iterator[None]:
    """Without `keep`, the block's writes are undone even if it succeeds."""
    db.begin()
    try:
        yield
    except BaseException:
        db.rollback()
        raise
    db.execute("commit" if keep else "rollback")


def records(db: Connection, query: str, parameters: Sequence[Any] | dict[str, Any] = ()) -> list[dict[str, Any]]:
    result = db.execute(query, parameters)
    columns = [column[0] for column in result.description]
    return [dict(zip(columns, row, strict=True)) for row in result.fetchall()]


def count(db: Connection, query: str, *parameters: Any) -> int:
    [(number,)] = db.execute(query, parameters or None).fetchall()
    return int(number)


def set_variables(db: Connection, **values: Any) -> None:
    """Steps with several statements cannot take parameters, so they read variables."""
    for name, value in values.items():
        db.execute(f"set variable {name} = ?", [value])


def literal(text: object) -> str:
    """For ATTACH, COMMENT and views, which take no parameters."""
    return "'" + str(text).replace("'", "''") + "'"
