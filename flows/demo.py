"""The whole loop on the sample."""

from afterword.core.progress import log
from afterword.flows import tasks
from afterword.flows.ingest import ingest_flow
from afterword.flows.optimize import optimize_flow
from afterword.flows.runs import flow, open_run
from afterword.tasks.ops.demo import DemoSummary, sample_files


@flow("demo", hours=4)
def demo_flow(workspace: str) -> DemoSummary:
    log.info("Loading the sample: logs, a KPI table and documents")
    ingested = ingest_flow(workspace, sample_files())
    learned = optimize_flow(workspace)
    with open_run(workspace, "demo") as run:
        return run.record(DemoSummary(workspace, ingested, learned, tasks.answer_held_out(run)))
