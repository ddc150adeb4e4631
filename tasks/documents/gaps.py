"""Knowledge gaps: clusters of failed queries that no document covers."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from afterword.core.hashing import digest
from afterword.core.text import is_label
from afterword.retrieval.arrays import Rows
from afterword.retrieval.documents.index import DocumentIndex
from afterword.retrieval.encoder import Vectors, normalise
from afterword.tasks.documents.attribution import Attribution

_GAP = "gap-"
"""Begins the id of a gap, which is also the id of the document that answers it."""

_SAME_GAP = 0.55
# A correction with less of it in any chunk says something that the documents do not.
_ABSENT = 0.3


def find_gaps(index: DocumentIndex, attributions: Sequence[Attribution]) -> Iterator[dict[str, Any]]:
    """Yield a row for each query in a gap. A gap is named after its oldest query, so that it keeps its id."""
    by_tenant: dict[str, list[Attribution]] = defaultdict(list)
    for each in attributions:
        if _uncovered(each, index.settings.enough_relevance(each.searched)):
            by_tenant[each.step.key[0]].append(each)
    for tenant, failed in by_tenant.items():
        vectors = np.array([each.query.vector for each in failed])
        for members in _clusters(index, vectors):
            name = _GAP + digest(failed[members[0]].step.key, length=10)
            middle = normalise(vectors[members].mean(axis=0))
            for each in (failed[member] for member in members):
                yield {
                    "tenant": tenant,
                    "interaction_id": each.step.id,
                    "gap_id": name,
                    "centrality": float(each.query.vector @ middle),
                    "nearest_document": each.nearest_document,
                    "relevance": each.relevance,
                }


def _uncovered(found: Attribution, enough: float) -> bool:
    step = found.step
    if found.answering or (step.good and not step.corrected):
        return False
    absent = step.good and not is_label(step.good.text) and found.backing is not None and found.backing < _ABSENT
    return found.relevance < enough or (bool(absent) and not (found.nearest_document or "").startswith(_GAP))


def _clusters(index: DocumentIndex, vectors: Vectors) -> list[Rows]:
    """Each query joins the cluster whose middle is nearest, or starts one."""
    sums, middles = np.zeros_like(vectors), np.zeros_like(vectors)
    members: list[list[int]] = []
    for row, vector in enumerate(vectors):
        closeness = index.collection.closeness(middles[: len(members)] @ vector)
        cluster = int(closeness.argmax()) if closeness.max(initial=0) >= _SAME_GAP else len(members)
        if cluster == len(members):
            members.append([])
        members[cluster].append(row)
        sums[cluster] += vector
        middles[cluster] = normalise(sums[cluster])
    return [np.array(rows) for rows in members]
