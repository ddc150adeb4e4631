"""Estimate a stored version's reward, from 0 to 1, from the requests that other versions served.

An action is a prompt's whole set of contexts. The estimate covers the requests for which the set that this version
chooses had a chance of being served, which exploration widens.
"""

import json
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.feature_extraction import FeatureHasher
from sklearn.linear_model import Ridge

from afterword.core.contexts import Scope
from afterword.core.hashing import digest
from afterword.core.messages import logged_request
from afterword.core.summary import plural
from afterword.retrieval.artifact import Artifact
from afterword.retrieval.encoder import Vectors
from afterword.retrieval.query import Query, embed_conversations
from afterword.serving.experiments import choice_key
from afterword.sql import sql_step
from afterword.tasks.credit.stage import assign_credit
from afterword.tasks.grading.intervals import Interval, mean_interval
from afterword.tasks.ingest.stage import drain_inbox
from afterword.tasks.release.versions import stored_version
from afterword.tasks.run import Run
from afterword.tasks.warehouse.conversations import histories
from afterword.tasks.warehouse.statements import records

_MOST_INTERACTIONS = 20_000
_FEWEST_MATCHES = 10

Values = NDArray[np.float64]
Clusters = Sequence[Hashable] | None

_FOLDS = 3
_RIDGE = 10.0
_Z = 1.96


@dataclass(frozen=True)
class Estimate:
    version: str
    interactions: int
    covered: int
    matched: int
    """Of the covered ones, how many were in fact served what this version chooses."""
    logged: Interval | None = None
    self_normalised: Interval | None = None
    doubly_robust: Interval | None = None

    def lines(self) -> Iterator[str]:
        yield (
            f"Of {plural(self.interactions, 'rewarded interaction')} that {self.version} has not learned from, "
            f"{self.covered:,} could have got its prompt, and {self.matched:,} did."
        )
        if self.logged is None:
            yield "That is too few for an estimate. Raise `serving.explore`, or try the version with --share."
            return
        yield f"Mean reward on those {self.covered:,}, with 95% intervals:"
        yield f"  as served:                {self.logged}"
        yield f"  {self.version}, self-normalised:   {self.self_normalised}"
        yield f"  {self.version}, doubly robust:     {self.doubly_robust}"


def estimate_version(run: Run, version: str) -> Estimate:
    """Drains the inbox and assigns credit first, since the estimate depends on both."""
    version = stored_version(run.workspace, version)
    drain_inbox(run)
    assign_credit(run)
    artifact = Artifact.load(run.workspace.artifacts / version)
    with run.warehouse() as db:
        wanted = {"since": artifact.manifest.learned_until, "limit": _MOST_INTERACTIONS}
        rows = records(db, sql_step("experiments_logged"), wanted)
        for row, history in zip(rows, histories(db, rows), strict=True):
            row["messages"] = history.recent()
    if not rows:
        return Estimate(version, 0, 0, 0)
    vectors, chosen = _choices(artifact, rows)
    chances = np.array([_odds(row).get(choice_key(ids), 0.0) for row, ids in zip(rows, chosen, strict=True)])
    covered = np.flatnonzero(chances).tolist()
    matched = np.array([set(rows[row]["served"]) == set(chosen[row]) for row in covered])
    counts = version, len(rows), len(covered), int(matched.sum())
    if matched.sum() < _FEWEST_MATCHES:
        return Estimate(*counts)
    weights = Weights.of_choices(matched, chances[covered])
    rewards = np.array([row["reward"] for row in rows])
    users = [(row["tenant"], row["user_id"] or row["session_id"] or row["id"]) for row in rows]
    features = _features(vectors, [row["served"] for row in rows]), _features(vectors, chosen)
    for_logged, for_policy = predicted_rewards(*features, rewards, users)
    rewards, users = rewards[covered], [users[row] for row in covered]
    return Estimate(
        *counts,
        mean_interval(rewards, users),
        self_normalised(weights, rewards, users),
        doubly_robust(weights, rewards, for_logged[covered], for_policy[covered], users),
    )


