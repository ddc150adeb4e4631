"""The whole loop on the sample."""

from prefect import flow

from afterword.flows.ingest import ingest_flow
from afterword.flows.optimize import optimize_flow
from afterword.flows.steps import flow_run, step
from afterword.progress import log
from afterword.tasks.demo import DemoSummary, answer_held_out, sample_files


@flow(name="demo")
def demo_flow(workspace: str) -> DemoSummary:
    log.info("Loading the sample: logs, a KPI table and documents")
    ingested = ingest_flow(workspace, sample_files())
    learned = optimize_flow(workspace)
    with flow_run(workspace, "demo") as run:
        answers = step("answer held-out queries", lambda: answer_held_out(run))
        run.summary = summary = DemoSummary(workspace, ingested, learned, answers)
    return summary
