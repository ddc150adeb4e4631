"""Share an episode's score among its steps, by contrast with the episodes that acted otherwise from like states."""

import json
from collections.abc import Sequence, Set
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from afterword.core.contexts import Scope
from afterword.core.steps import Action, Key, Step
from afterword.core.tool_calls import calls_of
from afterword.core.values import mapping
from afterword.retrieval.neighbours import Neighbours, find_neighbours
from afterword.retrieval.state import embed_states
from afterword.sql import sql_step
from afterword.tasks.credit.kpi.linking import Kpi
from afterword.tasks.grading.grader import numbered
from afterword.tasks.grading.match import MatchGrader
from afterword.tasks.grading.moves import moves
from afterword.tasks.models.embedder import Embedder
from afterword.tasks.warehouse.conversations import SLICED, histories
from afterword.tasks.warehouse.statements import Connection, records

_LIKE_STATE, _WIDTH = 0.5, 0.1
_SAME_MOVE = 0.5
_PATH = 4
# A failed episode's step is to blame if other actions do this much better, and few successes share it.
_CLEAR_LEAD, _FEW = 0.1, 0.2
_KPI_SCORES = {"tenant": pl.String, "session_id": pl.String, "score": pl.Float64}
_CREDITS: dict[str, Any] = {
    **dict.fromkeys(("tenant", "interaction_id", "better_id"), pl.String),
    **dict.fromkeys(("episode_score", "reward", "success_with", "success_without"), pl.Float64),
    **dict.fromkeys(("failed_path", "successful_path"), pl.List(pl.String)),
    "trusted": pl.Boolean,
    "episodes": pl.Int32,
}


@dataclass(frozen=True)
class EpisodeStep:
    step: Step
    action: Action
    episode: int
    score: float


def read_episodes(db: Connection, kpis: Sequence[Kpi]) -> list[EpisodeStep]:
    """Those of the slice."""
    db.register("kpi_scores", _kpi_scores(kpis))
    rows, steps = records(db, sql_step("credit_episode_steps")), []
    for row, history in zip(rows, histories(db, rows, SLICED), strict=True):
        metadata, asker = mapping(json.loads(row["metadata"] or "null")), Scope(row["tenant"] or None, task=row["task"])
        step = Step(
            row["id"], row["query"], trusted=row["trusted"], asker=asker, history=history.recent(), metadata=metadata
        )
        steps.append(EpisodeStep(step, Action(row["response"] or "", calls_of(metadata)), row["episode"], row["score"]))
    return steps


def credit_steps(episodes: Sequence[EpisodeStep], failed_calls: Set[Key], embedder: Embedder) -> pl.DataFrame:
    """A step of a failed episode is never good, and one of a successful episode never bad.

    A call that its tool refused counts as a failure, whatever became of its episode.
    """
    if not episodes:
        return pl.DataFrame(schema=_CREDITS)
    steps, scores = [each.step for each in episodes], np.array([each.score for each in episodes])
    results = np.where([step.key in failed_calls for step in steps], 0, scores)
    near, weight = _like_states(episodes, embedder)
    alike = MatchGrader(embedder).similarity(moves(steps, [each.action for each in episodes]))
    same = alike(np.arange(len(steps)), near.rows) > _SAME_MOVE
    # Each mean starts from one episode at the usual success around this state, so that a few cannot decide.
    usual = (results + (weight * results[near.rows]).sum(axis=1)) / (1 + weight.sum(axis=1))
    with_it = (usual + results + (weight * same * results[near.rows]).sum(axis=1)) / (2 + (weight * same).sum(axis=1))
    rivals = weight * ~same
    without = (usual + (rivals * results[near.rows]).sum(axis=1)) / (1 + rivals.sum(axis=1))
    lead, succeeded = with_it - without, weight * (results[near.rows] > 0.5)
    unusual = (succeeded * same).sum(axis=1) < _FEW * succeeded.sum(axis=1)
    blamed = (results < 0.5) & unusual & (lead < -_CLEAR_LEAD)
    praise = (scores - 0.5) * np.clip(0.75 + lead, 0, 1)
    rewards = 0.5 + np.where(scores > 0.5, praise, np.where(blamed, np.maximum(lead, scores - 0.5), 0))
    better = near.rows[np.arange(len(steps)), (succeeded * ~same).argmax(axis=1)]
    paths = _paths(episodes)
    columns = {
        "tenant": [step.key[0] for step in steps],
        "interaction_id": [step.id for step in steps],
        "better_id": [steps[other].id if wrong else None for other, wrong in zip(better, blamed, strict=True)],
        "failed_path": [path if wrong else None for path, wrong in zip(paths, blamed, strict=True)],
        "successful_path": [paths[other] if wrong else None for other, wrong in zip(better, blamed, strict=True)],
        "episode_score": scores,
        # Rounded, so that the order of additions cannot make an unchanged log look new.
        "reward": rewards.round(4),
        "success_with": with_it.round(4),
        "success_without": np.where(rivals.any(axis=1), without.round(4), np.nan),
        "trusted": [step.trusted for step in steps],
        "episodes": (weight > 0).sum(axis=1),
    }
    return pl.DataFrame({name: columns[name] for name in _CREDITS}, schema=_CREDITS, nan_to_null=True)


