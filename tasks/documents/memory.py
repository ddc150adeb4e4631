"""Sum up what outcomes showed into the experience that an index serves with."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from afterword.core.contexts import Scope
from afterword.retrieval.documents.arrays import Scores
from afterword.retrieval.documents.collection import Collection
from afterword.retrieval.documents.experience import Experience, Record, user_key
from afterword.retrieval.scopes import Rows, ScopeFilter
from afterword.retrieval.vectors import VectorSearch
from afterword.tasks.documents.lessons import Lesson
from afterword.tasks.documents.trust import Verdict, weighed

# Each sum counts this many neutral outcomes too, so that one verdict moves little.
_CHUNK_PRIOR, _DOCUMENT_PRIOR = 1.0, 3.0


def remembered(collection: Collection, lessons: Sequence[Lesson]) -> Experience | None:
    """A verdict reaches only its tenant until another agrees, and one that is not shared only its user or session."""
    verdicts = weighed(lessons)
    reach = [(v, scope) for v in verdicts if (scope := _reach(v.lesson.step.asker, v.shared)) is not None]
    if not reach:
        return None
    reach.sort(key=lambda pair: user_key(pair[0].lesson.step.asker))
    rows, gains = _votes(collection, [verdict for verdict in verdicts if verdict.shared])
    documents = collection.facts.documents
    record = Record(
        utility=_shrunk(rows, gains, len(documents), _CHUNK_PRIOR),
        standing=_shrunk(documents[rows], gains, len(collection.facts.priors), _DOCUMENT_PRIOR),
        rows=np.array([verdict.row for verdict, _ in reach]),
        gains=np.array([verdict.gain for verdict, _ in reach], dtype=np.float32),
        users=np.array([user_key(verdict.lesson.step.asker) for verdict, _ in reach], dtype=np.int64),
    )
    questions = VectorSearch.build(np.array([verdict.lesson.vector for verdict, _ in reach]))
    return Experience(record, questions, ScopeFilter.build(scope for _, scope in reach))


def _reach(asker: Scope, confirmed: bool) -> Scope | None:
    shared = Scope(tenant=asker.tenant, task=asker.task)
    return shared if confirmed else shared.kept_to(asker.user_id, asker.session_id)


def _votes(collection: Collection, verdicts: Sequence[Verdict]) -> tuple[Rows, Scores]:
    """What counts for every asker: one vote for each voter and chunk."""
    tenants: dict[tuple[int, bool], set[str | None]] = defaultdict(set)
    for verdict in verdicts:
        tenants[verdict.side].add(verdict.lesson.step.asker.tenant)
    votes: dict[tuple[int, str | None, str], float] = defaultdict(float)
    for verdict in verdicts:
        step = verdict.lesson.step
        if len(tenants[verdict.side]) > 1 or step.asker.tenant == collection.contexts[verdict.row].scope.tenant:
            votes[verdict.row, step.asker.tenant, step.voter] += verdict.gain
    rows = np.array([row for row, _, _ in votes], dtype=np.int64)
    return rows, np.fromiter(votes.values(), dtype=np.float32).clip(-1, 1)


def _shrunk(owners: Rows, gains: Scores, size: int, prior: float) -> Scores:
    return (np.bincount(owners, gains, size) / (np.bincount(owners, abs(gains), size) + prior)).astype(np.float32)
