"""Gather candidates by dense and BM25 search, describe each by its signals, and sum those into a ranking."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self, get_args

import numpy as np

from afterword.retrieval.arrays import Mask, Rows, Scores, best_of_each, highest
from afterword.retrieval.documents.bm25 import QueryTerms
from afterword.retrieval.documents.collection import Collection
from afterword.retrieval.documents.feedback import Feedback
from afterword.retrieval.encoder import Vectors
from afterword.retrieval.query import Query
from afterword.retrieval.scopes import Selection
from afterword.settings.documents import Signal

SIGNALS: tuple[Signal, ...] = get_args(Signal)
PARTS = (*SIGNALS, "other wording", "reranker", "hop")
"""What a score is the sum of."""

# For short documents, and for long ones, whose chunks share a topic and so are told apart by their words.
_MATCH_WEIGHTS: dict[Signal, tuple[float, float]] = {
    "dense": (0.7, 0.45),
    "bm25": (0.1, 0.1),
    "sentence": (0.1, 0.15),
    "words": (0, 0.1),
    "phrase": (0.1, 0.06),
    "distinctive": (0, 0.05),
    "title": (0.1, 0.08),
    "document": (0, 0.06),
    "opening": (0, 0.02),
    "length": (0, 0.02),
}
_PRIOR_WEIGHTS: dict[Signal, float] = {
    "recency": 0.03,
    "authority": 0.06,
    "centrality": 0.01,
    "utility": 0.06,
    "standing": 0.02,
    "precedent": 0.3,
    "familiarity": 0.04,
}
_CHUNKS_OF_SHORT_DOCUMENT = 3

_DEPTH = 32
_FULL_CHUNK_TERMS = 100
# The rest of a chunk's relevance is the share of the query's terms that it has.
_RELEVANCE_FROM_SIMILARITY = 0.65
# A chunk with under this share of the best BM25 score is not a lexical candidate.
_WORTHWHILE_BM25 = 0.3
_DISCREDITED_AT = 2.5

# Chunks start to repeat each other at this cosine.
_ALIKE = 0.9


def default_weights(collection: Collection) -> dict[Signal, float]:
    sizes = np.diff(collection.facts.document_starts)
    in_long = float(sizes[sizes > _CHUNKS_OF_SHORT_DOCUMENT].sum() / sizes.sum())
    matching = {name: short + in_long * (long - short) for name, (short, long) in _MATCH_WEIGHTS.items()}
    return matching | _PRIOR_WEIGHTS


@dataclass(frozen=True)
class Candidates:
    rows: Rows
    signals: Scores
    """A row for each candidate and a column for each of `SIGNALS`."""
    relevance: Scores
    """From 0 to 1, comparable between queries, and unaffected by the weights."""

    def signal(self, name: Signal) -> Scores:
        return self.signals[:, SIGNALS.index(name)]


@dataclass(frozen=True)
class Search:
    """One query against one collection."""

    collection: Collection
    feedback: Feedback | None
    query: Query
    terms: QueryTerms
    selection: Selection

    @cached_property
    def admitted(self) -> Mask:
        return self.selection.mask

    @cached_property
    def _lexical(self) -> Scores:
        scores = self.collection.bm25.scores(self.terms)
        return scores if self.selection.count == self.selection.size else scores * self.admitted

    @cached_property
    def _precedents(self) -> tuple[Rows, Scores] | None:
        return self.feedback.precedents(self.collection, self.query) if self.feedback else None

    def gather(self, count: int) -> Rows:
        """The best by each kind of search, with room for the priors to reorder the first `count`."""
        depth = max(_DEPTH, 2 * count)
        lexical = highest(self._lexical, depth, _WORTHWHILE_BM25)
        found = [self.collection.vectors.search(self.query.vector, depth, self.selection)[1], lexical]
        return np.unique(np.concatenate([*found, *(self._precedents or ())[:1]]))

    def describe(self, rows: Rows) -> Candidates:
        """Leaves out the rows that the asker may not see."""
        collection, precedents, rows = self.collection, self._precedents, rows[self.admitted[rows]]
        similarity = collection.closeness(collection.vectors.scores(self.query.vector, rows))
        matches, coverage = _word_signals(collection, self.terms, rows)
        columns = {"dense": similarity, "bm25": self._lexical[rows], **matches, **_priors(collection, rows)}
        relevance = _RELEVANCE_FROM_SIMILARITY * similarity + (1 - _RELEVANCE_FROM_SIMILARITY) * coverage
        if self.feedback and precedents:
            columns["utility"] = self.feedback.tallies.utility[rows]
            columns["standing"] = self.feedback.tallies.standing[collection.facts.documents[rows]]
            verdicts = (rows[:, None] == precedents[0]) @ precedents[1]
            columns["precedent"] = np.clip(verdicts, -1, 1)
            columns["familiarity"] = self.feedback.familiarity(collection, self.query.scope, rows)
            # What answered such a question is relevant to it. What misled on several is not.
            discredit = np.clip((-verdicts - 1) / (_DISCREDITED_AT - 1), 0, 1)
            relevance = np.maximum(relevance, columns["precedent"]) * (1 - discredit)
        signals = np.zeros((len(rows), len(SIGNALS)), dtype=np.float32)
        for name, column in columns.items():
            signals[:, SIGNALS.index(name)] = column
        return Candidates(rows, signals, np.clip(relevance, 0, 1))


def _priors(collection: Collection, rows: Rows) -> dict[Signal, Scores]:
    facts, starts = collection.facts, collection.bm25.token_starts
    documents = facts.documents[rows]
    recency, authority, centrality = facts.priors[documents].T
    return {
        "opening": (1 + rows - facts.document_starts[documents]).astype(np.float32) ** -0.5,
        "length": np.sqrt(np.minimum((starts[rows + 1] - starts[rows]) / _FULL_CHUNK_TERMS, 1)),
        "recency": recency,
        "authority": authority,
        "centrality": centrality,
    }


def _word_signals(collection: Collection, terms: QueryTerms, rows: Rows) -> tuple[dict[Signal, Scores], Scores]:
    """Return how the query's terms are placed in each row, and the share of them that it has at all."""
    bm25, facts, shares = collection.bm25, collection.facts, terms.shares
    hits = bm25.hits(terms, rows)
    if not len(hits.term):
        return {}, np.zeros(len(rows), dtype=np.float32)
    present = np.zeros((max(hits.sentence.max(), 1) + 1, len(rows), len(shares)), dtype=np.float32)
    present[hits.sentence, hits.candidate, hits.term] = 1
    in_label, in_sentence, in_body = present[0], present[1:], present[1:].max(axis=0)

    follows = (np.diff(hits.position) == 1) & (np.diff(hits.candidate) == 0) & (hits.sentence[:-1] > 0)
    firsts = np.flatnonzero(follows & terms.pairs[hits.term[:-1], hits.term[1:]])
    in_phrase = np.zeros_like(in_body)
    in_phrase[hits.candidate[firsts], hits.term[firsts]] = in_phrase[hits.candidate[firsts], hits.term[firsts + 1]] = 1

    bounds = facts.document_starts[facts.documents[rows] + np.array([[0], [1]])]
    places = np.array([bm25.rows_with(term).searchsorted(bounds) for term in terms.ids.tolist()])
    chunks_with = (places[:, 1] - places[:, 0]).T.astype(np.float32)
    chunks = (bounds[1] - bounds[0])[:, None].astype(np.float32)

    signals: dict[Signal, Scores] = {
        # A term that the whole document is about need not be repeated in the sentence.
        "sentence": (np.maximum(in_sentence, chunks_with / (chunks + 1)) @ shares).max(axis=0),
        "words": (in_sentence @ np.full_like(shares, shares.sum() / len(shares))).max(axis=0),
        "phrase": in_phrase @ shares,
        "distinctive": (in_body * (1 - np.log(np.maximum(chunks_with, 1)) / np.log(chunks + 1))) @ shares,
        "title": (in_label @ bm25.idf(terms.ids) / np.maximum(facts.label_idf[rows], 1e-6)) ** 4,
        "document": np.minimum(chunks_with, 1) @ shares,
    }
    return signals, np.maximum(in_body, in_label) @ shares


