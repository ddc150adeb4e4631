"""Look up logged interactions, their conversations and the clusters of failures."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from afterword.tasks.ops.review.reading import Row, sources_of
from afterword.tasks.warehouse.statements import Connection, records

_TURNS_EACH_SIDE = 25
_SAMPLES = 3
_OUTCOMES = {"bad": "r.reward < 0.5", "good": "r.reward > 0.5", "unrated": "r.reward is null"}
_REWARDED = "left join store.rewards as r on r.tenant = i.tenant and r.interaction_id = i.id"
_NEWEST = """
    select i.rowid from store.interactions as i {join}
    where {outcome} and ($task is null or i.task = $task) and ($tenant is null or i.tenant = $tenant)
        and ($cluster is null or (i.tenant, i.id) in (
            select tenant, unnest(interactions) from store.failure_clusters where id = $cluster
        ))
        -- Each scan filters as it reads. One with all five conditions would fetch every row first.
        and ($search is null or i.rowid in (
            select rowid from store.interactions where id = $search
            union all select rowid from store.interactions where user_id = $search
            union all select rowid from store.interactions where session_id = $search
            union all select rowid from store.interactions where contains(lower(query), lower($search))
            union all select rowid from store.interactions where contains(lower(response), lower($search))
        ))
    order by coalesce(i.timestamp, i.loaded_at) desc, i.rowid desc limit $limit offset $offset
"""
_SESSION = """
    select rowid, id from store.interactions where tenant = $tenant and (session_id = $session_id or id = $id)
    order by timestamp, rowid
"""
_SHOWN = """
    select
        rowid, tenant, id, timestamp, query, response, metadata -> 'tool_calls' as tool_calls, session_id, user_id,
        task, version,
        [coalesce(served ->> 'id', served ->> '$') for served in json_extract(contexts, '$[*]')] as served
    from store.interactions where rowid in (select unnest(?))
"""
_ABOUT = {
    "rewards": "from store.rewards where interaction_id in ?",
    "outcomes": "from store.outcomes where interaction_id in ? order by coalesce(timestamp, loaded_at)",
    "credits": "from main.credits where interaction_id in ? order by kpi",
    "steps": "from store.step_credits where interaction_id in ?",
}
_CLUSTERS = """
    select tenant, id, task, interactions as sources, outcome, instruction_id, tried_at from store.failure_clusters
    qualify row_number() over (partition by tenant, id order by tried_at desc) = 1
    order by tried_at desc, cost desc, id limit ? offset ?
"""


def list_interactions(
    db: Connection,
    *,
    limit: int,
    offset: int = 0,
    search: str | None = None,
    outcome: str | None = None,
    task: str | None = None,
    tenant: str | None = None,
    cluster: str | None = None,
) -> list[Row]:
    """Newest first. `outcome` is good, bad or unrated."""
    condition = _OUTCOMES.get(outcome or "")
    query = _NEWEST.format(join=_REWARDED if condition else "", outcome=condition or "true")
    filters = {"search": search, "task": task, "tenant": tenant, "cluster": cluster, "limit": limit, "offset": offset}
    return _shown(db, [number for (number,) in db.execute(query, filters).fetchall()], "rewards")


def conversation_around(db: Connection, interaction: Row) -> tuple[list[Row], int]:
    """The nearest turns of its session, each with its feedback and credit, and how many turns there are in all."""
    turns = db.execute(_SESSION, {name: interaction[name] for name in ("tenant", "session_id", "id")}).fetchall()
    place = [name for _, name in turns].index(interaction["id"])
    near = turns[max(place - _TURNS_EACH_SIDE, 0) : place + _TURNS_EACH_SIDE + 1]
    return _shown(db, [number for number, _ in near], *_ABOUT), len(turns)


def list_clusters(db: Connection, *, limit: int, offset: int = 0) -> list[Row]:
    clusters = records(db, _CLUSTERS, [limit, offset])
    samples = sources_of(db, clusters, _SAMPLES)
    return [cluster | {"samples": samples[cluster["id"]]} for cluster in clusters]


def _shown(db: Connection, numbers: Sequence[int], *lists: str) -> list[Row]:
    """Whole texts are read only for the rows that are shown."""
    if not numbers:
        return []
    rows = {row["rowid"]: row for row in records(db, _SHOWN, [numbers])}
    for name in lists:
        found: dict[tuple[str, str], list[Any]] = defaultdict(list)
        for about in records(db, _ABOUT[name], [[row["id"] for row in rows.values()]]):
            found[about["tenant"] or "", about["interaction_id"]].append(about)
        for row in rows.values():
            row[name] = found[row["tenant"], row["id"]]
    return [rows[number] for number in numbers]
