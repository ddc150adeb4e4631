"""The instructions stage: measure the old instructions again, then write new ones for the costliest failures."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from afterword.progress import log
from afterword.tasks.catalogue import Listing
from afterword.tasks.instructions.clusters import Cluster, find_clusters
from afterword.tasks.instructions.sampling import Sampler, wording_hash
from afterword.tasks.instructions.trials import Bench, BudgetSpent
from afterword.tasks.instructions.upkeep import admit, cap, recheck
from afterword.tasks.learning.inputs import Inputs
from afterword.tasks.learning.learner import Learner
from afterword.tasks.model import Model
from afterword.tasks.utility.replay import Replayer

_MOST_NEW_CASES = 2000


@dataclass(frozen=True)
class Tried:
    """What came of one cluster."""

    id: str
    tenant: str | None
    task: str | None
    interactions: Sequence[str]
    cost: float
    outcome: str
    instruction_id: str | None = None
    instruction: str | None = None


def improve_instructions(learner: Learner, model: Model, replayer: Replayer, inputs: Inputs) -> tuple[list[Tried], int]:
    """Update `learner.instructions`. Returns the clusters that were tried, and how many more are waiting."""
    settings, corpus, budget = learner.settings, model.evidence.corpus, replayer.llms.budget
    with budget.limited_to(budget.left // 3), suppress(BudgetSpent):
        _recheck_all(learner, model, replayer, inputs)
    clusters = (
        find_clusters(model.evidence, learner.embedder, inputs.clustered) if settings.instructions.clusters else []
    )
    shut_out = (old.context.text for old in learner.instructions if old.status == "rejected" or old.held)
    refused = frozenset({*map(wording_hash, shut_out), *inputs.refused})
    tried = []
    with suppress(BudgetSpent):
        for cluster in clusters[: settings.instructions.clusters]:
            log.info("Writing instructions for %d similar failures", len(cluster.rows))
            model = learner.with_instructions(model, learner.instructions)
            outcome = Sampler(model, replayer, settings.instructions.candidates, refused).attempt(cluster)
            learner.instructions = [*learner.instructions, *(x for x in outcome.listings if x is not outcome.accepted)]
            if accepted := outcome.accepted:
                accepted = replace(accepted, details={**accepted.details, "setup": inputs.setup})
                learner.instructions = admit(accepted, learner.instructions, corpus, learner.embedder)
            tried.append(_tried(cluster, model, outcome.message, accepted))
    latest = {listing.context.id: listing for listing in learner.instructions}
    learner.instructions = cap(list(latest.values()), settings.instructions.max_pool)
    return tried, len(clusters) - len(tried)


def _recheck_all(learner: Learner, model: Model, replayer: Replayer, inputs: Inputs) -> None:
    corpus, belief = model.evidence.corpus, model.evidence.belief(model.quality)
    fresh = [row for row, case in enumerate(corpus.cases) if case.session not in inputs.learned and belief[row] > 0.2]
    served = defaultdict(list)
    for row in fresh[-_MOST_NEW_CASES:] if "instruction" in model.retriever.indexes else ():
        if corpus.cases[row].replayable and replayer.judge.can_verify(corpus.cases[row]):
            for context in model.retriever.candidates(corpus.query(row), "instruction"):
                served[context.id].append(row)
    learner.instructions = pool = list(learner.instructions)
    for place, listing in enumerate(pool):
        if listing.status == "active" and "helps" in listing.details:
            pool[place] = recheck(listing, Bench(model, replayer), served[listing.context.id], inputs.setup)


def _tried(cluster: Cluster, model: Model, outcome: str, accepted: Listing | None) -> Tried:
    ids = [model.evidence.corpus.cases[row].id for row in cluster.rows]
    winner = (accepted.context.id, accepted.context.text) if accepted else (None, None)
    return Tried(cluster.id, cluster.scope.tenant, cluster.scope.task, ids, cluster.cost, outcome, *winner)
