"""Read tables as lines of text."""

import io
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from afterword.tasks.ingest.files.sheets import SAMPLE_CHARACTERS, csv_rows, find_delimiter
from afterword.tasks.ingest.rows import Record

_EXCEL_HINT = re.compile(r"sep=(.)\n")
_SAMPLED_ROWS = 50
_NO_SEPARATOR = "\x1f"


def delimited_rows(content: str) -> Iterator[list[str]]:
    separator = find_delimiter(content[:SAMPLE_CHARACTERS], set(), "\t,;|")
    if hint := _EXCEL_HINT.match(content):
        return _rows(content[hint.end() :], separator)
    return _rows(content, _NO_SEPARATOR if _is_one_column(content, separator) else separator)


def rows_as_lines(rows: Iterable[Sequence[str | None]]) -> str:
    """Name each cell by its column, so that a row makes sense in any chunk. Titles above the header are kept."""
    table = [cells for row in rows if any(cells := [" ".join((cell or "").split()) for cell in row])]
    top = next((number for number, cells in enumerate(table) if _is_header(cells)), len(table))
    top += top == len(table) - 1  # With nothing under it, a row names no columns.
    lines = [" ".join(cells).strip() for cells in table[:top]]
    for cells in table[top + 1 :]:
        names = table[top] + [""] * len(cells)
        pairs = zip(names, cells, strict=False)
        lines.append("; ".join(f"{name}: {cell}" if name else cell for name, cell in pairs if cell))
    return "\n".join(lines)


def _is_header(cells: Sequence[str]) -> bool:
    """A title fills one cell. So does the header of one column beside an unnamed index."""
    return sum(map(bool, cells)) > 1 or (len(cells) == 2 and not cells[0])


def _is_one_column(content: str, separator: str) -> bool:
    """A list of sentences has a comma here and there."""
    widths = [len(row) for row in islice(filter(None, _rows(content, separator)), _SAMPLED_ROWS)]
    return 3 * sum(width > 1 for width in widths) < len(widths)


def _rows(content: str, separator: str) -> Iterator[list[str]]:
    """A line with a stray quote is split as it stands."""
    for row in csv_rows("", io.StringIO(content), separator):
        yield row.value if isinstance(row, Record) else row.record.raw.split(separator)
