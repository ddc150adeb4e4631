"""Compare a query and its response with those in a sample of the log. No turn is compared with itself."""

from dataclasses import dataclass

import numpy as np

from afterword.retrieval.encoder import Vectors, normalise

_REFERENCES = 1024
_QUERY_SHARPNESS = 10
_RESPONSE_SHARPNESS = 4
# A direction of the responses is about their subject if the queries predict this share of it.
_PREDICTABLE = 0.05
# With fewer subjects than this, the query alone tells them apart.
_FEWEST_SUBJECTS = 12
# How alike the queries that get a response are, for one that is not tied to a subject and for one that is.
_GENERIC, _SPECIFIC = 0.2, 0.35


@dataclass(frozen=True)
class NeighbourFeatures:
    """A row per turn."""

    usual_response: Vectors
    topic: Vectors
    """The query as the reference turns that are like it in both query and response put it, which is less noisy."""
    subject: Vectors
    """The part of the response that only names what was asked. Hard questions would otherwise be blamed on it."""
    pairs: Vectors
    """For each reference turn, likeness of query times likeness of response.

    The product is what lets a linear model see that a response suits one question and not another.
    """
    pairing: Vectors
    """How well the two go together, by the way that queries and responses vary together across the sample."""


class Neighbours:
    """Takes centred vectors in their main directions, with the key of each one's turn."""

    def __init__(self, turns: np.ndarray, query: Vectors, response: Vectors) -> None:
        chosen = np.argsort(turns)[: min(_REFERENCES, len(turns) // 2 + 1)]
        self._sampled, self.turns = turns, turns[chosen]
        self._queries, self._responses = normalise(query[chosen]), response[chosen]
        self._spreads = [np.sqrt((p**2).mean(axis=0) + (p**2).sum() / max(p.size, 1) / 2) for p in (query, response)]
        self._together = (query / self._spreads[0]).T @ (response / self._spreads[1]) / len(turns)
        self._subjects = _predictable_directions(
            response, _shares(self._likeness(turns, query, response)[0]) @ self._responses
        )

    def compare(self, turns: np.ndarray, query: Vectors, response: Vectors) -> NeighbourFeatures:
        near, alike = self._likeness(turns, query, response)
        near = _shares(near)
        pairs, subject = near * alike, response @ self._subjects
        if self._subjects.any():
            askers = np.linalg.norm(_shares(np.square(alike) * alike) @ self._queries, axis=1, keepdims=True)
            subject *= np.clip((askers - _GENERIC) / (_SPECIFIC - _GENERIC), 0, 1)
        topic = normalise(pairs @ self._queries)
        return NeighbourFeatures(near @ self._responses, topic, subject, pairs, self._pairing(turns, query, response))

    def _likeness(self, turns: np.ndarray, query: Vectors, response: Vectors) -> tuple[Vectors, Vectors]:
        near = np.exp(_QUERY_SHARPNESS * (normalise(query) @ self._queries.T - 1))
        alike = np.exp(_RESPONSE_SHARPNESS * (normalise(response) @ normalise(self._responses).T - 1))
        _, rows, columns = np.intersect1d(turns, self.turns, return_indices=True)
        near[rows, columns] = alike[rows, columns] = 0
        return near, alike

    def _pairing(self, turns: np.ndarray, query: Vectors, response: Vectors) -> Vectors:
        query, response = query / self._spreads[0], response / self._spreads[1]
        itself = (query**2).sum(axis=1) * (response**2).sum(axis=1) / len(self._sampled)
        return np.asarray(((query @ self._together) * response).sum(axis=1) - itself * np.isin(turns, self._sampled))


def _shares(weights: Vectors) -> Vectors:
    return np.asarray(weights / np.maximum(weights.sum(axis=1, keepdims=True), 1e-30))


def _predictable_directions(response: Vectors, usual: Vectors) -> Vectors:
    """The projection on the directions in which a response follows the usual one for its query."""
    spreads = response.std(axis=0)
    following = (response / spreads).T @ (usual / spreads) / len(response)
    shares, axes = np.linalg.eigh((following + following.T) / 2)
    # Chance spreads the shares both ways, so the most negative one measures it.
    is_predictable = shares > max(_PREDICTABLE, -shares.min(initial=0))
    kept = axes[:, is_predictable & (is_predictable.sum() >= _FEWEST_SUBJECTS)]
    return np.asarray((kept / spreads[:, None]) @ (kept.T * spreads))
