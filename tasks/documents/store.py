"""Read documents from the warehouse, and keep their chunks there."""

import json
from collections.abc import Sequence
from typing import Any

import polars as pl

from afterword.core.contexts import Context, Scope
from afterword.sql import sql_step
from afterword.tasks.documents.chunking import Document
from afterword.tasks.warehouse.connection import Connection, records

GONE = "its document changed or was removed"
_TEXTS = pl.List(pl.String)
_CHUNK_COLUMNS = pl.Schema(
    {
        "tenant": pl.String(),
        "id": pl.String(),
        "text": pl.String(),
        "sources": _TEXTS,
        "groups": _TEXTS,
        "user_id": pl.String(),
        "details": pl.String(),
    }
)


def json_object(text: str | None) -> dict[str, Any]:
    value = json.loads(text or "{}")
    return value if isinstance(value, dict) else {}


def read_documents(db: Connection) -> list[Document]:
    return [
        Document(
            row["id"],
            row["text"],
            row["title"],
            row["source"],
            row["timestamp"],
            Scope(tenant=row["tenant"] or None, groups=tuple(row["groups"] or ()), user_id=row["user_id"]),
            json_object(row["metadata"]),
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
    db.register("chunks", pl.DataFrame(rows, schema=_CHUNK_COLUMNS, orient="row"))
    db.execute(sql_step("documents_keep_chunks"), {"gone": GONE, "run_id": run_id})
