"""Describe each interaction with numbers that a KPI can be regressed on."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from afterword.retrieval.encoder import Vectors
from afterword.tasks.credit.follow_ups import Tones
from afterword.tasks.credit.kpi.neighbours import NeighbourFeatures, Neighbours
from afterword.tasks.credit.kpi.turns import Embeddings
from afterword.tasks.credit.tool_results import EMPTY, FAILED, grade_tool_output

# Groups that describe the question. They belong to the baseline, and earn no credit.
CONTROLS = ("query", "topic", "usual_response", "subject")

Groups = dict[str, Vectors]

_COMPONENTS = 96
_CLUSTERS = 24

# Each signal, and its part in the prior quality: which way it is expected to point.
_PRIOR_WEIGHTS = {
    "relevance": 2,
    "agreement": 0.5,
    "pairing": 0.5,
    "repetition": -1,
    "length": 0,
    "asks_back": 0,
    "feedback": 2,
    "followed": 0,
    "uptake": 1,
    "asked_again": -1,
    "tone": 1,
    "person": 0,
    "tool_used": 0,
    "tool_failed": -1,
    "tool_empty": -0.5,
}
_LOOK_BACK = 8
_LEAST_SPREAD = 0.05


@dataclass(frozen=True)
class _Pca:
    """The centre and main directions of one kind of text."""

    centre: Vectors
    axes: Vectors

    @classmethod
    def of(cls, vectors: Vectors) -> "_Pca":
        if not len(vectors):
            return cls(np.zeros(vectors.shape[1], np.float32), np.zeros((vectors.shape[1], 0), np.float32))
        centre = vectors.mean(axis=0, dtype=np.float64).astype(np.float32)
        variances, axes = np.linalg.eigh(np.cov(vectors.T, bias=True))
        return cls(centre, axes[:, variances > 1e-7][:, ::-1][:, :_COMPONENTS].astype(np.float32))

    def project(self, vectors: Vectors) -> Vectors:
        return (vectors - self.centre) @ self.axes


class Features:
    """Learns its principal components and reference turns from a sample of the log, and never sees a KPI."""

    def __init__(self, sample: pl.DataFrame, texts: Embeddings, tones: Tones) -> None:
        self._tones = tones
        self._queries, self._responses = _Pca.of(texts.query), _Pca.of(texts.response)
        reactions = _reactions(texts)
        self._reactions = _Pca.of(reactions[reactions.any(axis=1)])
        self._neighbours = Neighbours(sample["key"].to_numpy(), *self._project(texts))
        self.references = self._neighbours.turns
        self._scale = _Standardiser(self._measure(sample, _with_next_queries(sample, texts))[0])

    def detailed(self, block: pl.DataFrame, texts: Embeddings) -> Groups:
        """Many features, for KPIs with a row per session or user."""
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
            "prior_quality": prior_quality(signals),
            "signals": signals,
            "response": response - compared.subject,
            "reaction": self._reactions.project(reactions) * reactions.any(axis=1, keepdims=True),
            "query_by_response": compared.pairs,
        }

    def coarse(self, block: pl.DataFrame, texts: Embeddings, clusters: tuple[Vectors, Vectors]) -> Groups:
        """Topic and response clusters, for KPIs with a row per period."""
        (query, response), (topics, kinds) = self._project(texts), clusters
        return {
            "query": query,
            "topic": _nearest(query, topics),
            "signals": self._scale(self._measure(block, texts)[0]),
            "response": _nearest(response, kinds),
        }

    def clusters(self, sample: pl.DataFrame, texts: Embeddings) -> tuple[Vectors, Vectors]:
        """The centres of the topics, and of the kinds of response."""
        (query, response), order = self._project(texts), np.argsort(sample["key"].to_numpy())
        return _centres(query[order]), _centres(response[order])

    def _project(self, texts: Embeddings) -> tuple[Vectors, Vectors]:
        return self._queries.project(texts.query), self._responses.project(texts.response)

    def _measure(self, block: pl.DataFrame, texts: Embeddings) -> tuple[Vectors, NeighbourFeatures]:
        compared = self._neighbours.compare(block["key"].to_numpy(), *self._project(texts))
        return _measure_signals(block, texts, compared, self._tones), compared


def _measure_signals(block: pl.DataFrame, texts: Embeddings, compared: NeighbourFeatures, tones: Tones) -> Vectors:
    """A few numbers that mean the same in any log, with NaN where there is no follow-up to measure."""
    followed = texts.follow_up.any(axis=1)
    absent = np.where(followed, 0, np.nan)
    chances = tones.chances(texts.follow_up) if followed.any() else np.ones((block.height, 4))
    thanks, complaint, person, _ = np.maximum(chances, 1e-9).T
    graded = [None if output is None else grade_tool_output(output) for output in block["tool_output"]]
    columns = {
        # Past being on the subject, a response that is more like the query is no better.
        "relevance": np.minimum(_cosines(texts.query, texts.response), tones.same_subject),
        "agreement": compared.pairs.sum(axis=1),
        "pairing": np.arcsinh(compared.pairing),
        "repetition": _likeness_to_earlier(texts.response, block["session"].to_numpy()),
        "length": np.log1p(block["response_length"].to_numpy()),
        "asks_back": block["response"].str.contains("?", literal=True).to_numpy(),
        "feedback": block["feedback"].to_numpy(),
        "followed": block["follow_up"].is_not_null().to_numpy(),
        "uptake": _cosines(texts.response, texts.follow_up) + absent,
        "asked_again": np.maximum(_cosines(texts.query, texts.follow_up) - tones.same_subject, 0) + absent,
        "tone": np.log(thanks / complaint) + absent,
        "person": person + absent,
        "tool_used": [signal is not None for signal in graded],
        "tool_failed": [signal is not None and signal.reward == FAILED.reward for signal in graded],
        "tool_empty": [signal == EMPTY for signal in graded],
    }
    return np.column_stack([columns[name] for name in _PRIOR_WEIGHTS]).astype(np.float32)


class _Standardiser:
    """Puts the signals, which come in different units, on one scale, where a missing one is average."""

    def __init__(self, sample: Vectors) -> None:
        known = np.ma.masked_invalid(sample.astype(np.float64))
        self._centre = known.mean(axis=0).filled(0)
        self._spread = np.maximum(known.std(axis=0).filled(0), _LEAST_SPREAD)

    def __call__(self, signals: Vectors) -> Vectors:
        return np.asarray(np.nan_to_num((signals - self._centre) / self._spread), np.float32)


def prior_quality(scaled: Vectors) -> Vectors:
    """One column: how good a response looks. Few rows can weigh this when they cannot weigh each signal."""
    return scaled @ np.array([*_PRIOR_WEIGHTS.values()], np.float32)[:, None]


def _cosines(first: Vectors, second: Vectors) -> Vectors:
    return np.asarray(np.einsum("ij,ij->i", first, second))


def _likeness_to_earlier(responses: Vectors, sessions: np.ndarray) -> Vectors:
    """How nearly each response repeats one of the last few in its session."""
    likeness = np.zeros(len(responses), np.float32)
    for back in range(1, _LOOK_BACK + 1):
        same = sessions[back:] == sessions[:-back]
        if not same.any():
            break
        likeness[back:] = np.maximum(likeness[back:], _cosines(responses[back:], responses[:-back]) * same)
    return likeness**2


def _reactions(texts: Embeddings) -> Vectors:
    """The follow-up, else the tool's output."""
    return np.where(texts.follow_up.any(axis=1, keepdims=True), texts.follow_up, texts.tool_output)


