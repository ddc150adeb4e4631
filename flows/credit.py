"""Work out rewards and KPI credit."""

from afterword.core.summary import Summary
from afterword.flows import tasks
from afterword.flows.runs import flow, open_run


@flow("credit", hours=4)
def credit_flow(workspace: str | None = None, budget: int | None = None) -> Summary:
    with open_run(workspace, "credit", budget) as run:
        return run.record(tasks.assign_credit(run, run.models.judge))
