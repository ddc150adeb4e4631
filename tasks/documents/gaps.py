"""Knowledge gaps: clusters of failed queries that no document covers."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from afterword.core.hashing import digest
from afterword.core.steps import Step
from afterword.core.text import is_label
from afterword.retrieval.documents.index import DocumentIndex
from afterword.retrieval.encoder import Vectors, normalise
from afterword.retrieval.scopes import Rows
from afterword.tasks.documents.evidence import Finding
from afterword.tasks.documents.study import Examined

_GAP = "gap-"
"""Begins the id of a gap, which is also the id of the document that answers it."""

_SAME_GAP = 0.55
# A correction with less of it in any chunk says something that the documents do not.
_ABSENT = 0.3


def find_gaps(index: DocumentIndex, examined: Sequence[Examined]) -> Iterator[dict[str, Any]]:
    """Yield a row for each query in a gap. A gap is named after its oldest query, so that it keeps its id."""
    by_tenant: dict[str, list[Examined]] = defaultdict(list)
    for step, vector, finding in examined:
        nearest = None if finding.nearest is None else index.contexts[finding.nearest].sources[0]
        if _uncovered(step, finding, nearest, index.settings.enough_relevance(finding.searched)):
            by_tenant[step.key[0]].append((step, vector, finding))
    for tenant, failed in by_tenant.items():
        vectors = np.array([vector for _, vector, _ in failed])
        for members in _clusters(index, vectors):
            name = _GAP + digest(failed[members[0]][0].key, length=10)
            middle = normalise(vectors[members].mean(axis=0))
            for step, vector, finding in (failed[member] for member in members):
                nearest = None if finding.nearest is None else index.contexts[finding.nearest].sources[0]
                yield {
                    "tenant": tenant,
                    "interaction_id": step.id,
                    "gap_id": name,
                    "centrality": float(vector @ middle),
                    "nearest_document": nearest,
                    "relevance": finding.relevance,
                }


def _uncovered(step: Step, finding: Finding, nearest: str | None, enough: float) -> bool:
    if finding.answering or (step.good and not step.corrected):
        return False
    absent = step.good and not is_label(step.good.text) and finding.backing is not None and finding.backing < _ABSENT
    return finding.relevance < enough or (bool(absent) and not (nearest or "").startswith(_GAP))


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
