"""Cut contexts out of a loaded index. What stays keeps its vectors, so no model is needed."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from afterword.core.contexts import Context
from afterword.retrieval.arrays import Mask
from afterword.retrieval.context_store import ContextStore
from afterword.retrieval.documents.collection import Collection
from afterword.retrieval.documents.graph import Graph
from afterword.retrieval.documents.index import DocumentIndex
from afterword.retrieval.encoder import Vectors
from afterword.retrieval.index import ContextIndex
from afterword.retrieval.scopes import ScopeFilter
from afterword.retrieval.vectors import VectorSearch

_SAME_VECTOR = 0.9995


def cut_contexts(
    index: ContextIndex, remainders: Sequence[Context | None], keys: Vectors | None
) -> ContextIndex | None:
    """`remainders` has each context as it stays, or None. Rows that are one of `keys` go too. None if all go."""
    rows = np.array([context is not None for context in remainders])[index.owners]
    if keys is not None:
        rows &= (index.vectors.matrix[:, :-1] @ keys.T).max(axis=1) < _SAME_VECTOR
    # A context that has only withheld vectors left would never be found.
    kept = np.unique(index.owners[rows & np.isfinite(index.floors)])
    rows &= np.isin(index.owners, kept)
    contexts = [context for owner in kept.tolist() if (context := remainders[owner])]
    if not contexts:
        return None
    if rows.all() and contexts == list(index.contexts):
        return index
    owners = np.searchsorted(kept, index.owners[rows])
    return replace(
        index,
        contexts=ContextStore.build(contexts),
        vectors=VectorSearch.build(index.vectors.matrix[rows]),
        scopes=ScopeFilter.build(contexts[owner].scope for owner in owners.tolist()),
        owners=owners,
        floors=index.floors[rows],
        biases=index.biases[kept],
        suitability=index.suitability and index.suitability.only(kept),
    )


def cut_chunks(index: DocumentIndex, remainders: Sequence[Context | None], *, asked: bool) -> DocumentIndex | None:
    """`asked`: interactions are erased. The index's feedback holds their vectors, and is left to the next run."""
    chunks = [chunk for chunk in remainders if chunk]
    if not chunks:
        return None
    if len(chunks) == len(remainders):
        return replace(index, feedback=None) if asked and index.feedback else index
    old, rows = index.collection, np.array([chunk is not None for chunk in remainders])
    documents, sizes = np.unique(old.facts.documents[rows], return_counts=True)
    collection = Collection.build(
        chunks,
        old.vectors.matrix[rows],
        sizes=sizes.tolist(),
        metadata=old.metadata.only(documents.tolist()),
        priors=old.facts.priors[documents],
        background=old.facts.background,
    )
    return replace(index, collection=collection, feedback=None, graph=index.graph and _cut_graph(index.graph, rows))


def _cut_graph(graph: Graph, rows: Mask) -> Graph:
    mention_counts, reachable = np.diff(graph.mention_starts), rows[graph.targets]
    return Graph(
        mention_starts=np.cumsum([0, *mention_counts[rows]]),
        mentions=graph.mentions[np.repeat(rows, mention_counts)],
        target_starts=np.cumsum(np.pad(reachable, (1, 0)), dtype=np.int64)[graph.target_starts],
        targets=(np.cumsum(rows) - 1)[graph.targets[reachable]],
        strengths=graph.strengths[reachable],
    )
