"""Look contexts up, with the evidence for them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from afterword.core.contexts import KINDS
from afterword.core.errors import InputError
from afterword.tasks.warehouse.catalogue import ContextRecord, read_records
from afterword.tasks.warehouse.connection import Connection, records

Row = dict[str, Any]

_SOURCES = """
    select i.id, i.query, i.response, r.reward, r.source
    from store.interactions as i
    left join store.rewards as r on r.tenant = i.tenant and r.interaction_id = i.id
    where i.tenant = ? and list_contains(?, i.id)
    order by i.timestamp desc, i.id limit 8
"""
_UTILITIES = """
    select scorer, count(*) as pairs, avg(utility) as mean
    from main.utilities where context_id = ? group by scorer order by scorer
"""
_HISTORY = "select changed_at, status, reason from store.context_history where context_id = ? order by rowid"


@dataclass(frozen=True)
class Dossier:
    context: Row
    sources: list[Row]
    utilities: list[Row]
    history: list[Row]

    def lines(self) -> Iterator[str]:
        context, details = self.context, self.context["details"]
        yield f"{context['kind']} {context['id']}: {context['status']}" + (
            f" ({context['reason']})" if context["reason"] else ""
        )
        yield from (f"  {text}" for text in (context["text"], context["response"]) if text)
        if context["scope"]:
            yield "Served only to: " + ", ".join(f"{name} {value}" for name, value in context["scope"].items())
        for name in ("unseen", "neighbours", "beside_examples"):
            if counts := details.get(name):
                yield f"Trial, {name.replace('_', ' ')}: " + ", ".join(f"{n} {word}" for word, n in counts.items())
        for shown in details.get("evidence", ()):
            yield f"  {shown['interaction_id']}: {shown['before']!r} -> {shown['after']!r}"
        for row in self.utilities:
            yield f"Utility by {row['scorer']}: {row['mean']:+.3f} over {row['pairs']} pairs"
        for row in self.sources:
            yield f"From {row['id']} (reward {row['reward']}, by {row['source']}):"
            yield f"  {row['query']!r:.100} -> {row['response']!r:.100}"
        for row in self.history:
            yield f"{row['changed_at']:%Y-%m-%d %H:%M} {row['status']}" + (
                f": {row['reason']}" if row["reason"] else ""
            )


def list_contexts(db: Connection, *, kind: str | None, status: str | None, search: str | None, limit: int) -> list[Row]:
    """What awaits approval comes first, then instructions, then the newest. Chunks are listed only when asked for."""
    query = """
        select id, kind, status, review, text, response, reason from store.contexts
        where coalesce(kind = $kind, kind <> 'document')
            and ($status = 'all' or coalesce(status = $status, status in ('active', 'pending')))
            and contains(lower(concat_ws(' ', text, response)), lower($search))
        order by status = 'pending' desc, kind = 'instruction' desc, created_at desc, id limit $limit
    """
    return records(db, query, {"kind": kind, "status": status, "search": search or "", "limit": limit})


def find_listing(db: Connection, context_id: str) -> ContextRecord:
    """The start of an id is enough where only one has it."""
    query = "select id from store.contexts where starts_with(id, $id) order by id = $id desc limit 2"
    names = [name for (name,) in db.execute(query, {"id": context_id}).fetchall()]
    if not names or (names[0] != context_id and len(names) > 1) or not context_id:
        cause = f"Several ids begin with {context_id!r}." if names else f"There is no context {context_id!r}."
        raise InputError(cause, "`afterword review list --status all` shows the ids.")
    return read_records(db, KINDS, only=names[0])[names[0]]


def dossier(db: Connection, context_id: str) -> Dossier:
    listing = find_listing(db, context_id)
    context = listing.context
    fields = {name: getattr(listing, name) for name in ("status", "reason", "review", "bias", "details")}
    return Dossier(
        {**context.to_dict(), "scope": context.scope.to_dict(), **fields},
        records(db, _SOURCES, [context.scope.tenant or "", list(context.sources)]),
        records(db, _UTILITIES, [context.id]),
        records(db, _HISTORY, [context.id]),
    )
