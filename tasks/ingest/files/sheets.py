"""Read records from delimited text and workbooks: find the separator and the header, and pass over empty rows.

DuckDB's `sniff_csv` is not used: a title row, a stray quote or commas in the text of a semicolon file mislead it.
"""

import csv
import io
import re
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path

from afterword.core.errors import InputError
from afterword.core.summary import plural
from afterword.tasks.ingest.files.json_records import CUT_OFF
from afterword.tasks.ingest.files.unpack import MAX_RECORD_BYTES, UnreadableError, check_archive, text_lines
from afterword.tasks.ingest.rows import Record, Reject

SAMPLE_CHARACTERS = 1 << 17

_HEADER_WITHIN = 30


def column_key(name: str) -> str:
    """ "User ID", "userId" and "user-id" are all `user_id`."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z][a-z]|ID\b)", "_", name)
    return re.sub(r"[^\w.]+", "_", spaced).strip("_").lower()


def find_delimiter(head: str, known: Set[str], candidates: str = ",;\t|") -> str:
    """The one that gives the most `known` column names, then the most rows as wide as the header, then the first.

    DuckDB's `sniff_csv` is misled by commas in a semicolon file's text, or with other options by a title row.
    """
    if declared := re.match(r'"?sep=(.)"?\s', head):
        return declared[1]

    def fit(delimiter: str) -> tuple[int, int, int]:
        rows: list[list[str]] = []
        with suppress(csv.Error):
            reader = csv.reader(io.StringIO(head, newline=""), delimiter=delimiter, skipinitialspace=True)
            rows.extend(islice(filter(any, reader), _HEADER_WITHIN))
        if not rows:
            return 0, 0, 0
        top = _header_index(rows, known)
        width = len(rows[top])
        return _known_names(rows[top], known), sum(len(row) == width > 1 for row in rows[top:]), width

    return max(candidates, key=fit)


def csv_records(name: str, path: Path, delimiter: str, known: Set[str]) -> Iterator[Record | Reject]:
    return _under_header(csv_rows(name, text_lines(path), delimiter), known)


def workbook_records(
    file: str, path: Path, sheet: str | None, known: Set[str], note: Callable[[str], None]
) -> Iterator[Record | Reject]:
    """Read the named sheet, or else the one whose header fits best."""
    from zipfile import BadZipFile

    import fastexcel

    try:
        check_archive(path)
        book = fastexcel.read_excel(path.read_bytes())
        if sheet is not None and sheet not in book.sheet_names:
            raise InputError(f"{file} has no sheet {sheet}.", f"Give --sheet one of {', '.join(book.sheet_names)}.")
        tables = {
            name: book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string").to_polars()
            for name in ([sheet] if sheet else book.sheet_names)
        }
    except UnreadableError as error:
        raise InputError(f"{file} {error.cause}.", error.remedy) from None
    except (fastexcel.FastExcelError, BadZipFile):
        raise InputError(f"{file} is not a readable workbook.", "Save it again as xlsx, or unzip it.") from None

    def fit(name: str) -> tuple[int, int]:
        top = tables[name].head(_HEADER_WITHIN).iter_rows()
        return max((_known_names([cell or "" for cell in row], known) for row in top), default=0), len(tables[name])

    chosen = max(tables, key=fit)
    if others := [name for name, table in tables.items() if name != chosen and len(table)]:
        note(f"Read the sheet {chosen}, and not {', '.join(others)}; --sheet chooses another.")
    numbered = enumerate(tables[chosen].iter_rows(), start=1)
    yield from _under_header((Record(file, line, [*map(_cell, row)]) for line, row in numbered), known)


def _cell(text: str | None) -> str:
    """A workbook gives a time of day as a moment on its day zero."""
    return (text or "").removeprefix("1899-12-31 ")


def csv_rows(name: str, stream: Iterator[str], delimiter: str) -> Iterator[Record | Reject]:
    """Each record's value is its list of cells. A stray quote costs its own line, and swallows no other."""
    csv.field_size_limit(MAX_RECORD_BYTES)
    again: deque[str] = deque()
    taken: list[str] = []

    def feed() -> Iterator[str]:
        while line := again.popleft() if again else next(stream, ""):
            taken.append(line)
            yield line

    reader, number = csv.reader(feed(), delimiter=delimiter, skipinitialspace=True, strict=True), 1
    while True:
        taken.clear()
        try:
            yield Record(name, number, next(reader), "".join(taken))
        except StopIteration:
            return
        except csv.Error as error:
            again.extendleft(reversed(taken[1:]))
            del taken[1:]
            reader = csv.reader(feed(), delimiter=delimiter, skipinitialspace=True, strict=True)
            if "limit" in str(error):
                yield Reject(
                    Record(name, number, None, taken[0][:10_000]), f"a cell is over {MAX_RECORD_BYTES >> 20} MB"
                )
            elif taken[0].count('"') % 2:
                reason = "a quote is not closed" if taken[0].endswith(("\n", "\r")) else CUT_OFF
                yield Reject(Record(name, number, None, taken[0].rstrip("\r\n")), reason)
            else:
                yield Record(name, number, next(csv.reader(taken, delimiter=delimiter)), taken[0])
        number += len(taken)


