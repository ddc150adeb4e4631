"""Move a staged batch into the warehouse. The caller holds the transaction."""

import polars as pl

from afterword.core.histories import since_reply
from afterword.core.messages import reactions_in
from afterword.core.summary import plural
from afterword.sql import sql_step
from afterword.tasks.ingest.related import recall_related
from afterword.tasks.ingest.rows import FIELDS
from afterword.tasks.ingest.staging import Batch
from afterword.tasks.ingest.summary import FileReport
from afterword.tasks.warehouse.conversations import HOT, STAGED, histories, tidy
from afterword.tasks.warehouse.partitions.tables import writable
from afterword.tasks.warehouse.statements import Connection, count, records
from afterword.tasks.warehouse.tombstones import blank_erased_turns

_LABELS = {"interactions": "model", "kpis": "name"}
_REACTIONS = {"call_row": pl.Int64} | dict.fromkeys(("interaction_id", "follow_up", "tool_output"), pl.String)
_ADOPTED = ("outcomes", "kpis")
_PROVIDERS_IDS = """
    select count(*) from staged_interactions
    where getvariable('format') not in ('inbox', 'native') and contains(metadata, '"response_id"')
"""
_MARKS = """
    select count(*) from staged_interactions
    where getvariable('format') <> 'inbox' and (getvariable('public') is not null or serving is not null)
"""


def merge_batch(batch: Batch, *, restating: bool) -> None:
    """Fill in the report's `loaded`, `duplicates`, `replaced` and `kinds`. `restating`: a whole file is read again."""
    db, report = batch.db, batch.report
    kinds = [kind for kind in FIELDS if batch.counts[kind]]
    read_before = count(db, "select count(*) from store.sightings where file = earlier_readings(?)", report.file)
    for kind in kinds:
        db.execute(_step("number_repeats", kind))
    recall_related(db, rereading=kinds if read_before else ["kpis"] * (restating and "kpis" in kinds))
    for kind in kinds if read_before else ():
        _adopt(db, kind, f"staged_{kind}")
        report.replaced += count(db, _step("replace_readings", kind).replace("{label}", _LABELS.get(kind, "tenant")))
    _identify_calls(db)
    _leave_out_forgotten(batch)
    db.execute(sql_step("ingest_inline_outcomes"))
    if count(db, _MARKS):
        db.execute(sql_step("ingest_mark_loaded"))
    for kind in FIELDS:
        if count(db, f"select count(*) from staged_{kind}"):
            _insert(batch, kind, restating=restating)
    _join_up(db, report)
    if "interactions" in kinds:
        tidy(db, HOT)
    report.kinds = {kind: loaded for kind, loaded in report.kinds.items() if loaded}
    report.loaded = sum(report.kinds.values())
    report.duplicates += batch.counts.total() - report.loaded
    if report.replaced:
        report.note(f"{plural(report.replaced, 'row')} replaced an earlier version, which is kept in `revisions`.")


def _identify_calls(db: Connection) -> None:
    """Settle which stored call, if any, each exported one is."""
    if count(db, "select count(turn) from staged_interactions where tenant <> ''"):
        db.execute(sql_step("ingest_move_to_tenant"))
    if count(db, _PROVIDERS_IDS):
        db.execute(sql_step("ingest_reused_ids"))


def _leave_out_forgotten(batch: Batch) -> None:
    db, staged = batch.db, sql_step("ingest_erased_rows")
    if not count(db, "select count(*) from store.tombstones"):
        return
    db.execute(f"create or replace temp table arrived as from ({staged}) where getvariable('format') = 'inbox'")
    db.execute(sql_step("ingest_drop_forgotten"))
    batch.erased = records(db, f"from arrived except from ({staged})")
    if quoting := blank_erased_turns(db, STAGED):
        query = "select file, line, 'quotation' as kind from staged_interactions where seq in (select unnest(?))"
        batch.erased += records(db, query, [quoting])
    if forgotten := batch.counts.total() - sum(_staged(db, kind) for kind in FIELDS):
        batch.report.note(
            f"{plural(forgotten, 'row')} that `afterword forget` erased stayed out, counted as duplicates."
        )


