"""Trace an outcome to chunks: the one that holds a good answer helped, and the one that holds a bad answer misled."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from afterword.core.steps import Step
from afterword.retrieval.documents.arrays import Scores, highest
from afterword.retrieval.documents.index import DocumentIndex
from afterword.retrieval.documents.lexicon import Lexicon
from afterword.retrieval.documents.ranking import Ranking
from afterword.retrieval.documents.sentences import claims_in
from afterword.retrieval.documents.terms import is_figure, terms
from afterword.retrieval.encoder import Vectors
from afterword.retrieval.query import Query
from afterword.retrieval.scopes import Rows
from afterword.tasks.documents.chunking import CHUNK

_HOLDS = 0.6
_MOST_SENTENCES = 8
_FOUND_BY_ANSWER = 8
# Where the log does not say what was served, the app is taken to have seen this many of the best chunks.
_LIKELY_SERVED = 5
# What the served chunks share between them when the response's words point to none.
_BY_PRESENCE = 0.5
_MISSING_FIGURE = 0.5


@dataclass(frozen=True)
class Finding:
    gains: Mapping[int, float]
    """By row: above 0 it helped, below 0 it misled."""
    traced: bool
    """Whether the response's words point to those rows. Otherwise they were merely served."""
    answering: Sequence[int]
    """The rows that hold the good response."""
    backing: float | None
    """The most of any sentence of the good response that one chunk holds; None if there is nothing to look for."""
    nearest: int | None
    relevance: float
    searched: int
    """How many chunks the asker may see."""


class Examiner:
    """Takes an index without experience, so that a finding does not depend on the other outcomes."""

    def __init__(self, index: DocumentIndex) -> None:
        self.index = index
        # A log seldom says which groups its asker was in. Serving still checks them for every chunk.
        self._groups = tuple(sorted({group for scope in index.collection.scopes.scopes for group in scope.groups}))

    @cached_property
    def row_of(self) -> dict[str, int]:
        return {chunk.id: row for row, chunk in enumerate(self.index.collection.contexts)}

    def query(self, step: Step, vector: Vectors) -> Query:
        return Query(step.query, vector, replace(step.asker, groups=self._groups), step.messages)

    def examine(self, step: Step, vector: Vectors) -> Finding:
        search, lexicon = self.index.searching(self.query(step, vector)), self.index.collection.lexicon
        known = [self.row_of[name] for name in step.served if name in self.row_of]
        rows = np.union1d(search.found(1), np.array(known, dtype=np.int64))
        if step.good:
            by_answer = lexicon.bm25(lexicon.parse(f"{step.query}\n{step.good.text}")) * search.admitted
            rows = np.union1d(rows, highest(by_answer, _FOUND_BY_ANSWER))
        ranking = Ranking.of(search.described(rows), self.index.weights)
        if not len(ranking):
            return Finding({}, False, (), None, None, 0.0, 0)
        asked = set(terms(step.query))
        good, bad = (_held(lexicon, text, asked, ranking.rows) for text in (step.good.text, step.bad.text))
        relevant = ranking.relevance >= self.index.settings.min_relevance / 2
        served = known or self._of_named_documents(step, ranking)
        is_told = served or any(name.startswith(CHUNK) for name in step.served)
        seen = np.isin(ranking.rows, served if is_told else ranking.rows[:_LIKELY_SERVED])
        answering = _holders(good * relevant, ranking)
        # A chunk that has the good answer too was misread, and is not to blame.
        blameless = good.max(axis=0, initial=0) >= np.maximum(bad.max(axis=0, initial=0), _HOLDS)
        misleading = _holders(bad * (seen & relevant), ranking) - set(ranking.rows[blameless].tolist())
        gains = dict.fromkeys(misleading, -1.0) | dict.fromkeys(answering, 1.0)
        if not gains and served:
            shares = 1 / np.arange(1, len(served) + 1) ** 2
            gains = dict(zip(served, (-1 if step.bad else 1) * _BY_PRESENCE * shares / shares.sum(), strict=True))
        nearest = int(ranking.relevance.argmax())
        return Finding(
            {row: float(gain * step.weight) for row, gain in gains.items()},
            bool(answering or misleading),
            sorted(answering),
            float(good.max()) if len(good) else None,
            int(ranking.rows[nearest]),
            float(ranking.relevance[nearest]),
            search.selection.count,
        )

    def _of_named_documents(self, step: Step, ranking: Ranking) -> list[int]:
        """An app with a retriever of its own logs the ids of documents. Their best chunks stand in."""
        rows = ranking.rows.tolist() if step.served else []
        return [row for row in rows if self.index.contexts[row].sources[0] in step.served][:_LIKELY_SERVED]


def _held(lexicon: Lexicon, response: str | None, asked: Set[str], rows: Rows) -> Scores:
    """For each sentence that says more than the question did, the share of what it adds that each row has."""
    added = ([term for term in terms(claim.words) if term not in asked] for claim in claims_in(response or ""))
    sentences = sorted(filter(None, added), key=len, reverse=True)[:_MOST_SENTENCES]
    held = np.zeros((len(sentences), len(rows)), dtype=np.float32)
    for number, words in enumerate(sentences):
        wanted = lexicon.weighed(words)
        present, figures = lexicon.presence(wanted, rows), lexicon.ids_of(set(filter(is_figure, words)))
        has_figures = present[:, np.isin(wanted.ids, figures)].sum(axis=1) == len(figures)
        held[number] = present @ wanted.shares * np.where(has_figures, 1, _MISSING_FIGURE)
    return held


def _holders(held: Scores, ranking: Ranking) -> set[int]:
    """For each sentence, one row that holds it. Among rows that hold it alike, the one that fits the question."""
    best = np.where(held >= _HOLDS, 2 * held + ranking.scores, -np.inf).argmax(axis=1)
    return set(ranking.rows[best[held.max(axis=1) >= _HOLDS]].tolist())
