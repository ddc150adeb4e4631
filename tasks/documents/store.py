"""Read documents and their outcomes from the warehouse, and keep their chunks, verdicts and gaps there."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from afterword.core.contexts import Context, Scope
from afterword.core.steps import Key, Step
from afterword.core.values import mapping
from afterword.retrieval.documents.index import DocumentIndex
from afterword.retrieval.documents.ranking import SIGNALS
from afterword.sql import sql_step
from afterword.tasks.documents.attribution import Attribution, Measured
from afterword.tasks.documents.chunking import Document
from afterword.tasks.warehouse.statements import Connection, records, transaction

_TEXT, _TEXTS, _NUMBER = pl.String(), pl.List(pl.String), pl.Float64()
_CHUNKS = pl.Schema(
    {"tenant": _TEXT, "id": _TEXT, "text": _TEXT, "sources": _TEXTS, "groups": _TEXTS}
    | {"user_id": _TEXT, "details": _TEXT}
)
_INTERACTION = {"tenant": _TEXT, "interaction_id": _TEXT}
_VERDICTS = pl.Schema({**_INTERACTION, "context_id": _TEXT, "gain": _NUMBER, "traced": pl.Boolean()})
_GAPS = pl.Schema(
    {**_INTERACTION, "gap_id": _TEXT, "centrality": _NUMBER, "nearest_document": _TEXT, "relevance": _NUMBER}
)
_BIASES = pl.Schema({"id": _TEXT, "bias": _NUMBER})


def read_documents(db: Connection) -> list[Document]:
    return [
        Document(
            row["id"],
            row["text"],
            row["title"],
            row["source"],
            row["timestamp"],
            Scope(tenant=row["tenant"] or None, groups=tuple(row["groups"] or ()), user_id=row["user_id"]),
            mapping(row["metadata"]),
        )
        for row in records(db, sql_step("documents_current"))
    ]


def active_chunks(db: Connection) -> set[str]:
    rows = db.execute("select id from store.contexts where kind = 'document' and status = 'active'").fetchall()
    return {name for (name,) in rows}


def keep_chunks(db: Connection, chunks: Sequence[Context], run_id: str) -> None:
    """Add the new chunks, and retire those that no document has any longer."""
    rows = [
        (
            chunk.scope.tenant or "",
            chunk.id,
            chunk.text,
            list(chunk.sources),
            list(chunk.scope.groups) or None,
            chunk.scope.user_id,
            json.dumps(chunk.details),
        )
        for chunk in chunks
    ]
    db.register("chunks", pl.DataFrame(rows, schema=_CHUNKS, orient="row"))
    db.execute(sql_step("documents_keep_chunks"), {"run_id": run_id})


def read_abstentions(db: Connection, limit: int) -> list[Step]:
    """Oldest first. They have neither a good response nor a bad one."""
    rows = db.execute(sql_step("documents_abstentions"), {"limit": limit}).fetchall()
    return [Step(name, query, asker=Scope(tenant or None, (), *asker)) for tenant, name, query, *asker in rows[::-1]]


def read_measured(db: Connection) -> Measured:
    measured: dict[Key, dict[str, float]] = defaultdict(dict)
    for tenant, interaction_id, context_id, gain in db.execute(sql_step("documents_measured")).fetchall():
        measured[tenant, interaction_id][context_id] = gain
    return measured


def keep_findings(
    db: Connection, index: DocumentIndex | None, attributions: Sequence[Attribution], gaps: Sequence[Mapping[str, Any]]
) -> None:
    verdicts, biases = [], []
    if index:
        verdicts = [
            (*each.step.key, index.contexts[row].id, gain, each.traced)
            for each in attributions
            for row, gain in each.gains.items()
        ]
    if index and index.feedback:
        shifts = index.feedback.tallies.utility * index.weights[SIGNALS.index("utility")]
        biases = [(index.contexts[row].id, float(shifts[row])) for row in np.flatnonzero(shifts).tolist()]
    db.register("verdicts", pl.DataFrame(verdicts, schema=_VERDICTS, orient="row"))
    db.register("gaps", pl.DataFrame(gaps, schema=_GAPS))
    db.register("biases", pl.DataFrame(biases, schema=_BIASES, orient="row"))
    with transaction(db):
        db.execute(sql_step("documents_keep_findings"))
