"""Afterword's side of the benchmarks: an index without feedback, and one that has learned from a log."""

import json
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from afterword.core.contexts import Context
from afterword.retrieval.documents.index import DocumentIndex
from afterword.retrieval.query import Query
from afterword.retrieval.retriever import Index, Retriever
from afterword.serving.client import Afterword, load
from afterword.settings.documents import DocumentSettings
from afterword.settings.layout import Layout
from afterword.storage.workspace import Workspace
from afterword.tasks.credit.stage import assign_credit
from afterword.tasks.documents.chunking import Chunker, Document
from afterword.tasks.documents.indexing import build_index
from afterword.tasks.documents.stage import index_documents
from afterword.tasks.release.artifacts import add_version
from afterword.tasks.release.versions import serve_version
from afterword.tasks.run import recorded_run
from benchmarks.common import afterword
from benchmarks.documents.corpora import PASSAGES, Passage, Question, Rankings, shared_embedder


def untaught(documents: Iterable[Document], **settings: Any) -> DocumentIndex:
    embedder, chosen = shared_embedder(), DocumentSettings(**settings)
    chunker = Chunker(embedder.folder, chosen.chunk_tokens)
    return build_index([(document, chunker.chunks(document)) for document in documents], embedder, chosen)


def taught(documents: Iterable[Document], log: Iterable[Mapping[str, Any]]) -> DocumentIndex:
    """Ingest with the command line, then run the credit and documents stages."""
    rows = {"documents": [{"id": d.id, "title": d.title, "text": d.text} for d in documents], "interactions": log}
    with tempfile.TemporaryDirectory() as folder:
        workspace = Workspace(Path(folder, "workspace"))
        for kind, records in rows.items():
            (path := Path(folder, f"{kind}.jsonl")).write_text("".join(json.dumps(row) + "\n" for row in records))
            afterword(workspace.root, "ingest", path, "--kind", kind)
        with recorded_run(workspace, "benchmark") as run:
            assign_credit(run)
            vars(run)["embedder"] = shared_embedder()  # Its cache has the chunks already.
            index = index_documents(run).index
    assert index is not None
    return index


@contextmanager
def serving(index: Index) -> Iterator[Afterword]:
    with tempfile.TemporaryDirectory() as folder:
        workspace, retriever = Workspace(Path(folder)), Retriever({"document": index}, Layout())
        serve_version(workspace, add_version(workspace, retriever, shared_embedder(), gate="unverified"))
        with load(folder, strict=True) as aw:
            yield aw


def searched(index: DocumentIndex, questions: Sequence[Question], count: int = PASSAGES) -> list[list[Context]]:
    texts = [question.text for question in questions]
    return [index.search(Query(text, vector), count) for text, vector in zip(texts, index.embed(texts), strict=True)]


def rankings(index: DocumentIndex, questions: Sequence[Question]) -> Rankings:
    return [[Passage.of(chunk) for chunk in chunks] for chunks in searched(index, questions)]


def interaction(question: Question, chunks: Sequence[Context], response: str, *, corrects: bool) -> dict[str, Any]:
    """A row of the log, rated by whether the response is the labelled answer."""
    right = response == question.answer
    row = {"id": question.id, "query": question.text, "response": response, "score": int(right)}
    row["contexts"] = [{"id": chunk.id, "kind": "document"} for chunk in chunks]
    return row | ({"correction": question.answer} if corrects and not right else {})


def read_out(question: Question, chunks: Sequence[Context]) -> str:
    """A simulated reader: it gives the answer if a chunk has it, and otherwise the opening of the first chunk."""
    if any(question.met(Passage.of(chunk)) for chunk in chunks):
        return question.answer
    return " ".join(chunks[0].text.split()[:20]) if chunks else "I don't know."
