"""Work out rewards and KPI credit."""

from prefect import flow

from afterword.flows.steps import HOUR, flow_run, retried_step
from afterword.summary import Summary
from afterword.tasks.credit.stage import assign_credit
from afterword.tasks.llm.client import open_models


@flow(name="credit", timeout_seconds=4 * HOUR)
def credit_flow(workspace: str | None = None, budget: int | None = None) -> Summary:
    with flow_run(workspace, "credit") as run:
        judge = open_models(run, run.settings.optimize.budget if budget is None else budget).judge
        run.summary = summary = retried_step("assign credit", lambda: assign_credit(run, judge))
    return summary
