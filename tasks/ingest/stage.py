"""The ingest stage: load the given paths, the inbox, or the sources that the settings declare."""

import glob
import os
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import urlsplit

from afterword.core.errors import AfterwordError, InputError
from afterword.settings.ingest import ReadOptions, Source
from afterword.storage.objects import is_store_url, without_password
from afterword.tasks.ingest.batches import load_inputs
from afterword.tasks.ingest.inbox import drain
from afterword.tasks.ingest.loader import Loader
from afterword.tasks.ingest.sources.langfuse import download_traces
from afterword.tasks.ingest.sources.objects import NoObjectError, fetched
from afterword.tasks.ingest.sources.paths import InputFile, InputFiles, list_files
from afterword.tasks.ingest.sources.web import download, public_name
from afterword.tasks.ingest.summary import FileReport, IngestSummary, SourceReport
from afterword.tasks.run import Run
from afterword.tasks.warehouse.statements import records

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
    inputs = list_files([path for path in given if path not in ("-", *urls)], run.workspace)
    with fetched(run, urls, inputs, options, dry_run=dry_run) as reports:
        reports += load_inputs(run, inputs, options, stdin="-" in given, dry_run=dry_run, prune=prune)
    return IngestSummary(reports, dry_run=dry_run)


def drain_inbox(run: Run) -> IngestSummary:
    with run.warehouse() as db:
        report = drain(Loader(run, db, ReadOptions(redact=run.settings.ingest.redact)))
    return IngestSummary([report] if report.read else [])


def pull_sources(run: Run) -> IngestSummary:
    """Load what is new in each declared source."""
    pulls = (_pull_source(run, name, source) for name, source in run.settings.ingest.sources.items())
    return sum(pulls, IngestSummary())


def _pull_source(run: Run, name: str, source: Source) -> IngestSummary:
    """A source that fails is reported, and is asked for the same rows next time."""
    now = datetime.now(UTC)
    with run.warehouse() as db:
        known = records(db, "from store.sources where name = ?", [name])
    state: dict[str, Any] = known[0] if known else {"first_pulled_at": now, "fresh_at": None, "cursor": None}
    reports: list[FileReport] = []
    error = None
    try:
        reports = _pull(run, source, state["cursor"], now)
    except AfterwordError as failure:
        error = f"The source {name} failed. {failure}"
    for report in reports:
        if report.empty:  # A quiet source is not a broken one; it goes stale.
            report.error = None
        elif report.error:
            report.error += f"\nA source takes the options of `ingest` as keys of [ingest.sources.{name}]."
    stopped = next((report.error for report in reports if report.error), None)
    fresh_at = now if any(report.loaded for report in reports) else state["fresh_at"]
    quiet = now - (fresh_at or state["first_pulled_at"])
    status = "failed" if error or stopped else "stale" if quiet > timedelta(hours=source.stale_after_hours) else "fresh"
    cursor = state["cursor"] if status == "failed" else now
    with run.warehouse() as db:
        db.execute("delete from store.sources where name = ?", [name])
        row = [name, state["first_pulled_at"], now, fresh_at, cursor, status, error or stopped]
        db.execute("insert into store.sources values (?, ?, ?, ?, ?, ?, ?)", row)
    if status == "stale":
        error = f"The source {name} is stale: no new row for {quiet / timedelta(hours=1):,.0f} hours. Check its export."
    return IngestSummary(reports, [SourceReport(name, status, error)])


def _pull(run: Run, source: Source, since: datetime | None, now: datetime) -> list[FileReport]:
    options = ReadOptions(**source.model_dump(include=source.model_fields_set & ReadOptions.model_fields.keys()))
    url = urlsplit(source.location)
    if url.scheme not in ("http", "https"):
        if source.api:
            raise InputError(f"{source.location} is not a URL.", "Give the service's address as `location`.")
        return _pull_files(run, source.location, options)
    with TemporaryDirectory(prefix="afterword-") as scratch:
        label = Path(url.path).name or "download"
        path = Path(scratch) / f"download{'.jsonl' if source.api else Path(label).suffix}"
        if not source.api:
            download(source.location, path, _token(source))
        elif not download_traces(source.location, path, since, now):
            return []
        return load_inputs(run, InputFiles([InputFile(path, public_name(source.location), label)]), options)


def _pull_files(run: Run, location: str, options: ReadOptions) -> list[FileReport]:
    """A glob or a store, which has no empty folders, may match nothing because the source has not begun."""
    if is_store_url(location):
        try:
            return ingest_paths(run, [location], options).files
        except NoObjectError:
            return [FileReport(without_password(location), notes=["No file matches."])]
    path = Path(location).expanduser()
    pattern = str(Path(glob.escape(str(run.workspace.root))) / path)
    if glob.has_magic(str(path)) and not glob.glob(pattern, recursive=True):  # noqa: PTH207
        return [FileReport(location, notes=["No file matches."])]
    return ingest_paths(run, [pattern], options).files


def _token(source: Source) -> str | None:
    if source.token_env and not os.environ.get(source.token_env):
        raise InputError(f"{source.token_env} is not set.", "Put the source's token in that environment variable.")
    return os.environ[source.token_env] if source.token_env else None
