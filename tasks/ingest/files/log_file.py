"""Open a log or a table: read its records, and work out from the first of them which format it has."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

from afterword.core.errors import InputError
from afterword.settings.ingest import ReadOptions
from afterword.tasks.ingest.files.json_records import document_records, line_records
from afterword.tasks.ingest.files.sheets import (
    SAMPLE_CHARACTERS,
    column_key,
    csv_records,
    find_delimiter,
    workbook_records,
)
from afterword.tasks.ingest.files.unpack import Shape, unpack
from afterword.tasks.ingest.formats import fits, known_formats, recognise
from afterword.tasks.ingest.formats.columns import known_columns, plan_table
from afterword.tasks.ingest.formats.native import NATIVE, TablePlan
from afterword.tasks.ingest.rows import Fields, Format, Record, Reject, each

_SAMPLE_RECORDS = 200
_NO_RECORDS = Format(NATIVE, lambda _: True, each(lambda _: ()))


@dataclass
class LogFile:
    name: str
    """What rows and messages call it."""
    path: Path
    """The file itself, or its unpacked copy."""
    shape: Shape
    options: ReadOptions
    notes: list[str] = field(default_factory=list)
    delimiter: str | None = None
    format: Format = _NO_RECORDS
    plan: TablePlan | None = None
    """Set for the native format."""

    @classmethod
    def unpacked(cls, path: Path, name: str, options: ReadOptions, scratch: Path) -> Self:
        notes: list[str] = []
        log = cls(name, *unpack(path, name, scratch, notes), options, notes)
        if log.shape == "csv":
            with log.path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
                log.delimiter = find_delimiter(file.read(SAMPLE_CHARACTERS), known_columns(options))
        return log

    @property
    def by_line(self) -> bool:
        """Whether each line stands alone, so that reading can go on where it ended."""
        return self.shape == "jsonl" and self.plan is not None and not self.plan.holds_conversations

    def records(self) -> Iterator[Record | Reject]:
        if self.shape == "jsonl":
            return line_records(self.name, self.path)
        if self.shape == "json":
            return document_records(self.name, self.path, self._is_record)
        known = known_columns(self.options)
        if self.delimiter:
            return csv_records(self.name, self.path, self.delimiter, known)
        return workbook_records(self.name, self.path, self.options.sheet, known, self.notes.append)

    def _is_record(self, value: Fields) -> bool:
        """Otherwise it may be an envelope around the records."""
        mapped = known_columns(self.options) - known_columns(ReadOptions())
        own = {column_key(key) for key, inner in value.items() if not isinstance(inner, dict | list)}
        nested = {column_key(key) for key in value} & (mapped | {"messages"})
        return bool(recognise(value) or nested or own & {"query", "text", "interaction_id", "value"})


def open_log(path: Path, name: str, options: ReadOptions, scratch: Path, kpis: list[str]) -> LogFile:
    """`kpis` are the declared KPI names."""
    log = LogFile.unpacked(path, name, options, scratch)
    readable = (record.value for record in log.records() if isinstance(record, Record))
    if not (sample := list(islice(readable, _SAMPLE_RECORDS))):
        return log
    if found := _format_of(name, sample, options):
        log.format = found
    else:
        log.plan = plan_table(name, sample, options, kpis)
        log.plan.lacks_null = log.shape in ("csv", "xlsx")
        log.format = log.plan.format
        log.notes += log.plan.notes
    return log


def read_records(path: Path) -> Iterator[Record | Reject]:
    """The records of any file that ingest can open, whatever they hold."""
    with TemporaryDirectory(prefix="afterword-") as scratch:
        yield from LogFile.unpacked(path, str(path), ReadOptions(), Path(scratch)).records()


def _format_of(name: str, sample: list[Fields], options: ReadOptions) -> Format | None:
    """None for the native one."""
    if options.format and options.format != NATIVE:
        asked = known_formats()[options.format]
        if not any(fits(asked, value) for value in sample):
            raise InputError(f"{name} does not look like {options.format}.", "Leave --format out to have it detected.")
        return asked
    if options.format or options.map or options.kind not in (None, "interactions", "outcomes"):
        return None
    found = Counter(filter(None, map(recognise, sample)))
    return found.most_common(1)[0][0] if 2 * found.total() > sum("query" in value for value in sample) else None
