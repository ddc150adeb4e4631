"""One learning run: drain the inbox, credit, learn, gate, publish."""

import time
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Protocol, TypeVar

from afterword.progress import log
from afterword.serving.experiments import Canary
from afterword.tasks.credit.stage import assign_credit
from afterword.tasks.documents.recheck import count_superseded
from afterword.tasks.embedding.embedder import Embedder
from afterword.tasks.ingest.stage import drain_inbox
from afterword.tasks.learning.summary import OptimizeSummary
from afterword.tasks.learning.work import Work
from afterword.tasks.llm.client import open_models
from afterword.tasks.pruning import prune
from afterword.tasks.publish.history import leave_damaged, publish_waiting
from afterword.tasks.publish.rejections import renew_withdrawals
from afterword.tasks.publish.rewriting import clean_outdated
from afterword.tasks.publish.store import try_to_update_store, update_store
from afterword.tasks.publish.versions import pointed_to
from afterword.tasks.report.stage import report_run
from afterword.tasks.sharing.overlay import screen_overlay
from afterword.tasks.utility.replay import open_replayer
from afterword.tasks.warehouse.locks import locked
from afterword.tasks.warehouse.runs import Run

Result = TypeVar("Result")


class Stepper(Protocol):
    """Runs one named step. A flow passes one that makes it a Prefect task."""

    def __call__(self, name: str, work: Callable[[], Result], /) -> Result: ...


def directly(name: str, work: Callable[[], Result], /) -> Result:
    return work()


def optimize(
    run: Run,
    *,
    budget: int | None = None,
    publish: bool = True,
    force: bool = False,
    credited_at: datetime | None = None,
    deferred: bool = False,
    step: Stepper = directly,
) -> OptimizeSummary:
    """`credited_at` says that the inbox was drained from that time on and credit assigned, so neither is repeated.

    Without `publish`, the new version waits for a person, unless its publishing is only `deferred` to a later step.
    """
    started, learned_until = time.monotonic(), credited_at or datetime.now(UTC)
    summary = OptimizeSummary(run.settings.optimize.budget if budget is None else budget, run.id)
    llms, embedder = open_models(run, summary.budget), Embedder(run.workspace, run.settings.encoder, run.workers)
    with locked(run.workspace, "optimize", holder=f"run {run.id}"), open_replayer(run, llms, embedder) as replayer:
        renew_withdrawals(run)
        screen_overlay(run)
        if cleaned := step("clean versions", lambda: clean_outdated(run)):
            summary.cleaned = cleaned
            try_to_update_store(run)
        if credited_at is None:
            summary.inbox = step("drain inbox", lambda: drain_inbox(run))
            with llms.budget.limited_to(summary.budget // 4):
                summary.credit = step("assign credit", lambda: assign_credit(run, llms.judge))
        # A candidate holds what the canary added, and publishing it would give that to everybody, untried.
        canary = None if force else Canary.read(run.workspace, pointed_to(run.workspace))
        if canary:
            log.info("%s is on trial as a canary, so a new version is only stored.", canary.version)
        withhold = bool(canary) or not (publish or deferred)
        work = step("read inputs", lambda: Work.begin(run, replayer, embedder, summary, withhold=withhold))
        if work.is_worthwhile(force=force):
            training = step("hold out", work.hold_out)
            with llms.budget.limited_to(llms.budget.left - training.allowance.gate):
                step("curate examples", training.curate_examples)
                step("write instructions", training.write_instructions)
                step("choose wording", training.choose_wording)
                step("measure utility", training.measure_utility)
                step("tune retriever", training.tune_retriever)
            gate, model = step("gate", lambda: work.gate(training))
            step("store", lambda: work.store(training, gate, model, learned_until, force=force))
        if publish and not withhold and summary.status in ("stored", "unchanged"):
            summary.note_switch(step("publish", lambda: publish_waiting(run, even_withheld=False)))
        # Learning again would bring back what was rolled back or refused.
        if not (work.serving or summary.version) and (said := step("check serving", lambda: leave_damaged(run))):
            summary.message += f" {said}"
    summary.serving, summary.usage, summary.daily_cap_reached = (
        pointed_to(run.workspace),
        llms.usage(),
        llms.cap.reached,
    )
    summary.calls, summary.seconds = sum(usage.calls for usage in summary.usage.values()), time.monotonic() - started
    summary.superseded = count_superseded(run)
    summary.report = step("write report", lambda: report_run(run, summary))
    summary.pruned = step("prune", lambda: prune(run))
    if publish or (summary.cleaned and not deferred):
        run.summary = summary  # It is recorded even if the store is down.
        step("update store", lambda: update_store(run))
    return summary
