"""The screens. They read the snapshot, and change nothing."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, get_args

import polars as pl
from fastapi import APIRouter, Response

from afterword.core.sharing.lexicon import NO_EVIDENCE
from afterword.core.sharing.scrubbing import scrub
from afterword.retrieval.artifact import MANIFEST
from afterword.serving.experiments import Canary
from afterword.settings.reading import read_settings
from afterword.sql import sql_step
from afterword.tasks.ops.review import interactions, reading
from afterword.tasks.ops.review.calls import example_tools, logged_tools
from afterword.tasks.ops.review.gaps import list_gaps
from afterword.tasks.ops.review.reading import Filters, Order, Row
from afterword.tasks.ops.review.waiting import ReviewSession, open_review
from afterword.tasks.release.report.facts import learning_runs, queries_of, read_lists
from afterword.tasks.release.versions import compare_versions, stored_version, stored_versions
from afterword.tasks.warehouse.conversations import histories
from afterword.tasks.warehouse.statements import records
from afterword.ui.playground import try_out
from afterword.ui.site import Visit, Visiting

Screen = Callable[[Visit, ReviewSession], dict[str, Any]]

router = APIRouter()

_COUNTS = """
    select
        count(*) filter (waits) as waiting,
        count(*) filter (
            kind = 'example' and status = 'active' and review is null and coalesce(user_id, session_id) is not null
        ) as private,
        (select count(*) from open_gaps) as gaps
    from current_contexts
"""
_LOG = "select count(*) as interactions, (select count(*) from store.rewards) as rated from store.interactions"
_LATEST_RUNS = "select * exclude (summary) from store.runs where command <> 'review' order by started_at desc limit 10"
_CHANGES = """
    select version, unnest(from_json(gate -> 'changes', '[{"interaction_id": "varchar", "before": "varchar",
        "after": "varchar", "gain": "double"}]'), recursive := true)
    from store.versions where version in ? order by created_at desc
"""


def screen(path: str, *methods: str) -> Callable[[Screen], Screen]:
    """Serve the template that has the function's name, with the values that it returns."""

    def register(read: Screen) -> Screen:
        @router.api_route(path, methods=["GET", *methods])
        def show(visit: Visiting) -> Response:
            with open_review(visit.site.workspace, visit.reviewer) as session:
                return visit.render(f"{read.__name__}.html", _frame(visit, session) | read(visit, session))

        return read

    return register


def _frame(visit: Visit, session: ReviewSession) -> dict[str, Any]:
    """What every screen shows."""
    db, serving, decided = session.db, session.serving, visit.asked("decided")
    return {
        "serving": serving,
        "counts": records(db, _COUNTS)[0],
        "unserved": records(db, sql_step("review_unserved"), {"serving": serving})[0]["decisions"],
        "decided": next(iter(reading.list_decisions(db, prefix=decided, limit=1)), None) if decided else None,
    }


@screen("/")
def overview(visit: Visit, session: ReviewSession) -> dict[str, Any]:
    db, fresh = session.db, visit.site.fresh_figures(session.db)
    runs = [row["summary"] for row in learning_runs(db)]
    return read_lists(db, "versions", "kpis", "sources", "checks") | {
        "log": records(db, _LOG)[0],
        "has_data": session.workspace.snapshot.exists() or any(session.workspace.inbox.glob("*")),
        "canary": Canary.read(session.workspace, session.serving),
        "figures": fresh or visit.site.figures.last,
        "counting": fresh is None,
        "latest_runs": records(db, _LATEST_RUNS),
        "runs": runs,
        "price": sum(usage["cost"] for run in runs for usage in run.get("usage", {}).values()),
    }


@screen("/review")
def review(visit: Visit, session: ReviewSession) -> dict[str, Any]:
    tab = visit.asked("tab")
    if tab == "gaps":
        return {"tab": tab, "rows": list_gaps(session.db, **visit.window)}
    if tab == "decisions":
        rows = reading.list_decisions(session.db, **visit.window)
        return {"tab": tab, "rows": rows, "texts": _texts(session, (x for row in rows for x in row["contexts"][:3]))}
    tab = "private" if tab == "private" else "waiting"
    rows = reading.list_contexts(session.db, Filters(queue=tab), order="value", **visit.window)
    return {"tab": tab, "rows": list(map(_as_shared, rows)), "sources": reading.sources_of(session.db, rows, 1)}


