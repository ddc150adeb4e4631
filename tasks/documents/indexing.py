"""Build a searchable index from chunks, with what speaks for each document whatever the query."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from fnmatch import fnmatch

import numpy as np

from afterword.retrieval.arrays import Scores
from afterword.retrieval.chunks import labelled
from afterword.retrieval.documents.collection import Collection
from afterword.retrieval.documents.filters import MetadataFilter
from afterword.retrieval.documents.index import DocumentIndex
from afterword.retrieval.documents.reranker import Reranker
from afterword.retrieval.encoder import Vectors
from afterword.settings.documents import DocumentSettings
from afterword.settings.models import ModelSettings
from afterword.tasks.documents.chunking import Chunked, Document
from afterword.tasks.documents.graph import Links, build_graph
from afterword.tasks.documents.reranker_export import exported_reranker
from afterword.tasks.models.embedder import Embedder

# About unrelated things, to find the cosine that an encoder gives to texts with nothing in common.
_PROBES = (
    "How long should bread dough rise?",
    "Who won the regional chess final?",
    "Why does my bicycle chain slip?",
    "What is the tallest kind of grass?",
    "Translate this poem into Portuguese.",
    "When is the next lunar eclipse?",
    "Is a violin harder than a flute?",
)

AUTHORITATIVE = 1.0
_UNDATED = 0.5


def build_index(
    chunked: Chunked,
    embedder: Embedder,
    settings: DocumentSettings,
    *,
    writer: ModelSettings | None = None,
    vectors: Vectors | None = None,
) -> DocumentIndex:
    """Takes at least one document, and none without a chunk. `vectors` stand in for embedding the chunks."""
    documents = [document for document, _ in chunked]
    chunks = [chunk for _, own in chunked for chunk in own]
    if vectors is None:
        vectors = embedder.passages([labelled(chunk.text, chunk.details) for chunk in chunks])
    links = Links(documents)
    authorities = [authority(document, settings) for document in documents]
    priors = [_recency(documents, settings.half_life_days), authorities, links.centrality()]
    collection = Collection.build(
        chunks,
        vectors,
        sizes=[len(own) for _, own in chunked],
        metadata=MetadataFilter.build([document.filterable for document in documents]),
        priors=np.array(priors, dtype=np.float32).T.copy(),
        background=np.median(embedder.queries(_PROBES) @ vectors.mean(axis=0), keepdims=True).clip(0, 0.9),
    )
    return DocumentIndex(
        collection,
        settings,
        embed=embedder.queries,
        graph=build_graph(chunks, collection.facts.documents, links) if settings.hops else None,
        reranker=Reranker(exported_reranker(settings.reranker)) if settings.reranker else None,
        writer=writer if settings.expansion == "llm" else None,
    )


def authority(document: Document, settings: DocumentSettings) -> float:
    """1 for an authoritative document; otherwise what its metadata states, from 0 to 1."""
    names = filter(None, (document.id, document.source))
    if any(fnmatch(name, pattern) for name in names for pattern in settings.authoritative):
        return AUTHORITATIVE
    stated = str(document.metadata.get("authority", document.metadata.get("authoritative"))).casefold()
    with suppress(ValueError):
        return min(AUTHORITATIVE, max(0.0, float(stated)))
    return float(stated in ("true", "yes"))


def _recency(documents: Sequence[Document], half_life_days: float) -> Scores:
    """Ages count back from the newest document, so that the ranking does not drift while nothing changes."""
    times = np.array([_written_at(document) for document in documents])
    newest = times[times <= datetime.now(UTC).timestamp()].max(initial=0)
    days = np.maximum(newest - times, 0) // 86_400
    halved: Scores = np.nan_to_num(0.5 ** (days / half_life_days), nan=_UNDATED).astype(np.float32)
    return halved


def _written_at(document: Document) -> float:
    """A date in the metadata counts before the timestamp, which may only be that of a copied file."""
    for stated in (document.metadata.get("updated"), document.metadata.get("date"), document.timestamp):
        with suppress(ValueError, OverflowError):
            moment = datetime.fromisoformat(str(stated))
            return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    return np.nan
