"""Look up contexts, the evidence for them, and the decisions on them, in a review session's views."""

import json
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

import polars as pl

from afterword.core.contexts import Context, Scope
from afterword.core.errors import InputError
from afterword.core.steps import Action
from afterword.core.tool_calls import calls_of, json_or_text, read_correction
from afterword.sql import sql_step
from afterword.tasks.warehouse.statements import Connection, records

Row = dict[str, Any]

Order = Literal["review", "value", "newest", "served", "utility"]

_SHOWN_SOURCES = 8
_ORDERS: dict[Order, str] = {
    "review": "status = 'pending' desc, kind = 'instruction' desc, created_at desc",
    # What a context would change: the queries that an instruction fixed, or that gave an example's answer.
    "value": """kind = 'instruction' desc,
        coalesce(json_array_length(details, '$.helps'), (details ->> 'interactions')::integer, 0) desc,
        (details ->> 'corrected') = 'true' desc, helped - harmed desc, (details ->> 'quality')::double desc""",
    "newest": "created_at desc",
    "served": "served desc",
    "utility": "helped - harmed desc",
}
_SOURCES = """
    select i.tenant, i.id, i.query, i.response, i.metadata -> 'tool_calls' as tool_calls, r.reward, r.source, correction
    from (from store.interactions where rowid in (select unnest($rows))) as i
    left join (from store.rewards where interaction_id in $ids) as r on r.tenant = i.tenant and r.interaction_id = i.id
    left join (
        select tenant, interaction_id, arg_max(correction, (trusted, coalesce(timestamp, loaded_at))) as correction
        from store.outcomes where correction is not null and interaction_id in $ids group by all
    ) as o on o.tenant = i.tenant and o.interaction_id = i.id
"""
_DECISIONS = """
    select
        id, action, reviewer, decided_at, reason, min(tenant) as tenant,
        coalesce(list(context_id order by context_id) filter (context_id is not null), []) as contexts,
        interaction_id, target, replaced, share, earlier_share, undoes, undone, error, waiting
    from current_decisions
    where starts_with(id, $id) and ($about is null or id in (
        select id from current_decisions where $about in (context_id, interaction_id)
    ))
    group by all order by decided_at desc limit $limit offset $offset
"""
_UTILITIES = """
    select scorer, count(*) as pairs, avg(utility) as mean
    from main.utilities where context_id = ? group by scorer order by scorer
"""
_HISTORY = "select changed_at, status, reason from store.context_history where context_id = ? order by rowid"


@dataclass(frozen=True)
class Evidence:
    context: Row
    sources: list[Row]
    utilities: list[Row]
    history: list[Row]
    decisions: list[Row]

    def lines(self) -> Iterator[str]:
        context, details = self.context, self.context["details"]
        yield f"{context['kind']} {context['id']}: {context['status']}" + (
            f" ({context['reason']})" if context["reason"] else ""
        )
        answer = Action(context["response"] or "", context["tool_calls"]).plainly
        yield from (textwrap.indent(text, "  ") for text in (context["text"], answer) if text)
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
            yield f"  {row['query']!r:.100} -> {Action(row['response'] or '', row['tool_calls']).plainly!r:.100}"
            if row["correction"]:
                yield f"  corrected to {Action(*read_correction(row['correction'])).plainly!r:.100}"
        for row in self.history:
            yield f"{row['changed_at']:%Y-%m-%d %H:%M} {row['status']}" + (
                f": {row['reason']}" if row["reason"] else ""
            )
        for row in reversed(self.decisions):
            yield f"{row['decided_at']:%Y-%m-%d %H:%M} {row['action']} by {row['reviewer']} ({row['id']})"


@dataclass(frozen=True)
class Filters:
    """The parameters of `review_contexts.sql`."""

    id: str | None = None
    kinds: Sequence[str] | None = None
    statuses: Sequence[str] | None = None
    task: str | None = None
    tenant: str | None = None
    scope: str | None = None
    search: str | None = None
    utility: str | None = None
    served: str | None = None
    queue: str | None = None