def _like_states(episodes: Sequence[EpisodeStep], embedder: Embedder) -> tuple[Neighbours, np.ndarray]:
    """Each other episode counts once, at its nearest state. An untrusted one has no say on a trusted one."""
    steps, numbers = [each.step for each in episodes], np.array([each.episode for each in episodes])
    states = embed_states(embedder.queries, [step.messages for step in steps])
    tasks, trusted = numbered((s.asker.tenant, s.asker.task) for s in steps), np.array([s.trusted for s in steps])
    vetted, anyone = (
        find_neighbours(states, tasks, among=trusted, of=trusted),
        find_neighbours(states, tasks, of=~trusted),
    )
    near = Neighbours(
        np.where(trusted[:, None], vetted.rows, anyone.rows),
        np.where(trusted[:, None], vetted.similarity, anyone.similarity),
    )
    counted = near.first_of_each(numbers) & (near.similarity >= _LIKE_STATE)
    nearest = np.where(counted, near.similarity, -1).max(axis=1, keepdims=True)
    return near, counted * np.exp(np.minimum(near.similarity - nearest, 0) / _WIDTH)


def _paths(episodes: Sequence[EpisodeStep]) -> list[list[str]]:
    """For each step, what its episode did next."""
    ahead: dict[int, list[str]] = {}
    paths = []
    for each in reversed(episodes):
        paths.append(ahead.get(each.episode, []))
        ahead[each.episode] = [" and ".join(each.action.tools) or "reply", *paths[-1]][:_PATH]
    return paths[::-1]


def _kpi_scores(kpis: Sequence[Kpi]) -> pl.DataFrame:
    """A session succeeded by a KPI if its value is on the better side of its tenant's mean."""
    frames = [pl.DataFrame(schema=_KPI_SCORES | {"weight": pl.Float64})]
    for kpi in kpis:
        if kpi.grain == "session" and kpi.settings and kpi.settings.weight and kpi.rows is not None:
            own = pl.col("value").mean().over("tenant")
            mean = pl.col("tenant").replace_strict(dict(kpi.means), default=own) if kpi.means else own
            side = (pl.col("value") - mean).sign() * (1 if kpi.settings.direction == "up" else -1)
            used, weight = kpi.rows.filter(status="used"), pl.lit(kpi.settings.weight, pl.Float64)
            frames.append(used.select("tenant", "session_id", score=(1 + side) / 2, weight=weight))
    weighted = (pl.col("score") * pl.col("weight")).sum() / pl.col("weight").sum()
    return pl.concat(frames).group_by("tenant", "session_id").agg(score=weighted)
