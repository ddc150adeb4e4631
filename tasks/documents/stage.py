"""The documents stage: chunk, embed and index what the warehouse holds."""

from collections.abc import Iterator, Set
from dataclasses import asdict, dataclass

from afterword.documents.labels import labelled
from afterword.hashing import digest
from afterword.index import ContextIndex, Entry
from afterword.retriever import Index
from afterword.summary import plural
from afterword.tasks.documents.chunking import Chunker
from afterword.tasks.documents.store import chunk_statuses, keep_chunks, read_documents
from afterword.tasks.retriever.embedder import Embedder
from afterword.tasks.warehouse.runs import Run


@dataclass(frozen=True)
class DocumentUpdate:
    index: Index | None
    fingerprint: str
    documents: int = 0
    added: int = 0
    retired: int = 0

    def lines(self) -> Iterator[str]:
        if self.documents or self.retired:
            yield (
                f"Documents: {self.documents:,} in {plural(len(self.index or ()), 'chunk')} "
                f"({self.added:,} new, {self.retired:,} retired)."
            )


def index_documents(run: Run, embedder: Embedder, *, held_out: Set[tuple[str, str]] = frozenset()) -> DocumentUpdate:
    """`held_out` are (tenant, interaction id) pairs whose outcomes must not be learned from."""
    settings = run.settings.documents
    with run.warehouse() as db:
        documents = read_documents(db)
    chunker = Chunker(embedder.folder if documents else None, settings.chunk_tokens, embedder.settings.passage_prefix)
    chunks = [chunk for document in documents for chunk in chunker.chunks(document)]
    with run.warehouse() as db:
        before = {key for key, status in chunk_statuses(db).items() if status == "active"}
        keep_chunks(db, chunks, run.id)
        active = {key for key, status in chunk_statuses(db).items() if status == "active"}
    chunks = [chunk for chunk in chunks if chunk.id in active]
    index = None
    if chunks:
        vectors = embedder.passages([labelled(chunk.text, chunk.details) for chunk in chunks])
        entries = [Entry(c, v[None], floor=settings.min_relevance) for c, v in zip(chunks, vectors, strict=True)]
        index = ContextIndex.build(entries)
    fingerprint = digest([asdict(chunk) for chunk in chunks], settings.model_dump()) if chunks else ""
    return DocumentUpdate(index, fingerprint, len(documents), len(active - before), len(before - active))