def _insert(batch: Batch, kind: str, *, restating: bool) -> None:
    db, report = batch.db, batch.report
    _adopt(db, kind, f"staged_{kind}")
    if restating and kind == "kpis":
        report.replaced += count(db, sql_step("ingest_restate_kpis"))
    report.replaced += count(db, _step("deduplicate", kind).replace("{name}", "name" if kind == "kpis" else "''"))
    if kind == "interactions" and report.replaced:
        db.execute(sql_step("ingest_drop_stale_feedback"))
    if kind == "interactions":
        tidy(db, STAGED)
        db.execute("insert into store.hot_conversations by name from staged_conversations")
    db.execute(_step("insert", kind) + ("" if batch.in_order else "order by line, seq"))
    report.kinds[kind] = _staged(db, kind)
    for waiting in _ADOPTED if kind == "interactions" else ():
        _adopt(db, waiting, writable(waiting))


def _adopt(db: Connection, kind: str, table: str) -> None:
    """Give the rows that name no tenant that of the interactions which they are about."""
    untenanted = (
        f"select exists (from {table} where tenant = '') and exists (from store.interactions where tenant <> '')"
    )
    if kind in _ADOPTED and count(db, untenanted):
        staged = table.startswith("staged")
        if staged:
            db.execute(_step("keep_tenants", kind))
        adopt = sql_step(f"ingest_adopt_{kind}").replace("{table}", table)
        db.execute(adopt.replace("{format}", "getvariable('format')" if staged else "o.format"))


def _join_up(db: Connection, report: FileReport) -> None:
    """Connect the new rows with what other batches brought, whichever came first."""
    new_calls = report.kinds.get("interactions", 0)
    if new_calls:
        db.execute(sql_step("ingest_keep_aliases"))
        both_sides = count(db, "select count(distinct format = 'inbox') from store.hot_interactions") == 2
        merged = 0
        while both_sides and (pairs := count(db, sql_step("ingest_merge_served"))):
            merged += pairs
        if merged:
            report.kinds["interactions"] -= min(merged, new_calls)
            report.note(f"{plural(merged, 'call')} seen both by the serving module and in a log became one each.")
        if count(db, "select count(turn) from staged_interactions"):
            _link_turns(db)
    if count(db, "select count(*) from store.hot_aliases"):
        db.execute(sql_step("ingest_resolve_aliases"))
    if count(db, "select count(response_id) from store.hot_interactions"):
        db.execute(sql_step("ingest_resolve_response_ids"))
    db.execute(sql_step("ingest_resolve_sessions"))
    if report.kinds.get("outcomes"):
        _note_waiting(db, report)


def _link_turns(db: Connection) -> None:
    """What the user or a tool said next is an outcome of the call before."""
    calls, reactions = records(db, sql_step("ingest_link_turns")), []
    for call, history in zip(calls, histories(db, calls, HOT), strict=True):
        said = since_reply(history)
        asked = not history or any(message.get("role") == "user" for message in said)
        outputs = reactions_in(said)["tool_output"]
        reactions.append((call["call_row"], call["interaction_id"], call["query"] if asked else None, outputs))
    if reactions:
        db.register("reactions", pl.DataFrame(reactions, schema=_REACTIONS, orient="row"))
        db.execute(sql_step("ingest_linked_outcomes"))


def _note_waiting(db: Connection, report: FileReport) -> None:
    [(waiting, elsewhere, ambiguous)] = db.execute(sql_step("ingest_waiting_outcomes")).fetchall()
    if waiting:
        report.note(f"{plural(waiting, 'outcome')} will count once the interaction has been loaded.")
    if ambiguous:
        report.note(
            f"{plural(ambiguous, 'outcome')} named a response id that several calls have, and will not count. "
            "Give the interaction's own id."
        )
    if elsewhere:
        report.note(
            f"{plural(elsewhere, 'outcome')} matched an interaction's id but not its tenant, and will not count. "
            "Add a tenant column, or give --set tenant=NAME."
        )


def _step(name: str, kind: str) -> str:
    return sql_step(f"ingest_{name}").replace("{kind}", kind).replace("{stored}", writable(kind))


def _staged(db: Connection, kind: str) -> int:
    return count(db, f"select count(*) from staged_{kind} where seq >= 0")