@screen("/contexts")
def contexts(visit: Visit, session: ReviewSession) -> dict[str, Any]:
    served, kind, status = _times_served(visit, session), visit.asked("kind"), visit.asked("status")
    filters = Filters(
        kinds=[kind] if kind else None,
        statuses=None if status == "all" else [status] if status else ["active", "pending"],
        **{name: visit.asked(name) for name in ("search", "task", "tenant", "scope", "utility", "served")},
    )
    order: Order = next((name for name in get_args(Order) if name == visit.asked("order")), "review")
    tasks = session.db.execute(
        "select distinct task from store.contexts where task is not null order by task limit 200"
    )
    return {
        "tasks": [(task, task) for (task,) in tasks.fetchall()],
        "rows": reading.list_contexts(session.db, filters, order=order, times_served=served, **visit.window),
        "counted": served is not None,
    }


@screen("/context")
def context(visit: Visit, session: ReviewSession) -> dict[str, Any]:
    evidence = reading.evidence_for(session.db, visit.asked("id") or "")
    served = _times_served(visit, session)
    [row] = reading.list_contexts(session.db, Filters(id=evidence.context["id"]), limit=1, times_served=served)
    queries = queries_of(session.db, row["details"].get("evidence", ()))
    return {"row": _as_shared(row), "evidence": evidence, "queries": queries, "counted": served is not None}


@screen("/interactions")
def log(visit: Visit, session: ReviewSession) -> dict[str, Any]:
    if visit.asked("tab") == "clusters":
        return {"tab": "clusters", "rows": interactions.list_clusters(session.db, **visit.window)}
    filters: dict[str, Any] = {name: visit.asked(name) for name in ("search", "outcome", "task", "tenant", "cluster")}
    return {"tab": "all", "rows": interactions.list_interactions(session.db, **filters, **visit.window)}


@screen("/conversation")
def conversation(visit: Visit, session: ReviewSession) -> dict[str, Any]:
    chosen = reading.find_interaction(session.db, visit.asked("id") or "", visit.request.query_params.get("tenant"))
    turns, length = interactions.conversation_around(session.db, chosen)
    undone = {decision.undoes for decision in session.waiting}
    sent = [d for d in session.waiting if d.correction and d.tenant == chosen["tenant"] and d.id not in undone]
    return {
        "chosen": chosen,
        "turns": turns,
        "length": length,
        "messages": histories(session.db, [chosen])[0].recent(),
        "tools": logged_tools(chosen) or example_tools(session.db, chosen["tenant"], chosen["task"]),
        "sent": sent,
        "decisions": reading.list_decisions(session.db, about=chosen["id"]),
    }


@screen("/playground", "POST")
def playground(visit: Visit, session: ReviewSession) -> dict[str, Any]:
    """A form is posted so that no link can spend a model call."""
    return try_out(visit, session)


@screen("/versions")
def versions(visit: Visit, session: ReviewSession) -> dict[str, Any]:
    workspace, stored = session.workspace, stored_versions(session.workspace)
    values = {
        "rows": records(
            session.db, "from main.versions order by created_at desc limit $limit offset $offset", visit.window
        ),
        "stored": stored,
        "canary": Canary.read(workspace, session.serving),
        "switching": any(decision.move for decision in session.waiting),
    }
    if not (visit.asked("from") and visit.asked("to")):
        return values
    pair = [stored_version(workspace, visit.asked(side) or "") for side in ("from", "to")]
    # `forget` rewrites a version in place.
    key = tuple((name, (workspace.artifacts / name / MANIFEST).stat().st_mtime_ns) for name in pair)
    first, last = sorted(map(stored.index, pair))
    changes = records(session.db, _CHANGES, [stored[first + 1 : last + 1]]) if first < last else []
    return values | {
        "pair": pair,
        "difference": visit.site.comparison.get(key, partial(compare_versions, workspace, *pair)),
        "changes": changes,
        "queries": queries_of(session.db, changes),
    }


@screen("/run")
def run(visit: Visit, session: ReviewSession) -> dict[str, Any]:
    return {
        "budget": read_settings(session.workspace).optimize.budget,
        "rows": records(session.db, _LATEST_RUNS),
        "last": next(iter(learning_runs(session.db)), None),
    }


def _times_served(visit: Visit, session: ReviewSession) -> pl.DataFrame | None:
    """The latest count; None until the first is done."""
    figures = visit.site.fresh_figures(session.db) or visit.site.figures.last
    return figures.times_served if figures else None


def _as_shared(row: Row) -> Row:
    """With `shared_text`. A private example holds its query as it was asked, and only a run knows what is general."""
    is_masked_later = row["scope"] == "private" and row["kind"] == "example"
    return row | {"shared_text": scrub(row["text"], NO_EVIDENCE) if is_masked_later else row["text"]}


def _texts(session: ReviewSession, ids: Iterable[str]) -> dict[str, str]:
    query = "select id, text from current_contexts where id in (select unnest(?::varchar[]))"
    return dict(session.db.execute(query, [list(ids)]).fetchall())
