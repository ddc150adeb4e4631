"""The checker behind `judge = "sql"`: run an answer on a SQLite file, read-only, and compare its rows."""

import re
import sqlite3
from collections import Counter
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from afterword.core.errors import InputError

_MOST_ROWS = 100_000
_READS = {sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE}
_FENCED = re.compile(r"```(?:sql\w*)?\s*(.*?)(?:```|$)", re.DOTALL | re.IGNORECASE)


def check(answer: str, interaction: Mapping[str, Any]) -> tuple[bool, str | None]:
    """The file is the interaction's `metadata.database`. Without an expected query, running with rows is enough."""
    database = Path(str(interaction["metadata"].get("database", "")))
    if not database.is_file():
        raise InputError(
            f"Interaction {interaction['id']} has no SQLite file in `metadata.database` (found '{database}').",
            'Log the path of each query\'s database there, or choose another `judge` than "sql".',
        )
    try:
        rows = run_query(database, answer)
    except sqlite3.Error as error:
        return False, f"The query failed: {error}"
    expected = interaction["metadata"].get("expected") or interaction["expected"]
    if not expected:
        return bool(rows), None if rows else "The query returned no rows."
    wanted = run_query(database, expected)
    same = rows == wanted if re.search(r"\border\s+by\b", expected, re.IGNORECASE) else Counter(rows) == Counter(wanted)
    return same, None if same else f"The query returned the wrong rows: {len(rows)}, where {len(wanted)} are expected."


def run_query(database: Path, text: str) -> list[tuple[Any, ...]]:
    fenced = _FENCED.search(text)
    with closing(sqlite3.connect(f"{database.resolve().as_uri()}?mode=ro", uri=True)) as db:
        db.text_factory = lambda raw: raw.decode(errors="replace")
        # A read-only connection would still let a query attach, and so create, another file.
        db.set_authorizer(lambda action, *_: sqlite3.SQLITE_OK if action in _READS else sqlite3.SQLITE_DENY)
        cursor = db.execute((fenced[1] if fenced else text).strip())
        if cursor.description is None:
            raise sqlite3.OperationalError("the answer holds no SELECT")
        return cursor.fetchmany(_MOST_ROWS)
