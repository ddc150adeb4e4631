"""`afterword sql`: query the snapshot."""

import csv
import json
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable, Sequence
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from pydantic_core import to_jsonable_python

from afterword.cli.output import print_json, print_summary, print_table, printable
from afterword.core.errors import InputError
from afterword.core.summary import plural
from afterword.core.text import decode
from afterword.storage.files import replacing
from afterword.storage.workspace import Workspace

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_TABLE_ROWS = 1000
_FORMULA_STARTS = ("=", "+", "-", "@", "\uff1d", "\uff0b", "\uff0d", "\uff20")


def configure_sql(parser: ArgumentParser) -> None:
    parser.add_argument("query", nargs="?", help="SQL, an analysis by name, a .sql file, or -; with none, list them")
    parser.add_argument("--csv", action="store_true", help="print CSV that is safe to open in a spreadsheet")
    parser.add_argument("--output", metavar="FILE", type=Path, help="write a .parquet, .csv or .json file")
    parser.add_argument("--export", metavar="DIR", type=Path, help="write every view to DIR as Parquet")
    parser.add_argument("--no-text", action="store_true", help="with --export, leave out all free text")


def run_sql(args: Namespace, workspace: Workspace) -> None:
    import duckdb

    from afterword.tasks.warehouse.connection import open_snapshot
    from afterword.tasks.warehouse.export import note_export, write_views
    from afterword.tasks.warehouse.queries import explain

    if args.no_text > bool(args.export) or (args.export and args.query) or (args.csv and args.json):
        raise InputError("These options do not go together.", "Give a query with one output, or --export alone.")
    if not args.query and not args.export:
        _list_contents(as_json=args.json)
        return
    with open_snapshot(workspace) as db:
        try:
            if args.export:
                print_summary(write_views(db, args.export, text=not args.no_text), as_json=args.json)
            elif args.output:
                _save(db, _text(args.query), args.output, as_json=args.json)
            else:
                _write(db, _text(args.query), ".json" if args.json else ".csv" * args.csv, sys.stdout)
        except duckdb.Error as error:
            raise explain(error) from None
    if copy := args.export or args.output:
        note_export(workspace, copy)


def _text(query: str) -> str:
    if query == "-":
        return sys.stdin.read()
    if not query.endswith(".sql") or " from " in query.lower():
        return query
    if not Path(query).is_file():
        raise InputError(f"{query} does not exist.", "Check the path, or give an analysis by its name without .sql.")
    return decode(Path(query).read_bytes())


def _list_contents(*, as_json: bool) -> None:
    from afterword.sql import sql_files
    from afterword.tasks.warehouse.schema import Model, models

    analyses = [Model(name, text) for name, text in sql_files("analyses").items()]
    rows = [
        {"name": model.name, "kind": kind, "description": model.description}
        for kind, group in (("view", models()), ("analysis", analyses))
        for model in group
    ]
    if as_json:
        print_json(rows)
    else:
        print_table(list(rows[0]), [list(row.values()) for row in rows], width=90)


def _save(db: "DuckDBPyConnection", query: str, path: Path, *, as_json: bool) -> None:
    from afterword.tasks.warehouse.queries import statement

    suffix = path.suffix.lower()
    if suffix not in (".parquet", ".csv", ".json"):
        raise InputError(f"Cannot tell the format of {path}.", "End its name in .parquet, .csv or .json.")
    with replacing(path) as scratch:
        if suffix == ".parquet":
            db.sql(statement(query)).write_parquet(str(scratch))
        else:
            # Without the byte-order mark, Excel reads a CSV file as Windows-1252.
            with scratch.open("w", encoding="utf-8-sig" if suffix == ".csv" else "utf-8", newline="") as file:
                _write(db, query, suffix, file)
    print(json.dumps({"file": str(path)}) if as_json else f"Wrote {path}.")


def _write(db: "DuckDBPyConnection", query: str, suffix: str, file: TextIO) -> None:
    from afterword.tasks.warehouse.queries import select

    columns, rows = select(db, query)
    if suffix == ".json":
        names = [f"{name}_{place}" if name in columns[:place] else name for place, name in enumerate(columns)]
        print(_json([dict(zip(names, row, strict=True)) for row in rows], escaped=True), file=file)
    elif suffix == ".csv":
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerow(_spreadsheet_cells(columns))
        writer.writerows(map(_spreadsheet_cells, rows))
    else:
        print_table(columns, [[_cell(value) for value in row] for row in islice(rows, _TABLE_ROWS)])
        if more := sum(1 for _ in rows):
            print(f"And {plural(more, 'more row')}; --csv and --json print them all.", file=sys.stderr)


def _json(value: Any, *, escaped: bool = False) -> str:
    return json.dumps(value, ensure_ascii=escaped, default=lambda inner: to_jsonable_python(inner, fallback=str))


def _cell(value: Any) -> Any:
    return _json(value) if isinstance(value, dict | list) else value


def _spreadsheet_cells(row: Iterable[Any]) -> Sequence[Any]:
    """An apostrophe keeps text that looks like a formula from being run as one. Numbers stay numbers."""
    cells = map(_cell, row)
    return [
        "'" * (c.lstrip().startswith(_FORMULA_STARTS) or c.startswith(("\t", "\r")))
        + printable(c.replace("\r\n", "\n"))
        if isinstance(c, str)
        else c
        for c in cells
    ]
