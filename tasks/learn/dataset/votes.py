"""Estimate each example's quality from the steps around it, with no LLM.

An example is worth what its answer is worth to its neighbours: it gains where it agrees with their good responses,
and loses where it differs from those or repeats their bad ones.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from afterword.retrieval.arrays import Mask
from afterword.retrieval.encoder import Vectors
from afterword.retrieval.neighbours import Neighbours
from afterword.tasks.learn.closed_set.disputes import Dispute, find_disputes
from afterword.tasks.learn.dataset.answers import NONE
from afterword.tasks.learn.dataset.embedded import EmbeddedSteps
from afterword.tasks.learn.dataset.trust import AGREES, Trust, backed

# By `Step.authority`: the weight of a step's vote, and of its own verdict as a prior.
VOTE = np.array([0.5, 1.0, 4.0], dtype=np.float32)
_PRIOR = np.array([0.15, 0.3, 0.3], dtype=np.float32)
_PRIOR_QUALITY = 0.8
_WIDTH = 0.35
_ROUNDS = 3
_CORROBORATED = 0.3
PARAPHRASE = 0.85
_LEAST_QUALITY = 0.002


@dataclass(frozen=True)
class NeighbourVotes:
    """Row: an example. Column: one of its neighbours."""

    neighbours: Neighbours
    weight: Vectors
    helps: Vectors
    """How well the example's answer suits the neighbour's good response, from 0 to 1."""
    misleads: Vectors
    """How far it repeats the neighbour's bad response."""
    backed: Mask
    """By step: whether its good response is trusted, or other users' outcomes support it."""
    overruled: Mask
    """By step: whether trusted corrections of similar queries have shown its good response to be wrong."""
    disputes: Sequence[Dispute]


@dataclass(frozen=True)
class Tally:
    """Further support and doubt for each step, in votes."""

    support: Vectors | float = 0.0
    doubt: Vectors | float = 0.0


def gather_votes(data: EmbeddedSteps, trust: Trust) -> NeighbourVotes:
    neighbours = trust.neighbours
    rows = neighbours.rows
    helps = data.answers.agreement(data.good, data.good[rows])
    misleads = np.clip(data.answers.agreement(data.good, data.bad[rows]) - helps, 0, 1)
    first = neighbours.first_of_each(data.voters)
    # Distances are taken relative to the usual gap between neighbours, which depends on the encoder and the log.
    distance = 1 - neighbours.similarity
    gaps = distance[:, 4][(distance[:, 4] > 1e-3) & (distance[:, 4] < 1.5) & trust.counted]
    scale = _WIDTH * np.clip(np.median(gaps) if len(gaps) else 1, 0.02, 0.3)
    weight = np.exp(-np.maximum(distance - np.minimum(distance[:, :1], 3 * scale), 0) / scale)
    overruled = np.array([step.ruling == "overruled" for step in data.steps], dtype=bool)
    # A dataset that carries rulings has been through this, and its mended answers must not start new disputes.
    disputes = [] if any(step.ruling for step in data.steps) else list(find_disputes(data, neighbours))
    for dispute in disputes:
        overruled[dispute.suspects] |= dispute.settled
    weight *= (data.weights * VOTE[data.authority] * trust.voice * trust.counted * ~overruled)[rows] * first
    supported = backed(data, trust, first & (helps >= AGREES))
    return NeighbourVotes(neighbours, weight.astype(np.float32), helps, misleads, supported, overruled, disputes)


def estimate_quality(
    data: EmbeddedSteps,
    votes: NeighbourVotes,
    *,
    recency_decay: float = 1.0,
    extra: Tally | None = None,
    shaped: Mask | bool = False,
) -> Vectors:
    """Return the chance that each step's good response is the answer to give near it.

    The oldest step's vote counts `recency_decay` times as much as the newest's: under 1 where right answers change.
    A `shaped` answer is judged by its shape, and loses nothing here by differing from its neighbours'.
    """
    rows, extra = votes.neighbours.rows, extra or Tally()
    freshness = recency_decay ** np.linspace(1, 0, len(data))
    weight = votes.weight * freshness[rows]
    # Where each query has an answer of its own, differing from a neighbour means nothing.
    corroborated = np.minimum((votes.weight * votes.helps).sum(axis=1) / _CORROBORATED, 1) * votes.backed
    differs = (data.good[rows] != NONE) * (1 - votes.helps) * (corroborated * np.logical_not(shaped))[rows]
    against = differs + 2 * votes.misleads
    # Against a trusted correction counts only a later one, of nearly the same query, that names its answer as wrong.
    vetted = data.authority == 2
    later = vetted[rows] & (rows > np.arange(len(data))[:, None]) & (votes.neighbours.similarity >= PARAPHRASE)
    against[vetted] = (later * votes.misleads)[vetted]
    prior = _PRIOR[data.authority] * freshness
    believed = np.where(vetted, 1, _PRIOR_QUALITY * (0.5 + data.weights / 2))
    quality = np.ones(len(data), dtype=np.float32)
    for _ in range(_ROUNDS):
        # A neighbour that is itself doubted has less say.
        say = weight * np.where(data.good == NONE, 1, np.sqrt(quality))[rows]
        support = (say * votes.helps).sum(axis=1) + extra.support
        doubt = (say * against).sum(axis=1) + np.where(vetted, 0, extra.doubt)
        quality = (support + prior * believed) / (support + doubt + prior)
    return np.maximum(quality * ~votes.overruled, _LEAST_QUALITY).astype(np.float32)
