"""The whole batch side, in order."""

from dataclasses import asdict, replace
from datetime import UTC, datetime
from typing import Any

from afterword.core.errors import AfterwordError
from afterword.flows import tasks
from afterword.flows.credit import credit_flow
from afterword.flows.ingest import ingest_flow
from afterword.flows.optimize import optimize_flow
from afterword.flows.publish import publish_flow
from afterword.flows.runs import flow, open_run
from afterword.tasks.learn.allowance import for_credit
from afterword.tasks.release.outcome import Outcome
from afterword.tasks.release.summary import OptimizeSummary
from afterword.tasks.run import amend_summary


@flow("nightly", hours=23)
def nightly_flow(workspace: str | None = None, budget: int | None = None) -> OptimizeSummary:
    """A source that fails does not stop learning from the others; the flow fails at its end."""
    with open_run(workspace, "nightly", budget) as run:
        started, budget = datetime.now(UTC), run.models.budget.total
        ingested = ingest_flow(workspace, strict=False)
        judged = for_credit(budget) if run.settings.rewards.judge else 0
        credit_flow(workspace, judged)
        tasks.check_canary(run)
        summary = run.record(
            optimize_flow(workspace, budget - judged, publish=False, credited_at=started, deferred=True)
        )
        if (outcome := Outcome(summary.status, summary.message, summary.version)).allows_publishing:
            switch = publish_flow(workspace, strict=False, even_withheld=False)
            ending: dict[str, Any] = asdict(outcome.after(switch)) | {"serving": switch.serving}
            amend_summary(run, summary.run_id, **ending)
            summary = run.record(replace(summary, **ending))
            summary = run.record(replace(summary, report=tasks.report_run(run, summary, again=summary.report)))
        tasks.export_views(run.workspace, run.settings.ingest.export, holder=run.holder)
        tasks.update_store(run)
        run.record(summary, error=ingested.error)
    if ingested.error:
        raise AfterwordError(ingested.error)
    return summary
