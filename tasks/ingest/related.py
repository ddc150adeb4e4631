"""Recall the stored rows that a staged batch may repeat, replace, continue or be about. Merging sees no others."""

from collections.abc import Collection

from afterword.tasks.warehouse.partitions.keys import CALL, Reach, hashed, keys_of, links_of
from afterword.tasks.warehouse.partitions.recalling import recall, recall_where
from afterword.tasks.warehouse.partitions.tables import is_partitioned
from afterword.tasks.warehouse.statements import Connection, count

_KINDS = ("interactions", "outcomes")
_AS_STORED = """(
    select * replace (row_id(id, fingerprint, occurrence) as id), seq as rowid, getvariable('format') as format
    from staged_{kind}
)"""
_CALLS = ", ".join(CALL.format(shift=shift) for shift in (-120_000, 120_000))
_OTHER_NAMES = f"""
    select tenant, unnest(aliases) from staged_interactions
    union all
    select tenant, unnest([{_CALLS}]) from staged_interactions where getvariable('format') = 'inbox' or turn is not null
    union all
    select '', 'thread:' || thread from staged_conversations
"""
_USERS = "select user_id from staged_interactions where tenant <> '' and user_id is not null"


def recall_related(db: Connection, *, rereading: Collection[str]) -> None:
    """With all rows of the kinds in `rereading` that came from the batch's file before."""
    if not is_partitioned(db):
        return
    staged = (keys_of(kind, _AS_STORED.format(kind=kind)) for kind in _KINDS)
    keys = [f"select tenant, key from ({query}) where reach < {int(Reach.USER)}" for query in staged]
    for kind in set(rereading) & set(_KINDS):
        keys.append(links_of(kind, "file = getvariable('file')"))
    if count(db, "select (select count(*) from staged_interactions) + (select count(*) from staged_outcomes)"):
        recall(db, " union all ".join([*keys, hashed(_OTHER_NAMES)]))
    if count(db, "select count(*) from staged_kpis"):
        recall(db, hashed("select tenant, 'kpi:' || row_id(id, fingerprint, occurrence) from staged_kpis"), ["kpis"])
    if "kpis" in rereading:
        recall_where(db, "kpis", "file = getvariable('file')")
    if count(db, f"select count(*) from ({_USERS})"):
        recall_where(db, "kpis", f"tenant = '' and session_id is null and user_id in ({_USERS})")
