"""The whole batch side, in order."""

from datetime import UTC, datetime

from prefect import flow

from afterword.errors import AfterwordError
from afterword.flows.credit import credit_flow
from afterword.flows.ingest import ingest_flow
from afterword.flows.optimize import optimize_flow
from afterword.flows.publish import publish_flow
from afterword.flows.steps import HOUR, flow_run, retried_step
from afterword.tasks.experiments.stage import check_canary
from afterword.tasks.learning.summary import OptimizeSummary
from afterword.tasks.publish.store import update_store
from afterword.tasks.report.stage import report_run
from afterword.tasks.warehouse.export import export_views
from afterword.tasks.warehouse.runs import amend_summary


@flow(name="nightly", timeout_seconds=23 * HOUR)
def nightly_flow(workspace: str | None = None, budget: int | None = None) -> OptimizeSummary:
    """A source that fails does not stop learning from the others; the flow fails at its end."""
    with flow_run(workspace, "nightly") as run:
        started = datetime.now(UTC)
        ingested = ingest_flow(workspace, strict=False)
        budget = run.settings.optimize.budget if budget is None else budget
        for_credit = budget // 4 if run.settings.rewards.judge else 0
        credit_flow(workspace, for_credit)
        retried_step("check canary", lambda: check_canary(run))
        run.summary = summary = optimize_flow(
            workspace, budget - for_credit, publish=False, credited_at=started, deferred=True
        )
        if summary.status in ("stored", "unchanged"):
            summary.note_switch(publish_flow(workspace, strict=False, even_withheld=False))
            outcome = {name: getattr(summary, name) for name in ("status", "message", "version", "serving")}
            retried_step("record outcome", lambda: amend_summary(run, summary.run_id, **outcome))
            summary.report = retried_step("write report", lambda: report_run(run, summary, again=summary.report))
        retried_step("export views", lambda: export_views(run))
        retried_step("update store", lambda: update_store(run))
        run.error = "\n".join(ingested.errors) or None
    if run.error:
        raise AfterwordError(run.error)
    return summary
