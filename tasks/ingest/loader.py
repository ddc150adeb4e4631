"""Load one batch, all or nothing: a file, or the files that together hold a set of calls.

A file gives records (`files`), and its format turns those into rows (`formats`). They are typed (`normalise`), wait in
temporary tables (`staging`), are judged together (`checks`) and go into the warehouse (`merge`).
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

from afterword.core.errors import AfterwordError
from afterword.core.hashing import digest
from afterword.settings.ingest import ReadOptions
from afterword.sql import sql_step
from afterword.tasks.ingest.bookmarks import Bookmark, Extent, find_bookmark, in_parts, measure
from afterword.tasks.ingest.checks import judge_batch, save_checks
from afterword.tasks.ingest.conversations import Examples, learned_examples
from afterword.tasks.ingest.fast_path import stage_lines
from afterword.tasks.ingest.files.json_records import CUT_OFF
from afterword.tasks.ingest.files.log_file import LogFile
from afterword.tasks.ingest.formats import EDITION, inbox
from afterword.tasks.ingest.formats.native import fixed_fields
from afterword.tasks.ingest.merge import merge_batch
from afterword.tasks.ingest.normalise import Normaliser
from afterword.tasks.ingest.rows import FIELDS, Item, Record, Reject, Row, guarded
from afterword.tasks.ingest.spreading import stage_records, workers_for
from afterword.tasks.ingest.staging import Batch
from afterword.tasks.ingest.summary import FileReport, batch_name
from afterword.tasks.ingest.values import Values
from afterword.tasks.run import Run
from afterword.tasks.warehouse.kpi_names import fold_kpi_names
from afterword.tasks.warehouse.partitions.flushing import flush_if_due
from afterword.tasks.warehouse.partitions.recalling import recall_where
from afterword.tasks.warehouse.scrubbing import redact_revisions
from afterword.tasks.warehouse.statements import Connection, count, set_variables, transaction

STDIN = "<stdin>"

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
        """Load what the files' bookmark does not cover. A long file of lines goes in several batches."""
        head, name = files[0], batch_name([file.name for file in files])
        report = FileReport(name, head.format.name, columns=head.plan.renamed if head.plan else {})
        for note in (note for file in files for note in file.notes):
            report.note(note)
        start, extent = self._unread(name, files)
        report.read, report.duplicates, report.rejected = start.rows, start.rows - start.rejected, start.rejected
        if start.bytes and start.bytes == extent.size:
            return report
        divisible = head.by_line and head.plan and head.plan.kind != "kpis" and not self.dry_run
        for part in in_parts(head.path, start, extent) if divisible else [extent]:
            own = FileReport(name, report.format)
            try:
                self._load_batch(files, own, start, part)
            except AfterwordError as error:
                own.error = str(error)
            if own.error and start.lines:
                own.error += f"\nThis concerns the lines after {start.lines:,}; those before are loaded."
            report.include(own)
            if report.error:
                break
            start = find_bookmark(self.db, name)
        return report

    def begin(self, report: FileReport, values: Values | None = None) -> Batch:
        set_variables(self.db, run_id=self.run.id, file=report.file, format=report.format, cut_off=CUT_OFF)
        set_variables(self.db, bookmarked_lines=None, rejudged_after=0, same_bytes=False)
        set_variables(self.db, public=None if report.format == inbox.FORMAT.name else self.options.public)
        normaliser = Normaliser(self.options, values or Values(self.options, report.note), self.examples, report.note)
        return Batch(self.db, report, self.options, normaliser)

    @contextmanager
    def committing(self, batch: Batch, *, restating: bool = False) -> Iterator[None]:
        """Load what is staged, unless its report has an error. The block's own writes commit with it."""
        batch.settle(dry_run=self.dry_run)
        with transaction(self.db, keep=not self.dry_run):
            self.db.execute(sql_step("ingest_keep_rejects"))
            yield
            if batch.report.error:
                batch.report.held = batch.counts.total()
            elif batch.counts.total():
                if batch.counts["kpis"]:
                    fold_kpi_names(self.db, self.run.settings.kpis, staged=True)
                merge_batch(batch, restating=restating)
                if self.options.redact and batch.report.replaced:
                    redact_revisions(self.db)
        if not self.dry_run:
            flush_if_due(self.db)

    def _unread(self, name: str, files: Sequence[LogFile]) -> tuple[Bookmark, Extent]:
        """Where to start and where to end. A bookmark holds only for the same bytes, read in the same way."""
        head = files[0]
        reader = head.format.name if head.plan else f"{head.format.name} {EDITION}"
        settings = f"{digest(self.options.reading(), head.by_line, reader)}:{self.options.sheet or ''}"
        old = find_bookmark(self.db, name)
        extent = measure([file.path for file in files], old, by_line=head.by_line)
        usable = extent.continues and old.options == settings and (head.by_line or old.bytes == extent.size)
        same_sheet = old.options.partition(":")[2] == settings.partition(":")[2]
        set_variables(self.db, same_table=extent.continues and same_sheet and name != STDIN)
        return old if usable and name != STDIN and not self.dry_run else Bookmark(name, settings), extent

    def _load_batch(self, files: Sequence[LogFile], report: FileReport, start: Bookmark, extent: Extent) -> None:
        head = files[0]
        batch = self.begin(report, Values(self.options, report.note, lambda: self._items(files), head.delimiter))
        workers = workers_for(extent.size - start.bytes, self.run.workers)
        lines = None
        if head.plan and head.by_line:
            lines = stage_lines(batch, head, head.plan, start, extent, workers)
        elif head.plan and workers.remote and not head.plan.holds_conversations:
            stage_records(batch, head.records(), head.plan, workers)
        else:
            batch.add(self._items(files))
        checks = judge_batch(batch, self.run.workspace, resumed=bool(start.bytes))
        set_variables(self.db, rejudged_after=start.lines, same_bytes=extent.continues)
        set_variables(self.db, bookmarked_lines=_ALL_LINES if lines is None else lines)
        with self.committing(batch, restating=not start.bytes and report.file != STDIN):
            save_checks(batch, checks, self.run.id)
            if not report.error:
                self._move_bookmark(start, extent, lines)

    def _move_bookmark(self, start: Bookmark, extent: Extent, lines: int | None) -> None:
        """`lines` counts the whole lines of a file that can be resumed."""

        def staged(table: str) -> int:
            return count(self.db, f"select count(*) from staged_{table} where coalesce(line <= ?, true)", lines)

        if not start.bytes:
            recall_where(self.db, "sightings", "file in (getvariable('file'), earlier_readings(getvariable('file')))")
            self.db.execute(sql_step("ingest_keep_readings"))
        rejected = staged("rejects")
        rows = start.rows + rejected + sum(map(staged, FIELDS))
        reached = extent.whole, extent.checksum, lines or 0
        Bookmark(start.file, start.options, *reached, rows, start.rejected + rejected).save(self.db)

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
