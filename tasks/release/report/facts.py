"""Read what a report shows. The run's own part comes from its summary and its rows; the rest is as of now."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from afterword.sql import sql_step
from afterword.tasks.warehouse.statements import Connection, records

Row = dict[str, Any]

_CONTEXTS, _PAIRS, _RUNS = 8, 400, 30
_LISTS = {
    "versions": "from (from main.versions order by created_at desc limit 20) order by created_at",
    "lift": "from main.lift where subject <> 'context' order by id desc limit 10",
    "kpis": "from main.kpi_status order by kpi",
    "gaps": "from main.knowledge_gaps order by queries desc, id limit 10",
    "suspects": "from main.document_outcomes where suspect order by misled desc, z, document_id limit 10",
    "rewards": "select source, count(*) as count, avg(reward) as mean from store.rewards "
    "group by source order by count desc",
    "rejects": "select file, count(*) as count, min(line) as line, arg_min(reason, line) as reason "
    "from store.rejects group by file order by max(rejected_at) desc limit 10",
    "checks": "from store.checks qualify rank() over (partition by file order by run_id desc) = 1 and not passed "
    "order by run_id desc limit 10",
    "kpi_points": sql_step("report_kpis"),
    "sources": "from main.sources order by name",
}


@dataclass(frozen=True)
class Facts:
    run_id: str
    summary: Row
    """An `OptimizeSummary` as JSON values."""
    quality: Row
    lists: dict[str, list[Row]]
    queries: dict[str, str]
    """By interaction id, for the answers that are shown."""


def learning_runs(db: Connection, *, only: str | None = None) -> list[Row]:
    """The latest ones, newest first."""
    query = f"from ({sql_step('report_runs')}) where id = coalesce(?, id) order by started_at desc limit {_RUNS}"
    return [{**row, "summary": json.loads(row["summary"])} for row in records(db, query, [only])]


def started(run_id: str) -> datetime:
    """A run's id begins with its start time."""
    return datetime.strptime(run_id[:15], "%Y%m%dT%H%M%S").replace(tzinfo=UTC)


def read_lists(db: Connection, *names: str) -> dict[str, list[Row]]:
    return {name: records(db, _LISTS[name]) for name in names}


def queries_of(db: Connection, answers: Iterable[Row]) -> dict[str, str]:
    """By interaction id. An answer's record has no tenant, so an id that several tenants use is left out."""
    query = "select id, min(query) from store.interactions where id in ? group by id having count(*) = 1"
    ids = [answer["interaction_id"] for answer in answers]
    return dict(db.execute(query, [ids]).fetchall()) if ids else {}


def read_facts(db: Connection, run_id: str, summary: Row) -> Facts:
    lists = read_lists(db, *_LISTS)
    contexts = records(db, sql_step("report_contexts"), {"run_id": run_id, "shown": _CONTEXTS})
    lists["contexts"] = [{**row, "details": json.loads(row["details"] or "{}")} for row in contexts]
    lists["clusters"] = records(db, sql_step("report_clusters"), {"run_id": run_id})
    lists["utilities"] = records(db, sql_step("report_utilities"), {"shown": _PAIRS})
    earlier = [row for row in reversed(learning_runs(db)) if row["id"] < run_id]
    lists["runs"] = [*earlier, {"id": run_id, "summary": summary}]
    answers = [*(summary.get("gate") or {}).get("changes", ())]
    answers += [answer for row in lists["contexts"] for answer in row["details"].get("evidence", ())]
    return Facts(run_id, summary, records(db, sql_step("report_quality"))[0], lists, queries_of(db, answers))
