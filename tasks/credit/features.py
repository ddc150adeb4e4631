"""Describe each interaction with numbers that a KPI can be regressed on."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from afterword.encoder import Vectors, normalise
from afterword.tasks.credit.follow_ups import FollowUpReader
from afterword.tasks.credit.signals import Scale, Texts, impression, measure
from afterword.tasks.retriever.embedder import Embedder

# Groups that describe the question. They belong to the baseline, and earn no credit.
CONTROLS = ("query", "usual_response", "topic")

Groups = dict[str, Vectors]

_COMPONENTS = 96
_LANDMARKS = 1024
_CLUSTERS = 24
_QUERY_SHARPNESS = 10
_RESPONSE_SHARPNESS = 4
_TOOL_CHARACTERS = 160


@dataclass(frozen=True)
class _Space:
    """The centre and main directions of one kind of text."""

    centre: Vectors
    axes: Vectors

    @classmethod
    def of(cls, vectors: Vectors) -> "_Space":
        if not len(vectors):
            return cls(np.zeros(vectors.shape[1], np.float32), np.zeros((vectors.shape[1], 0), np.float32))
        centre = vectors.mean(axis=0, dtype=np.float64).astype(np.float32)
        variances, axes = np.linalg.eigh(np.cov(vectors.T, bias=True))
        return cls(centre, axes[:, variances > 1e-7][:, ::-1][:, :_COMPONENTS].astype(np.float32))

    def project(self, vectors: Vectors) -> Vectors:
        return (vectors - self.centre) @ self.axes


class _Pairing:
    """How well a response goes with a query, by the way the two vary together across the sample."""

    def __init__(self, turns: np.ndarray, query: Vectors, response: Vectors) -> None:
        self._turns = turns
        self._spreads = [np.sqrt((p**2).mean(axis=0) + (p**2).sum() / max(p.size, 1) / 2) for p in (query, response)]
        query, response = self._whitened(query, response)
        self._together = query.T @ response / len(turns)

    def __call__(self, turns: np.ndarray, query: Vectors, response: Vectors) -> Vectors:
        query, response = self._whitened(query, response)
        itself = np.isin(turns, self._turns) * (query**2).sum(axis=1) * (response**2).sum(axis=1) / len(self._turns)
        return np.asarray(((query @ self._together) * response).sum(axis=1) - itself)

    def _whitened(self, query: Vectors, response: Vectors) -> tuple[Vectors, Vectors]:
        return query / self._spreads[0], response / self._spreads[1]


class Features:
    """Learns its spaces and landmarks from a sample of the log, and never sees a KPI."""

    def __init__(self, embedder: Embedder, sample: pl.DataFrame) -> None:
        self._embedder = embedder
        self._reader = FollowUpReader(embedder)
        texts = self._embed(sample)
        self._queries, self._responses = _Space.of(texts.query), _Space.of(texts.response)
        reactions = _reactions(texts)
        self._reactions = _Space.of(reactions[reactions.any(axis=1)])
        query, response = self._queries.project(texts.query), self._responses.project(texts.response)
        self._pairing = _Pairing(sample["turn"].to_numpy(), query, response)
        chosen = np.random.default_rng(0).permutation(sample.height)[: min(_LANDMARKS, sample.height // 2 + 1)]
        self._landmark_turns = sample["turn"].to_numpy()[chosen]
        self._landmark_queries, self._landmark_responses = normalise(query[chosen]), response[chosen]
        self.sample = sample
        pairs = self._compare(sample, query, response)[1]
        self._scale = Scale(self._measure(sample, _with_next_queries(sample, texts), query, response, pairs))

    def detailed(self, block: pl.DataFrame) -> Groups:
        """Many features, for KPIs with a row per session or user."""
        texts = self._embed(block)
        query, response = self._queries.project(texts.query), self._responses.project(texts.response)
        near, pairs = self._compare(block, query, response)
        # A query that answers the previous response is an effect of it, not a given.
        given = ~_is_reaction(block)[:, None]
        signals = self._scale(self._measure(block, _with_next_queries(block, texts), query, response, pairs))
        reactions = _reactions(texts)
        return {
            "query": query * given,
            "topic": near @ self._landmark_queries * given,
            "usual_response": near @ self._landmark_responses * given,
            "impression": impression(signals),
            "signals": signals,
            "response": response,
            "reaction": self._reactions.project(reactions) * reactions.any(axis=1, keepdims=True),
            "query_by_response": pairs,
        }

    def coarse(self, block: pl.DataFrame) -> Groups:
        """Topic and response clusters, for KPIs with a row per period."""
        texts = self._embed(block)
        query, response = self._queries.project(texts.query), self._responses.project(texts.response)
        topics, kinds = self._clusters
        return {
            "query": query,
            "topic": _nearest(query, topics),
            "signals": self._scale(
                self._measure(block, texts, query, response, self._compare(block, query, response)[1])
            ),
            "response": _nearest(response, kinds),
        }

    @cached_property
    def _clusters(self) -> tuple[Vectors, Vectors]:
        texts = self._embed(self.sample)
        return _centres(self._queries.project(texts.query)), _centres(self._responses.project(texts.response))

    def _embed(self, block: pl.DataFrame) -> Texts:
        query = self._embedder.queries(block["query"].to_list())

        def optional(texts: pl.Series) -> Vectors:
            vectors = np.zeros_like(query)
            if present := texts.drop_nulls().to_list():
                vectors[texts.is_not_null().to_numpy()] = self._embedder.queries(present)
            return vectors

        tool_output = block["tool_output"].str.head(_TOOL_CHARACTERS)
        return Texts(query, *map(optional, (block["response"], block["follow_up"], tool_output)))

    def _compare(self, block: pl.DataFrame, query: Vectors, response: Vectors) -> tuple[Vectors, Vectors]:
        """Weigh the landmarks by how like their query is, and then also by how like their response is.

        The product is what lets a linear model see that a response suits one question and not another.
        """
        near = np.exp(_QUERY_SHARPNESS * (normalise(query) @ self._landmark_queries.T - 1))
        near[block["turn"].to_numpy()[:, None] == self._landmark_turns] = 0
        near /= np.maximum(near.sum(axis=1, keepdims=True), 1e-30)
        alike = np.exp(_RESPONSE_SHARPNESS * (normalise(response) @ normalise(self._landmark_responses).T - 1))
        return near, near * alike

    def _measure(self, block: pl.DataFrame, texts: Texts, query: Vectors, response: Vectors, pairs: Vectors) -> Vectors:
        pairing = self._pairing(block["turn"].to_numpy(), query, response)
        return measure(block, texts, self._reader, agreement=pairs.sum(axis=1), pairing=pairing)


def _reactions(texts: Texts) -> Vectors:
    """The follow-up, else the tool's output."""
    return np.where(texts.follow_up.any(axis=1, keepdims=True), texts.follow_up, texts.tool_output)


