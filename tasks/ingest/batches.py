"""Load one batch, all or nothing: a file, or the files that together hold a set of calls."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

from afterword.core.errors import InputError
from afterword.core.hashing import digest
from afterword.core.summary import plural
from afterword.settings.ingest import ReadOptions
from afterword.sql import sql_step
from afterword.tasks.ingest.bookmarks import Bookmark, Extent, find_bookmark, in_parts, measure
from afterword.tasks.ingest.checks import Check, run_checks, undeclared_scale
from afterword.tasks.ingest.columns import fixed_fields
from afterword.tasks.ingest.detection import LogFile
from afterword.tasks.ingest.formats import EDITION, inbox
from afterword.tasks.ingest.injected import Examples, learned_examples
from afterword.tasks.ingest.lines import stage_lines
from afterword.tasks.ingest.loading import count, load, preview
from afterword.tasks.ingest.native import Normaliser
from afterword.tasks.ingest.reading.json_records import CUT_OFF
from afterword.tasks.ingest.reading.values import Values
from afterword.tasks.ingest.rows import FIELDS, Item, Record, Reject, Row, guarded
from afterword.tasks.ingest.staging import Staging
from afterword.tasks.ingest.summary import FileReport
from afterword.tasks.run import Run
from afterword.tasks.warehouse.connection import Connection, set_variables, transaction
from afterword.tasks.warehouse.kpi_names import fold_kpi_names
from afterword.tasks.warehouse.scrubbing import redact_revisions

STDIN = "<stdin>"
EMPTY = "is empty: it holds no rows or model calls.\nCheck that the export finished, and its filters."

_REJECTS_SHOWN = 3
_ALL_LINES = 1 << 62
_MEMORY_LIMIT = "1250MB"


@dataclass
class Loader:
    run: Run
    db: Connection
    options: ReadOptions
    dry_run: bool = False

    def __post_init__(self) -> None:
        # With checkpoints put off until the end, DuckDB does not spend time on compressing the staged rows.
        self.db.execute(f"set memory_limit = '{_MEMORY_LIMIT}'; set checkpoint_threshold = '1TB'")

    @cached_property
    def examples(self) -> Examples:
        return learned_examples(self.db)

    def load_files(self, files: Sequence[LogFile]) -> FileReport:
        head = files[0]
        name = head.plain.name + (f" and {plural(len(files) - 1, 'more file')}" if files[1:] else "")
        report = FileReport(name, head.format.name, columns=head.plan.renamed if head.plan else {})
        for note in (note for file in files for note in file.plain.notes):
            report.note(note)
        by_line = head.plain.shape == "jsonl" and head.plan is not None and not head.plan.holds_conversations
        reader = head.format.name if head.plan else f"{head.format.name} {EDITION}"
        settings = digest(self.options.reading(), by_line, reader)
        settings += f":{self.options.sheet or ''}"
        old = find_bookmark(self.db, name)
        extent = measure([file.plain.path for file in files], old, by_line=by_line)
        usable = extent.continues and old.options == settings and (by_line or old.bytes == extent.size)
        same_sheet = old.options.partition(":")[2] == settings.partition(":")[2]
        set_variables(self.db, same_table=extent.continues and same_sheet and name != STDIN)
        start = old if usable and name != STDIN and not self.dry_run else Bookmark(name, settings)
        report.read, report.duplicates, report.rejected = start.rows, start.rows - start.rejected, start.rejected
        if start.bytes and start.bytes == extent.size:
            return report
        divisible = by_line and head.plan and head.plan.kind != "kpis" and not self.dry_run
        for part in in_parts(head.plain.path, start, extent) if divisible else [extent]:
            report.include(self._load_part(files, FileReport(name, report.format), start, part, by_line=by_line))
            if report.error:
                report.error += f"\nThis concerns the lines after {start.lines:,}; those before are loaded." * bool(
                    start.lines
                )
                break
            start = find_bookmark(self.db, name)
        return report

    def _load_part(
        self, files: Sequence[LogFile], report: FileReport, start: Bookmark, part: Extent, *, by_line: bool
    ) -> FileReport:
        head = files[0]
        values = Values(self.options, report.note, lambda: self._items(files), head.delimiter)
        try:
            staging = self.staging(report, values)
            lines = stage_lines(staging, head.plain, head.plan, start, part) if by_line and head.plan else None
            if lines is None:
                staging.add(self._items(files))
            self._finish(staging, report, values, start, part, lines)
        except InputError as error:
            report.error = str(error)
        return report

    def staging(self, report: FileReport, values: Values | None = None) -> Staging:
        set_variables(self.db, run_id=self.run.id, file=report.file, format=report.format, cut_off=CUT_OFF)
        set_variables(self.db, bookmarked_lines=None, rejudged_after=0, same_bytes=False)
        set_variables(self.db, public=None if report.format == inbox.FORMAT.name else self.options.public)
        normaliser = Normaliser(self.options, values or Values(self.options, report.note), self.examples, report.note)
        return Staging(self.db, normaliser, redacting=self.options.redact)

    @contextmanager
    def committing(self, staging: Staging, report: FileReport, *, restating: bool = False) -> Iterator[None]:
        """Load what is staged, unless the report has an error. The block's own writes commit with it."""
        report.read, report.rejected = staging.counts.total() + staging.rejected, staging.rejected
        if staging.rejected:
            self.db.execute(sql_step("forget_withhold_rejects").replace("{rejects}", "staged_rejects"))
        self._note_rejects(report)
        report.skipped = staging.skipped
        for text, (file, line) in staging.noted.items():
            place = f"{'' if file == report.file else file + ', '}line {line}"
            report.note(f"{text} ({plural(staging.notes[text], 'time')}, first in {place}).")
        staging.settle()
        report.preview = preview(staging) if self.dry_run else []
        with transaction(self.db, keep=not self.dry_run):
            self.db.execute(sql_step("ingest_keep_rejects"))
            yield
            if report.error:
                report.held = staging.counts.total()
            elif staging.counts.total():
                if staging.counts["kpis"]:
                    fold_kpi_names(self.db, self.run.settings.kpis, ["store.kpis", "staged_kpis"])
                load(staging, report, restating=restating)
                if self.options.redact and report.replaced:
                    redact_revisions(self.db)

    def _finish(
        self, staging: Staging, report: FileReport, values: Values, start: Bookmark, extent: Extent, lines: int | None
    ) -> None:
        """`lines` counts the whole lines of a file that can be resumed."""
        db, name = self.db, report.file
        if scale := undeclared_scale(staging, values.stray_scores):
            raise InputError(
                f"{name}: {scale}. Nothing was loaded from it.",
                "Give the worst and the best score, as in --score-scale 1..5. With 0..1 the others are rejected.",
            )
        checks = run_checks(staging, self.run.workspace)
        report.error = self._verdict(staging, report, checks, resumed=bool(start.bytes))
        set_variables(db, rejudged_after=start.lines, same_bytes=extent.continues)
        set_variables(db, bookmarked_lines=_ALL_LINES if lines is None else lines)
        with self.committing(staging, report, restating=not start.bytes and name != STDIN):
            for check in checks:
                stopped = check.stops and not self._allows(check)
                row = [self.run.id, name, check.kind, check.name, check.passed, stopped, check.observed]
                db.execute(
                    "insert into store.checks values (?, ?, ?, ?, ?, ?, ?, ?)", [*row, json.dumps(check.expectation)]
                )
            if not report.error:
                if not start.bytes:
                    db.execute(sql_step("ingest_keep_readings"))
                rejected = self._up_to("staged_rejects", lines)
                rows = start.rows + rejected + sum(self._up_to(f"staged_{kind}", lines) for kind in FIELDS)
                reached = extent.whole, extent.checksum, lines or 0
                Bookmark(name, start.options, *reached, rows, start.rejected + rejected).save(db)

    def _verdict(self, staging: Staging, report: FileReport, checks: Iterable[Check], *, resumed: bool) -> str | None:
        stopping = []
        for check in checks:
            if check.stops and not self._allows(check):
                stopping.append(check)
            elif not check.passed:
                report.note(f"Warning ({check.name}): {check.observed}.")
        if stopping:
            return (
                f"{report.file} was stopped: {'; '.join(check.observed for check in stopping)}. Nothing was loaded "
                f"from it.\nCorrect the export or its --map, or load it as it is with "
                f"{' '.join(dict.fromkeys(f'--allow {check.name}' for check in stopping))}."
            )
        if staging.counts.total() or resumed:
            return None
        if not staging.rejected:
            return f"{report.file} {EMPTY}"
        [(line, reason)] = self.db.execute("select line, reason from staged_rejects order by line limit 1").fetchall()
        return f"{report.file}: no row could be loaded. Line {line}: {reason}.\nThe rows are kept in `rejects`."

    def _allows(self, check: Check) -> bool:
        return not {check.name, "all"}.isdisjoint(self.options.allow)

    def _up_to(self, table: str, line: int | None) -> int:
        return count(self.db, f"select count(*) from {table} where coalesce(line <= ?, true)", line)

    def _note_rejects(self, report: FileReport) -> None:
        query = f"select file, line, reason from staged_rejects order by file, line limit {_REJECTS_SHOWN}"
        for file, line, reason in self.db.execute(query).fetchall():
            report.note(f"Rejected {'' if file == report.file else file + ', '}line {line}: {reason}.")
        if report.rejected and not self.dry_run:
            report.note('Rejected rows are kept: afterword sql "select * from rejects"')

    def _items(self, files: Sequence[LogFile]) -> Iterator[Item]:
        unreadable: list[Reject] = []

        def readable() -> Iterator[Record]:
            for record in (record for file in files for record in file.records()):
                if isinstance(record, Reject):
                    unreadable.append(record)
                else:
                    yield record

        for item in files[0].format.read(readable()):
            fixing = self.options.set and isinstance(item, Row) and not files[0].plan
            yield from guarded(item.record, self._fixed, item) if fixing else [item]
        yield from unreadable

    def _fixed(self, row: Row) -> Iterator[Row]:
        yield Row(row.kind, row.fields | fixed_fields(self.options.set, row.record.value), row.record)
