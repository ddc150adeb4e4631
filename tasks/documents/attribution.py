"""Trace an outcome to chunks: the one that holds a good answer helped, and the one that holds a bad answer misled."""

from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace

import numpy as np

from afterword.core.progress import counting
from afterword.core.steps import Key, Step
from afterword.retrieval.arrays import Rows, Scores, highest
from afterword.retrieval.documents.bm25 import Bm25Index
from afterword.retrieval.documents.claims import claims_in
from afterword.retrieval.documents.index import DocumentIndex
from afterword.retrieval.documents.ranking import Ranking
from afterword.retrieval.documents.terms import is_figure, terms
from afterword.retrieval.query import Query, embed_conversations
from afterword.tasks.documents.chunking import CHUNK

_HOLDS = 0.6
_MOST_SENTENCES = 8
_FOUND_BY_ANSWER = 8
# Where the log does not say what was served, the app is taken to have seen this many of the best chunks.
_LIKELY_SERVED = 5
# What the served chunks share between them when the response's words point to none.
_BY_PRESENCE = 0.5
_MISSING_FIGURE = 0.5

Measured = Mapping[Key, Mapping[str, float]]
"""For an interaction, the gain from -1 to 1 that a scorer measured for some chunks."""


@dataclass(frozen=True)
class Attribution:
    """What one step says of the chunks, which are named by their rows in the index."""

    step: Step
    query: Query
    gains: Mapping[int, float] = field(default_factory=dict)
    """Above 0 a row helped, below 0 it misled."""
    traced: bool = False
    """Whether the response's words point to those rows. Otherwise they were merely served."""
    answering: Sequence[int] = ()
    """The rows that hold the good response."""
    backing: float | None = None
    """The most of any sentence of the good response that one chunk holds; None if there is nothing to look for."""
    nearest_document: str | None = None
    relevance: float = 0.0
    """Of the most relevant chunk, which is in `nearest_document`."""
    searched: int = 0
    """How many chunks the asker may see."""


def attribute(index: DocumentIndex, steps: Sequence[Step]) -> list[Attribution]:
    """Takes an index without feedback, so that no attribution depends on the other outcomes."""
    if not steps:
        return []
    # A log seldom says which groups its asker was in. Serving still checks them for every chunk.
    groups = tuple(sorted({group for scope in index.scopes.scopes for group in scope.groups}))
    vectors, row_of = embed_conversations(index.embed, [step.messages for step in steps]), _rows_by_id(index)
    attributions = []
    with counting("tracing outcomes to documents", len(steps)) as advance:
        for step, vector in zip(steps, vectors, strict=True):
            query = Query(step.query, vector, replace(step.asker, groups=groups), step.messages)
            attributions.append(_attribute(index, step, query, [row_of[n] for n in step.served if n in row_of]))
            advance(1)
    return attributions


def with_gains(index: DocumentIndex, attributions: Sequence[Attribution], measured: Measured) -> Iterator[Attribution]:
    """Those that bear on some chunk. A measured gain counts where the response's words did not point to it."""
    row_of = _rows_by_id(index)
    for each in attributions:
        scored = {row_of[n]: g * each.step.weight for n, g in measured.get(each.step.key, {}).items() if n in row_of}
        if gains := {**scored, **each.gains}:
            yield replace(each, gains=gains)


def _rows_by_id(index: DocumentIndex) -> dict[str, int]:
    return {chunk.id: row for row, chunk in enumerate(index.contexts)}


def _attribute(index: DocumentIndex, step: Step, query: Query, logged: list[int]) -> Attribution:
    """`logged` are the rows that the log says were served."""
    search, bm25 = index.prepare(query), index.collection.bm25
    rows = np.union1d(search.gather(1), np.array(logged, dtype=np.int64))
    if step.good:
        by_answer = bm25.scores(bm25.parse(f"{step.query}\n{step.good.text}")) * search.admitted
        rows = np.union1d(rows, highest(by_answer, _FOUND_BY_ANSWER))
    ranking = Ranking.of(search.describe(rows), index.weights)
    if not len(ranking):
        return Attribution(step, query)
    asked = set(terms(step.query))
    good, bad = (_held(bm25, text, asked, ranking.rows) for text in (step.good.text, step.bad.text))
    relevant = ranking.relevance >= index.settings.min_relevance / 2
    served = logged or _of_named_documents(index, step, ranking)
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
    return Attribution(
        step,
        query,
        gains={row: float(gain * step.weight) for row, gain in gains.items()},
        traced=bool(answering or misleading),
        answering=sorted(answering),
        backing=float(good.max()) if len(good) else None,
        nearest_document=index.contexts[int(ranking.rows[nearest])].sources[0],
        relevance=float(ranking.relevance[nearest]),
        searched=search.selection.count,
    )


def _of_named_documents(index: DocumentIndex, step: Step, ranking: Ranking) -> list[int]:
    """An app with a retriever of its own logs the ids of documents. Their best chunks stand in."""
    rows = ranking.rows.tolist() if step.served else []
    return [row for row in rows if index.contexts[row].sources[0] in step.served][:_LIKELY_SERVED]


def _held(bm25: Bm25Index, response: str | None, asked: Set[str], rows: Rows) -> Scores:
    """For each sentence that says more than the question did, the share of what it adds that each row has."""
    added = ([term for term in terms(claim.words) if term not in asked] for claim in claims_in(response or ""))
    sentences = sorted(filter(None, added), key=len, reverse=True)[:_MOST_SENTENCES]
    held = np.zeros((len(sentences), len(rows)), dtype=np.float32)
    for number, words in enumerate(sentences):
        wanted = bm25.weighed(words)
        present, figures = bm25.presence(wanted, rows), bm25.ids_of(set(filter(is_figure, words)))
        has_figures = present[:, np.isin(wanted.ids, figures)].sum(axis=1) == len(figures)
        held[number] = present @ wanted.shares * np.where(has_figures, 1, _MISSING_FIGURE)
    return held


def _holders(held: Scores, ranking: Ranking) -> set[int]:
    """For each sentence, one row that holds it. Among rows that hold it alike, the one that fits the question."""
    best = np.where(held >= _HOLDS, 2 * held + ranking.scores, -np.inf).argmax(axis=1)
    return set(ranking.rows[best[held.max(axis=1) >= _HOLDS]].tolist())
