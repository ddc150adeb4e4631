"""The examples and instructions in the warehouse, with their statuses and the history of those."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import polars as pl

from afterword.core.contexts import SOLE_ANSWER, STATE, TOOLS, Context, Scope
from afterword.sql import sql_step
from afterword.tasks.warehouse.statements import Connection, records

Status = Literal["active", "pending", "retired", "discarded", "superseded", "rejected"]
Review = Literal["approved", "pinned", "rejected"]

HELD = "its version was rolled back, so it awaits a review"
HELD_PRIVATE = f"{HELD}; it was kept to one user or session, and an approval shares it"

_TEXTS = pl.List(pl.String)
_COLUMNS = pl.Schema(
    {
        **dict.fromkeys(("tenant", "id", "kind", "text", "response", "task", "user_id", "session_id"), pl.String()),
        **dict.fromkeys(("status", "reason", "details", "tool_calls"), pl.String()),
        **dict.fromkeys(("sources", "groups"), _TEXTS),
        "bias": pl.Float64(),
        **dict.fromkeys(("authored", "ownerless"), pl.Boolean()),
    }
)


@dataclass(frozen=True, slots=True)
class ContextRecord:
    """`details` stay in the warehouse; only `context` goes into an artifact."""

    context: Context
    status: Status
    reason: str | None = None
    bias: float = 0.0
    details: Mapping[str, Any] = field(default_factory=dict)
    review: Review | None = None
    authored: bool = False
    created_at: float = 0.0
    held: bool = False
    """Whether a rollback keeps it out of later versions."""
    ownerless: bool = False
    """Whether it is fit only for its asker, who is not known."""

    @property
    def barred(self) -> bool:
        """Learning never brings back what a person rejected or a newer document superseded."""
        return self.status in ("rejected", "superseded")

    @property
    def vouched(self) -> bool:
        return self.review in ("approved", "pinned")


def read_records(
    db: Connection, kinds: Iterable[str] = ("example", "instruction"), *, only: str | None = None, where: str = "true"
) -> dict[str, ContextRecord]:
    rows = records(db, sql_step("catalogue_read").replace("{where}", where), {"kinds": list(kinds), "only": only})
    return {row["id"]: _record(row) for row in rows}


def store_records(db: Connection, new: Iterable[ContextRecord], run_id: str, *, whole_pool: bool) -> Counter[str]:
    """Add or update `new`. With `whole_pool`, examples that are not among them retire. Call in a transaction.

    Returns how many became active and how many stopped being so, as "<kind> added" and "<kind> retired".
    """
    db.register("new_records", pl.DataFrame([_row(record) for record in new], schema=_COLUMNS))
    db.execute(sql_step("catalogue_changes"), {"whole_pool": whole_pool})
    db.execute(sql_step("catalogue_merge"), {"run_id": run_id})
    db.execute(
        "insert into store.context_history (tenant, context_id, status, reason, run_id) "
        "select tenant, id, status, reason, ? from catalogue_changes where status is distinct from status_before",
        [run_id],
    )
    turned = db.execute(
        "select kind || if(status = 'active', ' added', ' retired') from catalogue_changes "
        "where (status = 'active') <> coalesce(status_before = 'active', false)"
    )
    return Counter(change for (change,) in turned.fetchall())


def _record(row: dict[str, Any]) -> ContextRecord:
    scope = Scope.from_dict({name: row.pop(name) for name in ("tenant", "groups", "task", "user_id", "session_id")})
    fields = {name: row.pop(name) for name in ("id", "kind", "text", "response")}
    calls = tuple(json.loads(row.pop("tool_calls") or "[]"))
    details = json.loads(row.pop("details") or "{}")
    context = Context(
        **fields, sources=tuple(row.pop("sources")), scope=scope, details=_served(details), tool_calls=calls
    )
    return ContextRecord(context, details=details, **row)


def _served(details: Mapping[str, Any]) -> dict[str, Any]:
    """The details that a context must carry with it into an artifact."""
    return {name: details[name] for name in (SOLE_ANSWER, STATE, TOOLS) if name in details}


def _row(record: ContextRecord) -> dict[str, Any]:
    context, scope = record.context, record.context.scope
    return {
        **{name: getattr(context, name) for name in ("id", "kind", "text", "response")},
        **{name: getattr(scope, name) for name in ("task", "user_id", "session_id")},
        **{name: getattr(record, name) for name in ("status", "reason", "bias", "authored", "ownerless")},
        "tenant": scope.tenant or "",
        "tool_calls": json.dumps(context.tool_calls) if context.tool_calls else None,
        "sources": list(context.sources),
        "groups": list(scope.groups) or None,
        "details": json.dumps({**record.details, **_served(context.details)}),
    }