def _with_next_queries(block: pl.DataFrame, texts: Texts) -> Texts:
    """Where no reaction was logged, the session's next query stands in as the follow-up."""
    goes_on = (pl.col("session") == pl.col("session").shift(-1)).fill_null(False)
    stands_in = block.select(goes_on & pl.col("follow_up").is_null() & pl.col("tool_output").is_null()).to_numpy()
    return replace(texts, follow_up=np.where(stands_in, np.roll(texts.query, -1, axis=0), texts.follow_up))


def _is_reaction(block: pl.DataFrame) -> np.ndarray:
    said = pl.col("follow_up").fill_null(pl.col("tool_output")).shift().over("session")
    return block.select(pl.col("query").eq_missing(said)).to_series().to_numpy()


def _centres(points: Vectors) -> Vectors:
    from sklearn.cluster import KMeans

    count = min(_CLUSTERS, len(np.unique(points.round(3), axis=0))) if points.shape[1] else 1
    return KMeans(count, n_init=1, random_state=0).fit(points).cluster_centers_ if count > 1 else points[:1]


def _nearest(points: Vectors, centres: Vectors) -> Vectors:
    closest = (points @ centres.T - (centres**2).sum(axis=1) / 2).argmax(axis=1)
    return np.eye(len(centres), dtype=np.float32)[closest]
