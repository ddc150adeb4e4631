"""Open a file and work out, from its first records, how to read it."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path

from afterword.core.errors import InputError
from afterword.settings.ingest import ReadOptions
from afterword.tasks.ingest.formats import NATIVE, fits, known_formats, recognise
from afterword.tasks.ingest.planning import known_columns, plan_table
from afterword.tasks.ingest.reading.files import PlainFile, unpack
from afterword.tasks.ingest.reading.json_records import document_records, line_records
from afterword.tasks.ingest.reading.sheets import column_key, csv_records, find_delimiter, workbook_records
from afterword.tasks.ingest.rows import Fields, Format, Record, Reject, each
from afterword.tasks.ingest.tables import Plan

_SAMPLE_RECORDS = 200


@dataclass
class LogFile:
    plain: PlainFile
    options: ReadOptions
    delimiter: str | None = None
    format: Format = field(default=Format(NATIVE, lambda _: True, each(lambda _: ())))
    plan: Plan | None = None
    """Set for a table."""

    def records(self) -> Iterator[Record | Reject]:
        known = known_columns(self.options)

        def is_record(value: Fields) -> bool:
            own = {column_key(key) for key, inner in value.items() if not isinstance(inner, dict | list)}
            nested = {column_key(key) for key in value} & (known - known_columns(ReadOptions()) | {"messages"})
            return bool(recognise(value) or nested or own & {"query", "text", "interaction_id", "value"})

        if self.plain.shape == "jsonl":
            return line_records(self.plain)
        if self.plain.shape == "json":
            return document_records(self.plain, is_record)
        if self.delimiter:
            return csv_records(self.plain, self.delimiter, known)
        return workbook_records(self.plain, self.options.sheet, known, self.plain.notes.append)


def open_log(path: Path, name: str, options: ReadOptions, scratch: Path, kpis: list[str]) -> LogFile:
    """`kpis` are the declared KPI names. A file without a readable record is given a reader that expects none."""
    log = LogFile(unpack(path, name, scratch), options)
    if log.plain.shape == "csv":
        log.delimiter = find_delimiter(log.plain, known_columns(options))
    readable = (record.value for record in log.records() if isinstance(record, Record))
    sample = list(islice(readable, _SAMPLE_RECORDS))
    if not sample:
        return log
    if options.format and options.format != NATIVE:
        log.format = known_formats()[options.format]
        if not any(fits(log.format, value) for value in sample):
            raise InputError(f"{name} does not look like {options.format}.", "Leave --format out to have it detected.")
    elif (
        not (options.format or options.map or options.kind not in (None, "interactions", "outcomes"))
        and (found := Counter(filter(None, map(recognise, sample)))).total() * 2
        >= sum("query" in value for value in sample) + 1
    ):
        log.format = found.most_common(1)[0][0]
    else:
        log.plan = plan = plan_table(name, sample, options, kpis)
        plan.lacks_null = log.plain.shape in ("csv", "xlsx")
        log.format = Format(
            NATIVE, lambda _: True, lambda records: each(replace(plan, occurrences=Counter()).rows)(records)
        )
        log.plain.notes += log.plan.notes
    return log
