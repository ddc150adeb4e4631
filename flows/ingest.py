"""Load the inbox, and then the given files or, with none, the declared sources."""

from collections.abc import Sequence

from prefect import flow

from afterword.errors import AfterwordError
from afterword.flows.steps import HOUR, flow_run, retried_step
from afterword.settings.ingest import ReadOptions
from afterword.tasks.ingest.stage import drain_inbox, ingest_paths, pull_sources
from afterword.tasks.ingest.summary import IngestSummary


@flow(name="ingest", timeout_seconds=4 * HOUR)
def ingest_flow(
    workspace: str | None = None, paths: Sequence[str] = (), strict: bool = True, public: bool = False
) -> IngestSummary:
    """A stopped batch or a failed source leaves the rest loaded. If `strict`, the flow then fails."""
    with flow_run(workspace, "ingest") as run:
        summary = retried_step("drain inbox", lambda: drain_inbox(run))
        options = ReadOptions(public=public or None)
        summary += retried_step("load files", lambda: ingest_paths(run, paths, options) if paths else pull_sources(run))
        run.summary, run.error = summary, "\n".join(summary.errors) or None
    if strict and run.error:
        raise AfterwordError(run.error)
    return summary
