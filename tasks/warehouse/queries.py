"""Run an analyst's query on the snapshot, and turn its rows into plain values."""

import json
import math
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

import duckdb

from afterword.core.errors import InputError
from afterword.sql import sql_files
from afterword.tasks.warehouse.statements import Connection

_FETCH_ROWS = 2048


def statement(text: str) -> str:
    """`text` is SQL or the name of an analysis."""
    return sql_files("analyses").get(text.strip(), text)


def select(db: Connection, text: str) -> tuple[list[str], Iterator[list[Any]]]:
    """Return the columns and rows. JSON is parsed, decimals become floats, and NaN and infinity become None."""
    if not db.extract_statements(statement(text)):
        raise InputError("The query is empty.", 'Give one, such as "select count(*) from interactions".')
    result = db.execute(statement(text))
    return [column[0] for column in result.description], _plain_rows(result)


def _plain_rows(result: Connection) -> Iterator[list[Any]]:
    is_json = [str(column[1]) == "JSON" for column in result.description]
    while rows := result.fetchmany(_FETCH_ROWS):
        for row in rows:
            yield [_plain(json.loads(v) if parse and v else v) for v, parse in zip(row, is_json, strict=True)]


def explain(error: duckdb.Error) -> InputError:
    if "read-only" in str(error):
        return InputError("The snapshot is read-only.", "Change data with `afterword ingest` or `afterword forget`.")
    return InputError(str(error), "`afterword sql` with no query lists the views and the ready analyses.")


def _plain(value: Any) -> Any:
    if isinstance(value, float | Decimal):
        return float(value) if math.isfinite(value) else None
    if isinstance(value, dict):
        return {str(key): _plain(inner) for key, inner in value.items()}
    if isinstance(value, bytes):
        return value.hex()
    return [_plain(inner) for inner in value] if isinstance(value, list | tuple) else value
