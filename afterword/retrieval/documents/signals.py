"""Gather candidates by dense and BM25 search, and describe each by the signals that its score is summed from."""

from dataclasses import dataclass
from functools import cached_property
from typing import get_args

import numpy as np

from afterword.retrieval.documents.arrays import Scores, highest
from afterword.retrieval.documents.collection import Collection
from afterword.retrieval.documents.experience import Experience
from afterword.retrieval.documents.lexicon import QueryTerms
from afterword.retrieval.query import Query
from afterword.retrieval.scopes import Mask, Rows, Selection
from afterword.settings.documents import Signal

SIGNALS: tuple[Signal, ...] = get_args(Signal)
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
    experience: Experience | None
    query: Query
    terms: QueryTerms
    selection: Selection

    @cached_property
    def admitted(self) -> Mask:
        return self.selection.mask

    @cached_property
    def _bm25(self) -> Scores:
        bm25 = self.collection.lexicon.bm25(self.terms)
        return bm25 if self.selection.count == self.selection.size else bm25 * self.admitted

    @cached_property
    def _precedents(self) -> tuple[Rows, Scores] | None:
        return self.experience.precedents(self.collection, self.query) if self.experience else None

    def found(self, count: int) -> Rows:
        """The best by each kind of search, with room for the priors to reorder the first `count`."""
        depth = max(_DEPTH, 2 * count)
        lexical = highest(self._bm25, depth, _WORTHWHILE_BM25)
        found = [self.collection.vectors.search(self.query.vector, depth, self.selection)[1], lexical]
        return np.unique(np.concatenate([*found, *(self._precedents or ())[:1]]))

    def described(self, rows: Rows) -> Candidates:
        """Leaves out the rows that the asker may not see."""
        collection, precedents, rows = self.collection, self._precedents, rows[self.admitted[rows]]
        similarity = collection.closeness(collection.vectors.scores(self.query.vector, rows))
        matches, coverage = _word_signals(collection, self.terms, rows)
        columns = {"dense": similarity, "bm25": self._bm25[rows], **matches, **_priors(collection, rows)}
        relevance = _RELEVANCE_FROM_SIMILARITY * similarity + (1 - _RELEVANCE_FROM_SIMILARITY) * coverage
        if self.experience and precedents:
            columns["utility"] = self.experience.record.utility[rows]
            columns["standing"] = self.experience.record.standing[collection.facts.documents[rows]]
            verdicts = (rows[:, None] == precedents[0]) @ precedents[1]
            columns["precedent"] = np.clip(verdicts, -1, 1)
            columns["familiarity"] = self.experience.familiarity(collection, self.query.scope, rows)
            # What answered such a question is relevant to it. What misled on several is not.
            discredit = np.clip((-verdicts - 1) / (_DISCREDITED_AT - 1), 0, 1)
            relevance = np.maximum(relevance, columns["precedent"]) * (1 - discredit)
        signals = np.zeros((len(rows), len(SIGNALS)), dtype=np.float32)
        for name, column in columns.items():
            signals[:, SIGNALS.index(name)] = column
        return Candidates(rows, signals, np.clip(relevance, 0, 1))


def _priors(collection: Collection, rows: Rows) -> dict[Signal, Scores]:
    facts, starts = collection.facts, collection.lexicon.token_starts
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
    lexicon, facts, shares = collection.lexicon, collection.facts, terms.shares
    hits = lexicon.hits(terms, rows)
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
    places = np.array([lexicon.rows_with(term).searchsorted(bounds) for term in terms.ids.tolist()])
    chunks_with = (places[:, 1] - places[:, 0]).T.astype(np.float32)
    chunks = (bounds[1] - bounds[0])[:, None].astype(np.float32)

    signals: dict[Signal, Scores] = {
        # A term that the whole document is about need not be repeated in the sentence.
        "sentence": (np.maximum(in_sentence, chunks_with / (chunks + 1)) @ shares).max(axis=0),
        "words": (in_sentence @ np.full_like(shares, shares.sum() / len(shares))).max(axis=0),
        "phrase": in_phrase @ shares,
        "distinctive": (in_body * (1 - np.log(np.maximum(chunks_with, 1)) / np.log(chunks + 1))) @ shares,
        "title": (in_label @ lexicon.idf(terms.ids) / np.maximum(facts.label_idf[rows], 1e-6)) ** 4,
        "document": np.minimum(chunks_with, 1) @ shares,
    }
    return signals, np.maximum(in_body, in_label) @ shares
