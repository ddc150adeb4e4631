"""Learn from the warehouse, gate the result and publish it."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime

from afterword.flows import tasks
from afterword.flows.runs import announce_verdict, flow, open_run
from afterword.tasks.learn.allowance import Allowance, for_credit
from afterword.tasks.learn.inputs import Inputs
from afterword.tasks.learn.replay import Replayer, open_replayer
from afterword.tasks.ops.review.storing import store_waiting
from afterword.tasks.release.gate.failures import Failures
from afterword.tasks.release.holds import renew_withdrawals
from afterword.tasks.release.outcome import canary_on_trial, without_learning
from afterword.tasks.release.storing import Learned
from afterword.tasks.release.summarising import summarise
from afterword.tasks.release.summary import OptimizeSummary
from afterword.tasks.run import Run
from afterword.tasks.warehouse.locks import locked


@flow("optimize", hours=20)
def optimize_flow(
    workspace: str | None = None,
    budget: int | None = None,
    publish: bool = True,
    force: bool = False,
    credited_at: datetime | None = None,
    deferred: bool = False,
) -> OptimizeSummary:
    with open_run(workspace, "optimize", budget) as run:
        return optimize(run, publish=publish, force=force, credited_at=credited_at, deferred=deferred)


def learn(run: Run, inputs: Inputs, replayer: Replayer) -> Learned:
    budget, lost = run.models.budget, len(Failures.among(inputs.versions).lost)
    allowance = Allowance.of(budget.left, inputs, run.settings, replayer.calls_per_trial, lost)
    split = tasks.split_holdout(run, inputs, allowance)
    with budget.keeping_back(allowance.gate + allowance.decoding):
        candidate = tasks.curate_examples(run, split)
        with budget.limited_to(allowance.instructions):
            repairs = tasks.repair_failures(run, inputs, candidate, replayer)
            candidate, clusters = tasks.write_instructions(run, inputs, candidate, replayer)
        candidate = tasks.choose_wording(run, split, candidate, replayer)
        utilities = tasks.measure_utility(run, split, candidate, replayer)
    candidate = tasks.tune_retriever(run, split, candidate, utilities)
    final = tasks.refit(run, split, candidate, repairs)
    with budget.keeping_back(allowance.decoding):
        decision = tasks.gate(run, split, candidate, final, replayer)
    final = tasks.guide_decoding(run, inputs, final, replayer)
    return tasks.collect_findings(final, repairs, clusters, utilities, decision)


def optimize(
    run: Run, *, publish: bool = True, force: bool = False, credited_at: datetime | None = None, deferred: bool = False
) -> OptimizeSummary:
    """`credited_at` says that the inbox was drained from that time on and credit assigned, so neither is repeated.

    Without `publish`, the new version waits for a person, unless its publishing is only `deferred` to a later flow.
    """
    started, budget = datetime.now(UTC), run.models.budget
    inbox = credit = stored = None
    with locked(run.workspace, "optimize", holder=f"run {run.id}"), open_replayer(run) as replayer, _rare_collections():
        store_waiting(run)
        renew_withdrawals(run)
        cleaned = tasks.apply_sharing_rules(run)
        if credited_at is None:
            inbox = tasks.drain_inbox(run)
            with budget.limited_to(for_credit(budget.total)):
                credit = tasks.assign_credit(run, run.models.judge)
        withhold = (not force and canary_on_trial(run)) or not (publish or deferred)
        # Documents come first, because a changed one can supersede examples and instructions.
        inputs = tasks.read_inputs(run, tasks.index_documents(run))
        if not (outcome := without_learning(run, inputs, force=force, withhold=withhold)):
            learned = learn(run, inputs, replayer)
            stored = tasks.store(run, inputs, learned, credited_at or started, force=force, withhold=withhold)
            announce_verdict(run, stored)
            outcome = stored.outcome
        if publish and not withhold and outcome.allows_publishing:
            outcome = outcome.after(tasks.publish_waiting(run, even_withheld=False))
        # Learning again would bring back what was rolled back or refused.
        if not (inputs.serving or outcome.version) and (said := tasks.leave_damaged(run)):
            outcome = replace(outcome, message=f"{outcome.message} {said}")
    summary = summarise(run, inputs, stored, outcome, started, cleaned=cleaned, inbox=inbox, credit=credit)
    # Recorded before the store is updated, which may be down.
    summary = run.record(replace(summary, report=tasks.report_run(run, summary), pruned=tasks.prune(run)))
    if publish or (cleaned and not deferred):
        tasks.update_store(run)
    return summary


@contextmanager
def _rare_collections() -> Iterator[None]:
    """A run builds millions of objects that it keeps, and Python would search them for cycles again and again."""
    usual = gc.get_threshold()
    gc.set_threshold(50_000)
    try:
        yield
    finally:
        gc.set_threshold(*usual)