def _under_header(rows: Iterable[Record | Reject], known: Set[str]) -> Iterator[Record | Reject]:
    filled = (row for row in rows if isinstance(row, Reject) or "".join(row.value).strip(" \t\xa0\x1a"))
    head = list(islice(filled, _HEADER_WITHIN))
    cells: list[list[str]] = [row.value if isinstance(row, Record) else [] for row in head]
    if not any(cells):
        yield from head
        return
    top = _header_index(cells, known)
    header, names = cells[top], _column_names(cells[top])
    width = max(place for place, cell in enumerate(header, start=1) if cell.strip())
    for row in chain(head[top + 1 :], filled):
        if isinstance(row, Reject):
            yield row
        elif row.value != header:
            fault = _shape_fault(row, len(header), width)
            row.text = row.text and row.text.rstrip("\r\n")
            row.value = {name: cell if cell.strip() else None for name, cell in zip(names, row.value, strict=False)}
            yield Reject(row, fault) if fault else row


def _shape_fault(row: Record, columns: int, named: int) -> str | None:
    count = len(row.value)
    if count < named and row.text and not row.text.endswith(("\n", "\r")):
        return CUT_OFF
    if any(row.value[columns:]) or (count == 1 and named > 1):
        return f"it has {plural(count, 'cell')}, but the header has {named}; text that holds the separator needs quotes"
    return None


def _header_index(rows: Sequence[Sequence[str]], known: Set[str]) -> int:
    """The first row with the most known names; without any, the first that is about as full as the rows below."""
    fullness = [sum(bool(cell.strip()) for cell in row) for row in rows]
    usual = Counter(reversed(fullness)).most_common(1)[0][0]

    def fit(index: int) -> tuple[int, bool, bool]:
        names = _known_names(rows[index], known)
        numbers = names and any(re.fullmatch(r"[\d\W]*\d[\d\W]*", cell) for cell in rows[index])
        return names, not numbers, fullness[index] >= (usual if names else max(usual - 1, min(usual, 2)))

    return max(range(len(rows)), key=fit)


def _known_names(cells: Sequence[str], known: Set[str]) -> int:
    return len({column_key(cell) for cell in cells if len(cell) < 100} & known)


def _column_names(header: Sequence[str]) -> list[str]:
    """Columns with no name, or with one already taken, are told apart by their place."""
    names: list[str] = []
    for place, cell in enumerate(header, start=1):
        name = column_key(cell)
        names.append(f"{name or 'column'}#{place}" if not name or name in names else name)
    return names
