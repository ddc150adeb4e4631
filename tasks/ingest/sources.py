"""Pull the sources that the settings declare, and tell when one has gone stale."""

import glob
import os
from datetime import UTC, datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import urlsplit

from afterword.core.errors import AfterwordError, InputError
from afterword.settings.ingest import ReadOptions, Source
from afterword.storage.objects import is_store_url, without_password
from afterword.tasks.ingest.batches import EMPTY
from afterword.tasks.ingest.intake import load_listing
from afterword.tasks.ingest.langfuse_api import download_traces
from afterword.tasks.ingest.objects import NoObjectError, fetched
from afterword.tasks.ingest.paths import ContextRecord, Found, list_files
from afterword.tasks.ingest.summary import FileReport, IngestSummary, SourceReport
from afterword.tasks.ingest.web import download, public_name
from afterword.tasks.run import Run
from afterword.tasks.warehouse.connection import records


def pull_source(run: Run, name: str, source: Source) -> IngestSummary:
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
        if report.error and report.error.endswith(EMPTY):  # A quiet source is not a broken one; it goes stale.
            report.error = None
        elif report.error and " --" in report.error:
            report.error += f"\nFor a source, write the option as a key of [ingest.sources.{name}]."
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
        if is_store_url(source.location):
            return _pull_objects(run, source.location, options)
        path = Path(source.location).expanduser()
        pattern = str(Path(glob.escape(str(run.workspace.root))) / path)
        if glob.has_magic(str(path)) and not glob.glob(pattern, recursive=True):  # noqa: PTH207
            return [FileReport(source.location, notes=["No file matches."])]
        return load_listing(run, list_files([pattern], run.workspace), options)
    with TemporaryDirectory(prefix="afterword-") as scratch:
        label = Path(url.path).name or "download"
        path = Path(scratch) / f"download{'.jsonl' if source.api else Path(label).suffix}"
        if not source.api:
            download(source.location, path, _token(source))
        elif not download_traces(source.location, path, since, now):
            return []
        return load_listing(run, ContextRecord([Found(path, public_name(source.location), label)]), options)


def _pull_objects(run: Run, url: str, options: ReadOptions) -> list[FileReport]:
    listing = ContextRecord()
    try:
        with fetched(run, [url], listing, options) as reports:
            reports += load_listing(run, listing, options)
    except NoObjectError:  # A store has no empty folders, so this may be a source that has not begun.
        return [FileReport(without_password(url), notes=["No file matches."])]
    return reports


def _token(source: Source) -> str | None:
    if source.token_env and not os.environ.get(source.token_env):
        raise InputError(f"{source.token_env} is not set.", "Put the source's token in that environment variable.")
    return os.environ[source.token_env] if source.token_env else None
