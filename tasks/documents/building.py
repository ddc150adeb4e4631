"""Build a searchable index from chunks."""

from collections.abc import Sequence

import numpy as np

from afterword.core.contexts import Context
from afterword.retrieval.context_store import ContextStore
from afterword.retrieval.documents.collection import Collection, Facts
from afterword.retrieval.documents.filters import MetadataFilter
from afterword.retrieval.documents.index import DocumentIndex
from afterword.retrieval.documents.labels import label, labelled
from afterword.retrieval.documents.lexicon import Lexicon
from afterword.retrieval.documents.reranker import Reranker
from afterword.retrieval.encoder import Vectors
from afterword.retrieval.scopes import ScopeFilter
from afterword.retrieval.vectors import VectorSearch
from afterword.settings.documents import DocumentSettings
from afterword.settings.models import ModelSettings
from afterword.tasks.documents.chunking import Document
from afterword.tasks.documents.entities import build_graph
from afterword.tasks.documents.links import Links
from afterword.tasks.documents.priors import authority, recency
from afterword.tasks.documents.reranker_export import exported_reranker
from afterword.tasks.models.embedder import Embedder

Chunked = Sequence[tuple[Document, Sequence[Context]]]
"""Documents, each with its chunks in order; at least one, and none without a chunk."""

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


def build_index(
    chunked: Chunked,
    embedder: Embedder,
    settings: DocumentSettings,
    *,
    writer: ModelSettings | None = None,
    vectors: Vectors | None = None,
) -> DocumentIndex:
    """`writer` rewrites queries if the settings ask for that. `vectors` stand in for embedding the chunks."""
    documents = [document for document, _ in chunked]
    chunks = [chunk for _, own in chunked for chunk in own]
    if vectors is None:
        vectors = embedder.passages([labelled(chunk.text, chunk.details) for chunk in chunks])
    lexicon = Lexicon.build([label(chunk.details) for chunk in chunks], [chunk.text for chunk in chunks])
    links, sizes = Links(documents), [len(own) for _, own in chunked]
    authorities = np.array([authority(document, settings) for document in documents], dtype=np.float32)
    priors = [recency(documents, settings.half_life_days), authorities, links.centrality()]
    facts = Facts(
        documents=np.repeat(np.arange(len(documents)), sizes),
        document_starts=np.cumsum([0, *sizes], dtype=np.int32),
        label_idf=lexicon.label_idf(),
        priors=np.column_stack(priors).astype(np.float32),
        background=np.median(embedder.queries(_PROBES) @ vectors.mean(axis=0), keepdims=True).clip(0, 0.9),
    )
    collection = Collection(
        ContextStore.build(chunks),
        VectorSearch.build(vectors),
        ScopeFilter.build(chunk.scope for chunk in chunks),
        MetadataFilter.build([document.filterable for document in documents]),
        lexicon,
        facts,
    )
    return DocumentIndex(
        collection,
        settings,
        embed=embedder.queries,
        graph=build_graph(chunks, facts.documents, links) if settings.hops else None,
        reranker=Reranker(exported_reranker(settings.reranker)) if settings.reranker else None,
        writer=writer if settings.expansion == "llm" else None,
    )
