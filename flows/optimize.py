"""Learn from the warehouse, gate the result and publish it."""

from datetime import datetime

from prefect import flow

from afterword.flows.steps import HOUR, flow_run, step
from afterword.tasks.learning.stage import optimize
from afterword.tasks.learning.summary import OptimizeSummary


@flow(name="optimize", timeout_seconds=20 * HOUR)
def optimize_flow(
    workspace: str | None = None,
    budget: int | None = None,
    publish: bool = True,
    force: bool = False,
    credited_at: datetime | None = None,
    deferred: bool = False,
) -> OptimizeSummary:
    with flow_run(workspace, "optimize") as run:
        summary = optimize(
            run, budget=budget, publish=publish, force=force, credited_at=credited_at, deferred=deferred, step=step
        )
        run.summary = summary
    return summary