@dataclass(frozen=True)
class Ranking:
    """Distinct rows, best first."""

    rows: Rows
    parts: Scores
    """A column for each of `PARTS`. They sum to the score."""
    relevance: Scores

    @classmethod
    def of(cls, candidates: Candidates, weights: Scores, hop: Scores | float = 0.0) -> Self:
        parts = np.zeros((len(candidates.rows), len(PARTS)), dtype=np.float32)
        parts[:, : len(SIGNALS)] = candidates.signals * weights
        parts[:, PARTS.index("hop")] = hop
        return cls(candidates.rows, parts, candidates.relevance).sorted()

    @classmethod
    def merged(cls, rankings: Sequence[Self]) -> Self:
        """A row that is in several keeps its best score."""
        fields = zip(*((each.rows, each.parts, each.relevance) for each in rankings), strict=True)
        return cls(*map(np.concatenate, fields)).sorted()

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def scores(self) -> Scores:
        scores: Scores = self.parts.sum(axis=1)
        return scores

    def take(self, places: Rows | slice) -> Self:
        return type(self)(self.rows[places], self.parts[places], self.relevance[places])

    def sorted(self) -> Self:
        return self.take(best_of_each(self.rows, self.scores))

    def adjusted(self, part: str, amounts: Scores | float) -> Self:
        parts = self.parts.copy()
        parts[:, PARTS.index(part)] += amounts
        return type(self)(self.rows, parts, self.relevance).sorted()

    def diverse(self, matrix: Vectors, diversity: float) -> Iterator[tuple[int, float]]:
        """Yield each place with the score that it loses for repeating an earlier one, best first after that loss."""
        scores, losses = self.scores, np.zeros(len(self), dtype=np.float32)
        vectors = matrix[self.rows]
        for _ in range(len(self)):
            place = int(np.argmax(scores - losses))
            yield place, float(losses[place])
            scores[place] = -np.inf
            cosines = np.einsum("ij,j->i", vectors, vectors[place])
            losses = np.maximum(losses, diversity * (cosines - _ALIKE) / (1 - _ALIKE))
