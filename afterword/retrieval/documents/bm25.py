"""BM25 over an inverted index, and each chunk's terms in order for a closer look at the candidates."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from afterword.core.sentences import sentence_spans
from afterword.retrieval.arrays import Arrays, Rows, Scores, spread
from afterword.retrieval.documents.terms import terms

_K1, _B = 1.0, 0.6
_MAX_QUERY_TERMS = 48
_MAX_QUERY_CHARACTERS = 16_000
_MAX_SENTENCES = 32


def _term_keys(words: Iterable[str]) -> NDArray[np.uint64]:
    """Terms are stored as hashes, so that the vocabulary is one sorted array that needs no parsing."""
    return np.frombuffer(b"".join(hashlib.blake2b(word.encode(), digest_size=8).digest() for word in words), "<u8")


@dataclass(frozen=True)
class QueryTerms:
    ids: Rows
    """The distinct terms that the index knows, ascending."""
    shares: Scores
    """Each one's part of the query's whole IDF, in which unknown terms count too."""
    pairs: NDArray[np.bool_]
    """Whether term j follows term i in the query."""


@dataclass(frozen=True)
class Hits:
    """Every place where a query term stands in some chunks."""

    candidate: Rows
    term: Rows
    position: Rows
    sentence: Rows


@dataclass(frozen=True, eq=False)
class Bm25Index(Arrays):
    keys: NDArray[np.uint64]
    posting_starts: Rows
    posting_rows: NDArray[np.int32]
    posting_weights: Scores
    token_starts: Rows
    tokens: NDArray[np.int32]
    sentences: NDArray[np.uint8]
    """For each token: 0 in the chunk's label, and from 1 on the number of its sentence."""

    @classmethod
    def build(cls, labels: Sequence[str], texts: Sequence[str]) -> Self:
        vocabulary: dict[str, int] = {}
        numbered: list[int] = []
        sentences, token_starts = bytearray(), [0]
        for label, text in zip(labels, texts, strict=True):
            for number, part in enumerate([label, *(text[start:end] for start, end in sentence_spans(text))]):
                words = terms(part)
                numbered += [vocabulary.setdefault(word, len(vocabulary)) for word in words]
                sentences += bytes([min(number, _MAX_SENTENCES - 1)]) * len(words)
            token_starts.append(len(numbered))
        keys, renumbered = np.unique(_term_keys(vocabulary), return_inverse=True)
        tokens, lengths = renumbered[np.array(numbered, dtype=np.int64)], np.diff(token_starts)
        entries, counts = np.unique(tokens * len(texts) + np.repeat(np.arange(len(texts)), lengths), return_counts=True)
        posting_terms, rows = np.divmod(entries, len(texts))
        damping = 1 + _B * (lengths[rows] / max(lengths.mean(), 1) - 1)
        return cls(
            keys,
            np.searchsorted(posting_terms, np.arange(len(keys) + 1)),
            rows.astype(np.int32),
            (counts / (counts + _K1 * damping)).astype(np.float32),
            np.array(token_starts),
            tokens.astype(np.int32),
            np.frombuffer(sentences, dtype=np.uint8),
        )

    def __len__(self) -> int:
        return len(self.token_starts) - 1

    def ids_of(self, words: Iterable[str]) -> Rows:
        """-1 for a term that no chunk has."""
        keys = _term_keys(words)
        if not len(self.keys):
            return np.full(len(keys), -1)
        places = np.minimum(np.searchsorted(self.keys, keys), len(self.keys) - 1)
        return np.where(self.keys[places] == keys, places, -1)

    def idf(self, ids: Rows) -> Scores:
        """An unknown term weighs as much as one that a single chunk has."""
        chunks = np.where(ids < 0, 1, self.posting_starts[ids + 1] - self.posting_starts[ids])
        return np.log((len(self) + 1) / (chunks + 0.5)).astype(np.float32)

    def parse(self, text: str, history: str = "", reliance: float = 0.0) -> QueryTerms:
        """Terms that only `history` has count by `reliance`. Of a long query, the weightiest terms are kept."""
        earlier = dict.fromkeys(terms(history[:_MAX_QUERY_CHARACTERS]), reliance)
        return self.weighed(terms(text[:_MAX_QUERY_CHARACTERS]), earlier)

    def weighed(self, words: Sequence[str], others: Mapping[str, float] | None = None) -> QueryTerms:
        emphasis = {**(others or {}), **dict.fromkeys(words, 1.0)}
        ids = self.ids_of(emphasis)
        weights = self.idf(ids) * np.fromiter(emphasis.values(), dtype=np.float32)
        kept = np.lexsort((-weights, ids < 0))[:_MAX_QUERY_TERMS]
        known = kept[ids[kept] >= 0]
        known = known[np.argsort(ids[known])]
        distinct = list(emphasis)
        places = {distinct[number]: place for place, number in enumerate(known.tolist())}
        sequence = [places.get(word, -1) for word in words]
        pairs = np.zeros((len(known) + 1, len(known) + 1), dtype=bool)
        pairs[sequence[:-1], sequence[1:]] = True
        return QueryTerms(ids[known], weights[known] / weights[kept].sum(), pairs[:-1, :-1])

    def label_idf(self) -> Scores:
        """For each chunk, the summed IDF of the distinct terms in its label."""
        places = np.flatnonzero(self.sentences == 0)
        rows = np.searchsorted(self.token_starts, places, side="right") - 1
        rows, ids = np.divmod(np.unique(rows * len(self.keys) + self.tokens[places]), max(len(self.keys), 1))
        return np.bincount(rows, self.idf(ids), minlength=len(self)).astype(np.float32)

    def rows_with(self, term: int) -> NDArray[np.int32]:
        return self.posting_rows[self.posting_starts[term] : self.posting_starts[term + 1]]

    def scores(self, query: QueryTerms) -> Scores:
        """Every chunk's score, as a share of the most that the query could give."""
        scores = np.zeros(len(self), dtype=np.float32)
        for term, share in zip(query.ids.tolist(), query.shares, strict=True):
            postings = slice(self.posting_starts[term], self.posting_starts[term + 1])
            np.add.at(scores, self.posting_rows[postings], share * self.posting_weights[postings])
        return scores

    def hits(self, query: QueryTerms, rows: Rows) -> Hits:
        positions, candidates = spread(self.token_starts[rows], self.token_starts[rows + 1])
        tokens = self.tokens[positions]
        wanted = np.zeros(len(self.keys), dtype=bool)
        wanted[query.ids] = True
        found = np.flatnonzero(wanted[tokens])
        at = positions[found]
        return Hits(candidates[found], np.searchsorted(query.ids, tokens[found]), at, self.sentences[at].astype(int))

    def presence(self, query: QueryTerms, rows: Rows) -> Scores:
        """For each row and each term of the query, 1 if the row has it."""
        hits, present = self.hits(query, rows), np.zeros((len(rows), len(query.ids)), dtype=np.float32)
        present[hits.candidate, hits.term] = 1
        return present
