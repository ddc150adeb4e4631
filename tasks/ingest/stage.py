"""The ingest stage. A batch that fails leaves the others loaded; its error is in the summary's `errors`."""

import os
from collections.abc import Iterable
from pathlib import Path

from afterword.settings.ingest import ReadOptions
from afterword.tasks.ingest.batches import Loader
from afterword.tasks.ingest.draining import load_inbox
from afterword.tasks.ingest.intake import load_listing
from afterword.tasks.ingest.paths import Listing, list_files
from afterword.tasks.ingest.sources import pull_source
from afterword.tasks.ingest.summary import IngestSummary
from afterword.tasks.warehouse.export import ExportSummary, write_views
from afterword.tasks.warehouse.runs import Run

_DEFAULTS = ReadOptions()


def ingest_paths(
    run: Run,
    paths: Iterable[str | os.PathLike[str]],
    options: ReadOptions = _DEFAULTS,
    *,
    dry_run: bool = False,
    prune: bool = False,
) -> IngestSummary:
    """Load files, folders, globs and "-" (standard input). A path that does not exist raises InputError."""
    given = [os.fspath(path) for path in paths]
    listing = list_files([path for path in given if path != "-"], run.workspace) if given else Listing()
    reports = load_listing(run, listing, options, stdin="-" in given, dry_run=dry_run, prune=prune)
    return IngestSummary(reports, dry_run=dry_run)


def drain_inbox(run: Run) -> IngestSummary:
    with run.warehouse() as db:
        report = load_inbox(Loader(run, db, ReadOptions(redact=run.settings.ingest.redact)))
    return IngestSummary([report] if report.read else [])


def pull_sources(run: Run) -> IngestSummary:
    """Load what is new in each declared source."""
    pulls = (pull_source(run, name, source) for name, source in run.settings.ingest.sources.items())
    return sum(pulls, IngestSummary())


def export_views(run: Run, folder: Path | None = None, *, text: bool | None = None) -> ExportSummary:
    """Write every view as Parquet. By default as the settings say, which is nowhere unless they name a folder."""
    if not (target := folder or export_folder(run)):
        return ExportSummary()
    with run.warehouse() as db:
        return write_views(db, target, text=run.settings.ingest.export.text if text is None else text)


def export_folder(run: Run) -> Path | None:
    folder = run.settings.ingest.export.folder
    return None if folder is None else run.workspace.root / Path(folder).expanduser()
