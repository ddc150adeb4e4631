"""A small bank's handbook, and the steps from the warehouse to a served version."""

import json

from afterword.core.contexts import Scope
from afterword.retrieval.query import Query, embed_conversations
from afterword.retrieval.retriever import Retriever
from afterword.tasks.credit.stage import assign_credit
from afterword.tasks.documents.stage import index_documents
from afterword.tasks.release.artifacts import add_version
from afterword.tasks.release.versions import serve_version
from tests.support.shortcuts import kept_open
from tests.support.workspaces import insert, select

HANDBOOK = {
    "refunds": "Refunds reach your account within 5 working days. They go to the card that you paid with.",
    "delivery": "A new card is sent by post and arrives within a week. Express delivery costs 12 euros.",
    "pin": "You can change your PIN at any cash machine. Three wrong tries block the card.",
    "travel": "Payments abroad are converted at the interbank rate. We do not charge a fee on weekends.",
}


def add_documents(workspace, texts=HANDBOOK, **fields):
    """Add documents, in place of any with the same id. A value is a text, or a dict of columns."""
    rows = [{"id": key, **fields, **(v if isinstance(v, dict) else {"text": v})} for key, v in texts.items()]
    select(workspace, "delete from store.documents where list_contains(?, id)", [list(texts)])
    insert(workspace, "documents", [{**row, "metadata": json.dumps(row.get("metadata", {}))} for row in rows])


def add_outcomes(run, rows):
    """Each row is an interaction with its `score` or `correction`, and perhaps `trusted`."""
    [(start,)] = select(run.workspace, "select count(*) from store.interactions")
    interactions = [{"id": f"i{number}", **row} for number, row in enumerate(rows, start)]
    outcomes = [
        {"interaction_id": row["id"], "tenant": row.get("tenant", ""), "timestamp": row.get("timestamp")}
        | {name: row.pop(name) for name in ("score", "correction", "trusted") if name in row}
        for row in interactions
    ]
    insert(run.workspace, "interactions", interactions)
    insert(run.workspace, "outcomes", outcomes)
    with kept_open(run.workspace):
        assign_credit(run)


def update(run):
    with kept_open(run.workspace):
        return index_documents(run)


def publish_documents(run):
    retriever = Retriever({"document": update(run).index}, run.settings.composer)
    version = add_version(run.workspace, retriever, run.embedder, gate="unverified")
    serve_version(run.workspace, version)


def search(index, text, count=3, where=None, history=(), excluded=(), **asker):
    messages = [*history, {"role": "user", "content": text}]
    [vector] = embed_conversations(index.embed, [messages])
    return index.search(Query(text, vector, Scope(**asker), messages, set(excluded), where), count)


def found(index, text, *arguments, **options):
    return [chunk.sources[0] for chunk in search(index, text, *arguments, **options)]
