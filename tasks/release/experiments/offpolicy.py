"""Estimate a stored version's reward from the requests that other versions served.

An action is a prompt's whole set of contexts. The estimate covers the requests for which the set that this version
chooses had a chance of being served, which exploration widens.
"""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.feature_extraction import FeatureHasher

from afterword.core.contexts import Scope
from afterword.core.messages import logged_request
from afterword.core.summary import plural
from afterword.retrieval.artifact import Artifact
from afterword.retrieval.encoder import Vectors
from afterword.retrieval.query import Query, embed_conversations
from afterword.serving.experiments import choice_key
from afterword.sql import sql_step
from afterword.tasks.grading.intervals import Interval, mean_interval
from afterword.tasks.release.experiments.estimators import Weights, doubly_robust, predicted_rewards, self_normalised
from afterword.tasks.run import Run
from afterword.tasks.warehouse.connection import records
from afterword.tasks.warehouse.conversations import histories

_MOST_INTERACTIONS = 20_000
_FEWEST_MATCHES = 10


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
