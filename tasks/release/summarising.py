"""Gather a learning run's summary from what its stages returned."""

from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

from afterword.tasks.documents.recheck import count_superseded
from afterword.tasks.grading.kinds import kinds_by_task
from afterword.tasks.learn.inputs import Inputs
from afterword.tasks.release.outcome import Outcome
from afterword.tasks.release.storing import Stored
from afterword.tasks.release.summary import Guidance, OptimizeSummary
from afterword.tasks.release.versions import pointed_to
from afterword.tasks.run import Run


def summarise(
    run: Run, inputs: Inputs, stored: Stored | None, outcome: Outcome, started: datetime, **earlier: Any
) -> OptimizeSummary:
    """`earlier` are the fields for what came before the inputs were read."""
    usage = run.models.usage()
    return OptimizeSummary(
        run.models.budget.total,
        run.id,
        serving=pointed_to(run.workspace),
        documents=list(inputs.documents.lines()),
        cases=len(inputs.steps),
        failures=sum(bool(step.bad) for step in inputs.steps),
        new_cases=len(inputs.new_steps),
        superseded=count_superseded(run),
        calls=sum(role.calls for role in usage.values()),
        usage=usage,
        daily_cap_reached=run.models.cap.reached,
        seconds=(datetime.now(UTC) - started).total_seconds(),
        **asdict(outcome),
        **earlier,
        **(_findings(stored) if stored else {}),
    )


def _findings(stored: Stored) -> dict[str, Any]:
    learned, candidate = stored.learned, stored.learned.candidate
    states = candidate.retriever.states
    return {
        "answer_kinds": kinds_by_task(candidate.data.steps, candidate.data.answers.grader),
        "contexts": stored.contexts,
        "changes": stored.changes,
        "pending": stored.pending,
        "private": sum(e.status == "active" and bool(e.draft.restriction) for e in candidate.examples),
        "clusters": learned.clusters.tried,
        "waiting_clusters": learned.clusters.waiting,
        "repaired": sum(map(bool, learned.repairs.values())),
        "mended": sum(step.ruling == "mended" for step in candidate.data.steps),
        "scorer": learned.utilities.scorer,
        "measured": len(learned.utilities.measurements),
        "tuning": candidate.tuning,
        "gate": learned.decision.gate,
        "decoding": states and Guidance(len(states.by_example), states.weight, states.reason),
    }
