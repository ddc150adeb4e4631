"""The ingest stage. A batch that fails leaves the others loaded; its error is in the summary's `errors`."""

import os
from collections.abc import Iterable

from afterword.core.errors import InputError
from afterword.settings.ingest import ReadOptions
from afterword.storage.objects import is_store_url
from afterword.tasks.ingest.batches import Loader
from afterword.tasks.ingest.draining import drain
from afterword.tasks.ingest.intake import load_listing
from afterword.tasks.ingest.objects import fetched
from afterword.tasks.ingest.paths import list_files
from afterword.tasks.ingest.sources import pull_source
from afterword.tasks.ingest.summary import IngestSummary
from afterword.tasks.run import Run

_DEFAULTS = ReadOptions()


def ingest_paths(
    run: Run,
    paths: Iterable[str | os.PathLike[str]],
    options: ReadOptions = _DEFAULTS,
    *,
    dry_run: bool = False,
    prune: bool = False,
) -> IngestSummary:
    """Load files, folders and globs, here or in object storage, and "-". One that does not exist raises InputError."""
    given = [os.fspath(path) for path in paths]
    urls = [path for path in given if is_store_url(path)]
    if urls and prune:
        raise InputError(
            "--prune works on local folders only.", "Remove a document with `afterword forget --document`."
        )
    listing = list_files([path for path in given if path not in ("-", *urls)], run.workspace)
    with fetched(run, urls, listing, options, dry_run=dry_run) as reports:
        reports += load_listing(run, listing, options, stdin="-" in given, dry_run=dry_run, prune=prune)
    return IngestSummary(reports, dry_run=dry_run)


def drain_inbox(run: Run) -> IngestSummary:
    with run.warehouse() as db:
        report = drain(Loader(run, db, ReadOptions(redact=run.settings.ingest.redact)))
    return IngestSummary([report] if report.read else [])


def pull_sources(run: Run) -> IngestSummary:
    """Load what is new in each declared source."""
    pulls = (pull_source(run, name, source) for name, source in run.settings.ingest.sources.items())
    return sum(pulls, IngestSummary())
