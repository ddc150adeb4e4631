"""Retrieval by similarity alone: every good response and every chunk, with no curation, bias or instruction."""

from dataclasses import replace

from afterword.core.contexts import Context, Kind, Scope
from afterword.retrieval.documents.labels import labelled
from afterword.retrieval.index import ContextIndex, Entry
from afterword.retrieval.query import embed_conversations
from afterword.retrieval.retriever import Retriever
from afterword.settings.layout import Layout
from afterword.tasks.models.embedder import Embedder
from afterword.tasks.run import Run
from afterword.tasks.warehouse.catalogue import read_records
from afterword.tasks.warehouse.steps import load_steps


def similarity_retriever(run: Run, embedder: Embedder, layout: Layout) -> Retriever:
    with run.warehouse() as db:
        steps = [step for step in load_steps(db, run.settings.optimize.max_interactions) if step.good]
        chunks = [listing for listing in read_records(db, ["document"]).values() if listing.status == "active"]
    examples = [
        Context(
            c.id,
            "example",
            c.query,
            c.good.text,
            (c.id,),
            scope=Scope(c.asker.tenant, c.visible_to or (), c.asker.task),
        )
        for c in steps
    ]
    tasks: list[str | None] = [*run.settings.documents.tasks] or [None]
    passages = embedder.passages([labelled(chunk.context.text, chunk.details) for chunk in chunks])
    entries: dict[Kind, list[Entry]] = {
        "example": [
            Entry(context, vector[None])
            for context, vector in zip(
                examples, embed_conversations(embedder.queries, [c.messages for c in steps]), strict=True
            )
        ],
        "document": [
            Entry(
                replace(chunk.context, details=chunk.details, scope=replace(chunk.context.scope, task=task)),
                vector[None],
            )
            for chunk, vector in zip(chunks, passages, strict=True)
            for task in tasks
        ],
    }
    return Retriever({kind: ContextIndex.build(found) for kind, found in entries.items() if found}, layout)
