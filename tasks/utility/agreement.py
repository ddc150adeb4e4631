"""Estimate each example's utility from the cases around it, with no LLM.

An example is worth what its answer is worth to its neighbours: it gains where it agrees with their good responses,
and loses where it differs from those or repeats their bad ones.
"""

from dataclasses import dataclass

import numpy as np

from afterword.encoder import Vectors
from afterword.tasks.cases.answers import NONE
from afterword.tasks.cases.corpus import Corpus
from afterword.tasks.cases.neighbours import Neighbours

# By `Case.authority`: the weight of a case's vote, and of its own verdict as a prior.
_VOTE = np.array([0.5, 1.0, 4.0], dtype=np.float32)
_PRIOR = np.array([0.15, 0.3, 30.0], dtype=np.float32)
_WIDTH = 0.5
_ROUNDS = 3


@dataclass(frozen=True)
class Votes:
    """Row: an example. Column: one of its neighbours."""

    neighbours: Neighbours
    weight: Vectors
    helps: Vectors
    """How well the example's answer suits the neighbour's good response, from 0 to 1."""
    misleads: Vectors
    """How far it repeats the neighbour's bad response."""


def gather_votes(corpus: Corpus, neighbours: Neighbours) -> Votes:
    rows = neighbours.rows
    helps = corpus.answers.agreement(corpus.good, corpus.good[rows])
    misleads = np.clip(corpus.answers.agreement(corpus.good, corpus.bad[rows]) - helps, 0, 1)
    # Distances are taken relative to the usual gap between neighbours, which depends on the encoder and the log.
    distance = 1 - neighbours.similarity
    gaps = distance[:, 4][(distance[:, 4] > 1e-3) & (distance[:, 4] < 1.5)]
    scale = _WIDTH * np.clip(np.median(gaps) if len(gaps) else 1, 0.02, 0.3)
    weight = np.exp(-np.maximum(distance - np.minimum(distance[:, :1], 3 * scale), 0) / scale)
    weight *= (corpus.weights * _VOTE[corpus.authority])[rows] * _first_votes(corpus, neighbours)
    return Votes(neighbours, weight.astype(np.float32), helps, misleads)


def estimate_quality(corpus: Corpus, votes: Votes, *, hindsight: float = 1.0) -> Vectors:
    """Return the chance that each case's good response is the answer to give near it.

    Votes against a case from older ones count `hindsight` times: under 1 where right answers change over time.
    """
    rows = votes.neighbours.rows
    older = np.where(rows < np.arange(len(corpus))[:, None], hindsight, 1)
    differs = (corpus.good[rows] != NONE) * (1 - votes.helps)
    prior = _PRIOR[corpus.authority]
    quality = np.ones(len(corpus), dtype=np.float32)
    for _ in range(_ROUNDS):
        # A neighbour that is itself doubted has less say.
        say = votes.weight * np.where(corpus.good == NONE, 1, np.sqrt(quality))[rows]
        support = (say * votes.helps).sum(axis=1)
        doubt = (say * older * (differs + 2 * votes.misleads)).sum(axis=1)
        quality = (support + prior * (0.5 + corpus.weights / 2)) / (support + doubt + prior)
    return quality.astype(np.float32)


def _first_votes(corpus: Corpus, neighbours: Neighbours) -> Vectors:
    """Mark each voter's nearest case with 1, leaving out the example's own voter."""
    voters = np.column_stack([corpus.voters, corpus.voters[neighbours.rows]])
    order = np.argsort(voters, axis=1, kind="stable")
    first = np.empty(voters.shape, dtype=np.float32)
    np.put_along_axis(first, order, np.diff(np.take_along_axis(voters, order, axis=1), prepend=-1) != 0, axis=1)
    return first[:, 1:]
