"""Load the inbox, and then the given files or, with none, the declared sources."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from prefect import flow

from afterword.flows.steps import HOUR, flow_run, retried_step
from afterword.summary import Summary
from afterword.tasks.ingest.stage import drain_inbox, ingest_paths, pull_sources


@dataclass(frozen=True)
class Ingested:
    inbox: Summary
    files: Summary

    def lines(self) -> Iterator[str]:
        yield from (*self.inbox.lines(), *self.files.lines())


@flow(name="ingest", timeout_seconds=4 * HOUR)
def ingest_flow(workspace: str | None = None, paths: Sequence[str] = ()) -> Ingested:
    with flow_run(workspace, "ingest") as run:
        inbox = retried_step("drain inbox", lambda: drain_inbox(run))
        files = retried_step("load files", lambda: ingest_paths(run, paths) if paths else pull_sources(run))
        run.summary = summary = Ingested(inbox, files)
    return summary
