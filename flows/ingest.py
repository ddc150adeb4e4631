"""Load the inbox, and then the given files or, with none, the declared sources."""

from collections.abc import Sequence

from afterword.core.errors import AfterwordError
from afterword.flows import tasks
from afterword.flows.runs import flow, open_run
from afterword.settings.ingest import ReadOptions
from afterword.tasks.ingest.summary import IngestSummary


@flow("ingest", hours=4)
def ingest_flow(
    workspace: str | None = None, paths: Sequence[str] = (), strict: bool = True, public: bool = False
) -> IngestSummary:
    """A stopped batch or a failed source leaves the rest loaded. If `strict`, the flow then fails."""
    with open_run(workspace, "ingest") as run:
        summary = tasks.drain_inbox(run)
        summary += (
            tasks.ingest_paths(run, paths, ReadOptions(public=public or None)) if paths else tasks.pull_sources(run)
        )
        run.record(summary, error=summary.error)
    if strict and summary.error:
        raise AfterwordError(summary.error)
    return summary