def _with_next_queries(block: pl.DataFrame, texts: Embeddings) -> Embeddings:
    """Where no reaction was logged, the session's next query stands in as the follow-up."""
    goes_on = (pl.col("session") == pl.col("session").shift(-1)).fill_null(False)
    stands_in = block.select(goes_on & pl.col("follow_up").is_null() & pl.col("tool_output").is_null()).to_numpy()
    return replace(texts, follow_up=np.where(stands_in, np.roll(texts.query, -1, axis=0), texts.follow_up))


def _is_reaction(block: pl.DataFrame) -> np.ndarray:
    said = pl.col("follow_up").fill_null(pl.col("tool_output")).shift().over("session")
    return block.select(pl.col("query").eq_missing(said)).to_series().to_numpy()


def _centres(points: Vectors) -> Vectors:
    """Started from the first distinct points, so that a sample which has barely changed gives much the same."""
    from sklearn.cluster import KMeans

    if not points.shape[1]:
        return points[:1]
    seeds = points[np.sort(np.unique(points.round(3), axis=0, return_index=True)[1])[:_CLUSTERS]]
    return KMeans(len(seeds), init=seeds, n_init=1).fit(points).cluster_centers_ if len(seeds) > 1 else seeds


def _nearest(points: Vectors, centres: Vectors) -> Vectors:
    closest = (points @ centres.T - (centres**2).sum(axis=1) / 2).argmax(axis=1)
    return np.asarray(np.eye(len(centres), dtype=np.float32)[closest])