def list_contexts(
    db: Connection,
    filters: Filters,
    *,
    limit: int,
    offset: int = 0,
    order: Order = "review",
    times_served: pl.DataFrame | None = None,
) -> list[Row]:
    """`times_served` has `context_id` and `times`. Counting them takes seconds, so that is left to the caller."""
    never = pl.DataFrame(schema={"context_id": pl.String, "times": pl.Int64})
    db.register("times_served", never if times_served is None else times_served)
    query = (
        f"select id, scope, trials, helped, harmed, served from ({sql_step('review_contexts')}) "
        f"order by {_ORDERS[order]}, id limit $limit offset $offset"
    )
    shown = records(db, query, asdict(filters) | {"limit": limit, "offset": offset})
    # Whole texts are read only for the rows that are shown.
    rows = find_contexts(db, [row["id"] for row in shown]) if shown else []
    return [
        row | figures | {"details": json.loads(row["details"] or "{}"), "tool_calls": context_of(row).tool_calls}
        for row, figures in zip(rows, shown, strict=True)
    ]


def find_contexts(db: Connection, ids: Sequence[str]) -> list[Row]:
    """The start of an id is enough where only one has it."""
    found = {row["id"]: row for row in records(db, "from current_contexts where id in (select unnest(?))", [list(ids)])}
    for name in set(ids) - found.keys():
        rows = records(db, "from current_contexts where starts_with(id, ?) limit 2", [name])
        found[name] = _only(rows, "context", name, "`afterword review list --status all` shows the ids.")
    return list({found[name]["id"]: found[name] for name in ids}.values())


def context_of(row: Row) -> Context:
    scope = Scope(row["tenant"] or None, tuple(row["groups"] or ()), row["task"], row["user_id"], row["session_id"])
    context = Context(row["id"], row["kind"], row["text"], row["response"], tuple(row["sources"]), scope=scope)
    return replace(context, tool_calls=tuple(json.loads(row["tool_calls"] or "[]")))


def sources_of(db: Connection, contexts: Sequence[Row], most: int = _SHOWN_SOURCES) -> dict[str, list[Row]]:
    """By context id, the first of the interactions behind it. An example has the wording of its very first."""
    wanted = {row["id"]: [(row["tenant"], name) for name in row["sources"][:most]] for row in contexts}
    ids = [name for keys in wanted.values() for _, name in keys]
    found = {}
    # Looked up by their ids, every interaction's texts would be read.
    if numbers := ids and db.execute("select rowid from store.interactions where id in ?", [ids]).fetchall():
        for row in records(db, _SOURCES, {"ids": ids, "rows": [number for (number,) in numbers]}):
            calls = calls_of({"tool_calls": json_or_text(row["tool_calls"] or "[]")})
            found[row.pop("tenant"), row["id"]] = row | {"tool_calls": calls}
    return {name: [found[key] for key in keys if key in found] for name, keys in wanted.items()}


def evidence_for(db: Connection, context_id: str) -> Evidence:
    [row] = find_contexts(db, [context_id])
    context, details = context_of(row), json.loads(row["details"] or "{}")
    fields = {name: row[name] for name in ("status", "reason", "review", "bias")}
    return Evidence(
        {**context.to_dict(), "scope": context.scope.to_dict(), **fields, "details": details},
        sources_of(db, [row])[context.id],
        records(db, _UTILITIES, [context.id]),
        records(db, _HISTORY, [context.id]),
        list_decisions(db, about=context.id),
    )


def list_decisions(
    db: Connection, *, prefix: str = "", about: str | None = None, limit: int = 50, offset: int = 0
) -> list[Row]:
    """Newest first. `about` is the id of a context or an interaction."""
    return records(db, _DECISIONS, {"id": prefix, "about": about, "limit": limit, "offset": offset})


def find_decision(db: Connection, decision_id: str) -> Row:
    rows = list_decisions(db, prefix=decision_id, limit=2)
    return _only(rows, "decision", decision_id, "`afterword review decisions` shows the ids.")


def find_interaction(db: Connection, interaction_id: str, tenant: str | None) -> Row:
    """None stands for any tenant, and an empty name for none."""
    query = "from store.interactions where id = $id and tenant = coalesce($tenant, tenant) limit 2"
    rows = records(db, query, {"id": interaction_id, "tenant": tenant})
    if len(rows) > 1:
        raise InputError(f"Several tenants have an interaction {interaction_id!r}.", "Name one with --tenant.")
    return _only(rows, "interaction", interaction_id, "Check the id and the tenant.")


def _only(rows: Sequence[Row], noun: str, name: str, remedy: str) -> Row:
    if len(rows) != 1 or not name:
        raise InputError(f"Several ids begin with {name!r}." if rows else f"There is no {noun} {name!r}.", remedy)
    return rows[0]
