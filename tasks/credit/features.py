"""Describe each interaction with numbers that a KPI can be regressed on."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from afterword.retrieval.encoder import Vectors
from afterword.tasks.credit.follow_ups import FollowUpReader
from afterword.tasks.credit.landmarks import Comparison, Landmarks
from afterword.tasks.credit.signals import Scale, Texts, impression, measure
from afterword.tasks.models.embedder import Embedder

# Groups that describe the question. They belong to the baseline, and earn no credit.
CONTROLS = ("query", "topic", "usual_response", "subject")

Groups = dict[str, Vectors]

_COMPONENTS = 96
_CLUSTERS = 24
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


class Features:
    """Learns its spaces and landmarks from a sample of the log, and never sees a KPI."""

    def __init__(self, embedder: Embedder, sample: pl.DataFrame) -> None:
        self._embedder = embedder
        self._reader = FollowUpReader(embedder)
        texts = self._embed(sample)
        self._queries, self._responses = _Space.of(texts.query), _Space.of(texts.response)
        reactions = _reactions(texts)
        self._reactions = _Space.of(reactions[reactions.any(axis=1)])
        self._landmarks = Landmarks(sample["turn"].to_numpy(), *self._project(texts))
        self._scale = Scale(self._measure(sample, _with_next_queries(sample, texts))[0])
        self.sample = sample

    def detailed(self, block: pl.DataFrame) -> Groups:
        """Many features, for KPIs with a row per session or user."""
        texts = self._embed(block)
        (query, response), reactions = self._project(texts), _reactions(texts)
        measured, compared = self._measure(block, _with_next_queries(block, texts))
        signals = self._scale(measured)
        # A query that answers the previous response is an effect of it, not a given.
        given = ~_is_reaction(block)[:, None]
        return {
            "query": query * given,
            "topic": compared.topic * given,
            "usual_response": compared.usual_response * given,
            "subject": compared.subject,
            "impression": impression(signals),
            "signals": signals,
            "response": response - compared.subject,
            "reaction": self._reactions.project(reactions) * reactions.any(axis=1, keepdims=True),
            "query_by_response": compared.pairs,
        }

    def coarse(self, block: pl.DataFrame) -> Groups:
        """Topic and response clusters, for KPIs with a row per period."""
        texts = self._embed(block)
        (query, response), (topics, kinds) = self._project(texts), self._clusters
        return {
            "query": query,
            "topic": _nearest(query, topics),
            "signals": self._scale(self._measure(block, texts)[0]),
            "response": _nearest(response, kinds),
        }

    @cached_property
    def _clusters(self) -> tuple[Vectors, Vectors]:
        query, response = self._project(self._embed(self.sample))
        return _centres(query), _centres(response)

    def _embed(self, block: pl.DataFrame) -> Texts:
        query = self._embedder.queries(block["query"].to_list())

        def optional(texts: pl.Series) -> Vectors:
            vectors = np.zeros_like(query)
            if present := texts.drop_nulls().to_list():
                vectors[texts.is_not_null().to_numpy()] = self._embedder.queries(present)
            return vectors

        tool_output = block["tool_output"].str.head(_TOOL_CHARACTERS)
        return Texts(query, *map(optional, (block["response"], block["follow_up"], tool_output)))

    def _project(self, texts: Texts) -> tuple[Vectors, Vectors]:
        return self._queries.project(texts.query), self._responses.project(texts.response)

    def _measure(self, block: pl.DataFrame, texts: Texts) -> tuple[Vectors, Comparison]:
        compared = self._landmarks.compare(block["turn"].to_numpy(), *self._project(texts))
        return measure(block, texts, compared, self._reader), compared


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
    return np.asarray(np.eye(len(centres), dtype=np.float32)[closest])