@dataclass(frozen=True)
class Weights:
    """For each row, the probability that the new policy takes the logged action, over that of the old one."""

    values: Values
    heavy_share: float
    """How much of the estimate one heavy row carries."""

    @classmethod
    def of_choices(cls, matched: NDArray[np.bool_], chances: Values) -> Self:
        """For a policy that has one choice in each row, which the old policy made with `chances`.

        The heavy rows are then known even where none of them was drawn.
        """
        excess = 1 / chances - 1 + 1e-9
        weight, rows = (excess / chances).sum() / excess.sum(), excess.sum() ** 2 / (excess @ excess)
        return cls(matched / chances, float(min(weight, rows) / len(chances)))


def self_normalised(weights: Weights, rewards: Values, clusters: Clusters = None) -> Interval:
    return doubly_robust(weights, rewards, np.zeros(len(rewards)), np.zeros(len(rewards)), clusters)


def doubly_robust(
    weights: Weights, rewards: Values, for_logged: Values, for_policy: Values, clusters: Clusters = None
) -> Interval:
    """Correct a model's predictions `for_policy` by its weighted errors `for_logged` actions."""
    if not weights.values.any():
        return Interval(float("nan"), 0.0, 1.0)
    errors, scaled = rewards - for_logged, weights.values / weights.values.mean()
    correction = (scaled * errors).mean()
    sample = mean_interval(for_policy + correction + scaled * (errors - correction), clusters)
    # A few heavy rows often all have the same reward, and then the sample shows too little spread. As in Wilson's
    # interval, each end allows for a few more such rows, with the reward that pulls towards it.
    mean, unseen = float(np.clip(sample.mean, 0, 1)), _Z**2 * weights.heavy_share
    low, high = (float(np.hypot(sample.high - sample.mean, room * unseen / (1 + unseen))) for room in (mean, 1 - mean))
    return Interval(mean, max(mean - low, 0.0), min(mean + high, 1.0))


def predicted_rewards(logged: Any, policy: Any, rewards: Values, clusters: Clusters = None) -> tuple[Values, Values]:
    """Predict from the features of the logged actions and of the policy's, never with a row's own cluster."""
    folds = np.array([int(digest(name, length=4), 16) % _FOLDS for name in clusters or range(len(rewards))])
    for_logged, for_policy = np.full((2, len(rewards)), 0.5)
    for fold in np.unique(folds):
        if (others := folds != fold).any():
            model = Ridge(_RIDGE).fit(logged[others], rewards[others])
            for_logged[~others], for_policy[~others] = model.predict(logged[~others]), model.predict(policy[~others])
    return for_logged.clip(0, 1), for_policy.clip(0, 1)


def _choices(artifact: Artifact, rows: Sequence[dict[str, Any]]) -> tuple[Vectors, list[list[str]]]:
    """Each request's vector, and the ids of the contexts that the version gives it."""
    chats = [logged_request(row["query"], row["messages"]) for row in rows]
    vectors = embed_conversations(artifact.embed_queries, chats)
    askers = (Scope.from_dict({name: row[name] for name in Scope.__dataclass_fields__}) for row in rows)
    queries = map(Query, (row["query"] for row in rows), vectors, askers, chats)
    return vectors, [[context.id for context in artifact.retriever.retrieve(query)] for query in queries]


def _odds(row: dict[str, Any]) -> dict[str, float]:
    logged = None if row["arm"] == "shadow" else json.loads(row["odds"] or "null")
    return dict(logged or [(choice_key(row["served"]), 1.0)])


def _features(vectors: Vectors, context_ids: Sequence[Sequence[str]]) -> Any:
    served = FeatureHasher(1 << 14, input_type="string").transform([*ids, f"{len(ids)} served"] for ids in context_ids)
    return sparse.hstack([sparse.csr_array(vectors), served], format="csr")
