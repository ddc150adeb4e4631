"""The forget stage. The warehouse goes last, so that a request which was interrupted finds the same things again."""

from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field, replace

from afterword.core.summary import plural
from afterword.serving.inbox import erasing
from afterword.settings.ingest import ReadOptions
from afterword.storage.objects import without_password
from afterword.tasks.ingest.inbox import blank_erased, load_inbox
from afterword.tasks.ingest.loader import Loader
from afterword.tasks.ingest.stage import drain_inbox
from afterword.tasks.ops.forget.erasure import Erasure, Request
from afterword.tasks.ops.forget.files import (
    empty_derived_files,
    erase_decisions,
    erase_events,
    erase_notes,
    erase_versions,
)
from afterword.tasks.ops.forget.warehouse import erase_rows, histories_without, write_tombstones
from afterword.tasks.ops.review.storing import store_waiting
from afterword.tasks.run import Run, overtake_others
from afterword.tasks.warehouse.connection import open_warehouse
from afterword.tasks.warehouse.export import export_folder, known_exports, write_views
from afterword.tasks.warehouse.locks import locked
from afterword.tasks.warehouse.statements import Connection

_TABLES = {
    "interaction": "gone_interactions",
    "outcome": "gone_outcomes",
    "KPI row": "gone_kpis",
    "document": "gone_documents",
}
_FILES_SHOWN = 20
_BEYOND_THE_STORE = "old object versions in {}, if it keeps them, and the inbox of apps that load from it"


@dataclass(frozen=True)
class ForgetSummary:
    """It is kept in `runs`, so it holds no id of what was erased."""

    kind: str
    erased: dict[str, int]
    tenants: list[str]
    """The tenants in which interactions or documents were found."""
    inbox_events: int = 0
    overlay_notes: int = 0
    versions: list[str] = field(default_factory=list)
    out_of_reach: list[str] = field(default_factory=list)

    @property
    def found(self) -> str:
        counted = ", ".join(plural(count, noun) for noun, count in self.erased.items() if count)
        return counted + (f" (tenants: {', '.join(self.tenants)})" if len(self.tenants) > 1 else "")

    def lines(self) -> Iterator[str]:
        if not (self.found or self.inbox_events or self.overlay_notes or self.versions):
            yield f"The warehouse has no such {self.kind}; check the id and --tenant. It is kept out of later loads."
            return
        yield f"Erased {self.found or 'no rows'}. Later loads leave them out."
        yield f"Blanked {plural(self.inbox_events, 'inbox event')} and {plural(self.overlay_notes, 'overlay note')}."
        if self.versions:
            yield f"Rewrote {', '.join(self.versions)}."
        yield "Emptied the caches and the reports; `afterword report` writes a report anew."
        if self.erased["instruction"]:
            yield "The next `afterword optimize` writes instructions again from the failures that remain."
        yield "Out of reach, so erase it there yourself:"
        yield from (f"  {place}" for place in self.out_of_reach[:_FILES_SHOWN])
        if len(self.out_of_reach) > _FILES_SHOWN:
            yield f"  {len(self.out_of_reach) - _FILES_SHOWN:,} more; --json lists all"
        yield "  backups, copied artifacts, Prefect's logs and old summaries, and your model provider's logs"


def survey(run: Run, request: Request) -> ForgetSummary:
    """What `forget` would erase from the warehouse."""
    drain_inbox(run)
    with run.warehouse() as db:
        return _counted(db, request, Erasure.find(db, request))


def forget(run: Run, request: Request) -> ForgetSummary:
    """Waits for learning and credit runs, which would write back what they have already read."""
    store_waiting(run)
    with ExitStack() as held:
        for lock in ("optimize", "credit", "decisions", "artifacts", "report"):
            held.enter_context(locked(run.workspace, lock, holder=run.holder))
        erasure, summary = _erase(run, request)
        # Reviewers have seen the erased in the snapshot until now.
        erase_decisions(run.workspace, erasure)
    store_waiting(run)
    return summary


def _erase(run: Run, request: Request) -> tuple[Erasure, ForgetSummary]:
    workspace = run.workspace
    with open_warehouse(workspace, holder=run.holder, snapshot=True, rewrite=True) as db, erasing(workspace.inbox):
        loader = Loader(run, db, ReadOptions(redact=run.settings.ingest.redact))
        blank_erased(loader, load_inbox(loader)[1])
        db.execute("reset memory_limit")
        erasure = Erasure.find(db, request)
        counted, blanked = _counted(db, request, erasure), histories_without(db)
        out_of_reach = _out_of_reach(db, run)
        write_tombstones(db, erasure)
        events = erase_events(db, workspace.inbox, erasure, {(row["tenant"], row["id"]) for row, _ in blanked})
        notes = erase_notes(workspace, erasure)
        versions = erase_versions(db, workspace, erasure)
        if learned := any(counted.erased.values()) or bool(versions):
            empty_derived_files(workspace)
            overtake_others(db, run)
        erase_rows(db, erasure, blanked, learned=learned)
        if folder := export_folder(workspace, run.settings.ingest.export):
            write_views(db, folder, text=run.settings.ingest.export.text)
    summary = replace(counted, inbox_events=events, overlay_notes=notes, versions=versions, out_of_reach=out_of_reach)
    return erasure, summary


def _counted(db: Connection, request: Request, erasure: Erasure) -> ForgetSummary:
    erased = {noun: db.execute(f"select count(*) from {table}").fetchall()[0][0] for noun, table in _TABLES.items()}
    contexts = Counter(record.context.kind for record in erasure.contexts)
    erased |= {"chunk": contexts["document"], "example": contexts["example"], "instruction": contexts["instruction"]}
    tenants = db.execute("select tenant from gone_interactions union select tenant from gone_documents").fetchall()
    return ForgetSummary(request.kind, erased, sorted(tenant or "(none)" for (tenant,) in tenants))


def _out_of_reach(db: Connection, run: Run) -> list[str]:
    rows = " union ".join(f"select file from {table} where format <> 'inbox'" for table in _TABLES.values())
    places = [*sorted(name for (name,) in db.execute(rows).fetchall() if name), *known_exports(run.workspace)]
    if warehouse := run.settings.scale.warehouse:
        places.insert(0, f"old object versions in {warehouse}, if it keeps them")
    store = run.settings.scale.store
    return [_BEYOND_THE_STORE.format(without_password(store)), *places] if store else places
