"""The instructions stage: measure the old instructions again, then write new ones for the costliest failures."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from afterword.core.progress import log
from afterword.tasks.learn.candidate import Candidate
from afterword.tasks.learn.fitting import with_instructions
from afterword.tasks.learn.inputs import Inputs
from afterword.tasks.learn.instructions.clusters import Cluster, find_clusters
from afterword.tasks.learn.instructions.sampling import Sampler, SamplingResult, wording_hash
from afterword.tasks.learn.instructions.trials import BudgetSpent, InstructionTester
from afterword.tasks.learn.instructions.upkeep import admit, cap, recheck
from afterword.tasks.learn.replay import Replayer
from afterword.tasks.run import Run
from afterword.tasks.warehouse.catalogue import ContextRecord

_MOST_NEW_STEPS = 2000


@dataclass(frozen=True)
class ClusterResult:
    id: str
    tenant: str | None
    task: str | None
    interactions: Sequence[str]
    cost: float
    outcome: str
    instruction_id: str | None = None
    instruction: str | None = None


@dataclass(frozen=True)
class Clusters:
    tried: Sequence[ClusterResult] = ()
    waiting: int = 0


def write_instructions(
    run: Run, inputs: Inputs, candidate: Candidate, replayer: Replayer
) -> tuple[Candidate, Clusters]:
    settings, budget, data = run.settings.instructions, run.models.budget, candidate.data
    with budget.limited_to(budget.left // 3):
        pool = _rechecked(inputs, candidate, replayer)
    clusters = find_clusters(data, run.embedder, inputs.clustered) if settings.clusters else []
    shut_out = (old.context.text for old in pool if old.status == "rejected" or old.held)
    refused = frozenset({*map(wording_hash, shut_out), *inputs.refused})
    results = []
    with suppress(BudgetSpent):
        for cluster in clusters[: settings.clusters]:
            log.info("Writing instructions for %d similar failures", len(cluster.rows))
            sampler = Sampler(with_instructions(run, inputs, candidate, pool), replayer, settings.candidates, refused)
            outcome = sampler.attempt(cluster)
            pool = [*pool, *(record for record in outcome.records if record is not outcome.accepted)]
            if accepted := outcome.accepted:
                accepted = replace(accepted, details={**accepted.details, "setup": inputs.setup})
                pool = admit(accepted, pool, data, run.embedder)
            results.append(_result(cluster, candidate, outcome))
    latest = {record.context.id: record for record in pool}
    tried = [result for result in results if _had_a_trial(result, replayer)]
    candidate = with_instructions(run, inputs, candidate, cap(list(latest.values()), settings.max_pool))
    return candidate, Clusters(tried, len(clusters) - len(results))


def _rechecked(inputs: Inputs, candidate: Candidate, replayer: Replayer) -> list[ContextRecord]:
    data, belief, pool = candidate.data, candidate.data.belief(candidate.quality), list(candidate.instructions)
    fresh = [row for row, step in enumerate(data.steps) if step.session not in inputs.learned and belief[row] > 0.2]
    served = defaultdict(list)
    for row in fresh[-_MOST_NEW_STEPS:] if "instruction" in candidate.retriever.indexes else ():
        if data.steps[row].replayable and replayer.grader.can_verify(data.steps[row]):
            for context in candidate.retriever.candidates(data.query(row), "instruction"):
                served[context.id].append(row)
    with suppress(BudgetSpent):
        for place, record in enumerate(pool):
            if record.status == "active" and "helps" in record.details:
                pool[place] = recheck(
                    record, InstructionTester(candidate, replayer), served[record.context.id], inputs.setup
                )
    return pool


def _result(cluster: Cluster, candidate: Candidate, outcome: SamplingResult) -> ClusterResult:
    ids, scope = [candidate.data.steps[row].id for row in cluster.rows], cluster.scope
    winner = (outcome.accepted.context.id, outcome.accepted.context.text) if outcome.accepted else (None, None)
    return ClusterResult(cluster.id, scope.tenant, scope.task, ids, cluster.cost, outcome.message, *winner)


def _had_a_trial(result: ClusterResult, replayer: Replayer) -> bool:
    """Not if the endpoint rejected its requests."""
    keys = {(result.tenant or "", name) for name in result.interactions}
    return keys.isdisjoint(replayer.rejected) or not keys.isdisjoint(replayer.answered)
