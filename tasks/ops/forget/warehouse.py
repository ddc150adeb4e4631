"""Take an erasure out of the warehouse: its own rows, what was derived from them, and the places that quote them."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence, Set
from typing import Any

import polars as pl

from afterword.core.hashing import text_hash
from afterword.core.histories import History
from afterword.retrieval.composer import inert
from afterword.sql import sql_step
from afterword.tasks.learn.instructions.sampling import wording_hash
from afterword.tasks.ops.forget.erasure import Erasure
from afterword.tasks.warehouse.conversations import HOT, STORED, replace_histories, tidy
from afterword.tasks.warehouse.partitions.keys import hashed, links_of
from afterword.tasks.warehouse.partitions.recalling import recall, recall_where
from afterword.tasks.warehouse.partitions.tables import CREDITED, LOGGED, is_partitioned
from afterword.tasks.warehouse.scrubbing import rewrite_texts
from afterword.tasks.warehouse.statements import Connection, records, transaction
from afterword.tasks.warehouse.tombstones import add_tombstones, blank_erased_turns, tombstones, without_turns

Histories = Sequence[tuple[Mapping[str, Any], History]]

# Lists of generated answers and of sample rows. A model may repeat anything that its prompt held, in any wording.
_GENERATED = ("changes", "evidence", "answers", "preview")
# As for `gone_texts`: anybody may say a shorter one.
_SHORTEST_QUERY = 12
_SCOPE = "tenant || chr(31) || coalesce('s' || session_id, 'u' || user_id, '')"
_BESIDE_EXPIRED = f"""
    select {_SCOPE}, list(query) from store.interactions
    where rowid in (select interaction_row from other_turns where query = '') and session_id is not null
    group by all
"""
_COLUMNS = """
    select table_name, column_name from duckdb_columns() semi join duckdb_tables() using (table_oid)
    where schema_name = 'store'
"""
_DERIVED_TABLES = f"{_COLUMNS} and column_name in ('interaction_id', 'context_id') and table_name <> 'hot_aliases'"
# A turn is looked for by its query; by its response, if others may say that query too.
_RECOGNISABLE_TURNS = """
    select tenant, query, coalesce(response, ''), if(query in (from gone_texts), query, response)
    from gone_interactions where query in (from gone_texts) or response in (from gone_texts)
"""
_FREE_TEXT = f"""
    {_COLUMNS} and data_type = 'VARCHAR'
        and column_name in ('reason', 'error', 'observed', 'message', 'nearest_document')
"""


def histories_without(db: Connection) -> Histories:
    """Each interaction that quotes an erased turn of its own conversation, and its history with that turn blanked."""
    turns = defaultdict(set)
    for scope, query, response in db.execute(f"select {_SCOPE}, query, response from gone_interactions").fetchall():
        turns[scope].add((query, response or ""))
    rows = records(
        db,
        f"select rowid as row, {_SCOPE} as scope, tenant, id, messages, system, conversation, last_message "
        "from store.interactions where rowid in (select interaction_row from other_turns)",
    )
    # A turn that retention has emptied cannot be recognised, so every quoted one goes that its session no longer has.
    left = {scope: set(queries) for scope, queries in db.execute(_BESIDE_EXPIRED).fetchall()}

    def is_erased(scope: str, query: str, said: Set[str]) -> bool:
        return any((query, x) in turns[scope] for x in {"", *said}) or query not in left.get(scope, {query})

    return without_turns(db, STORED, rows, is_erased)


def erase_rows(db: Connection, erasure: Erasure, histories: Histories, *, learned: bool) -> None:
    """`learned`: there is something that may have been in a prompt, so every generated answer goes too."""
    dropped = _GENERATED if learned else ()
    names = [record.context.id for record in erasure.contexts]
    db.register("gone_contexts", pl.DataFrame({"id": names}, schema={"id": pl.String}))
    with transaction(db):
        _recall_touched(db, histories)
        replace_histories(db, HOT, histories)
        db.execute(sql_step("forget_delete"))
        tidy(db, HOT)
        if is_partitioned(db) and tombstones(db, "turn"):
            quoting = f"select row from ({STORED.step('ingest_quoting_forgotten')})"
            recall(db, links_of("interactions", f"rowid in ({quoting})"))
        blank_erased_turns(db, HOT)
        db.execute(sql_step("forget_withhold_rejects").replace("{rejects}", "store.rejects"))
        for table, column in db.execute(_DERIVED_TABLES).fetchall():
            erased = "context_id in (from gone_contexts)"
            if column == "interaction_id":
                erased = "is_gone('interaction', tenant, interaction_id)"
            elif table == "holds":
                # The example's other interactions stay held.
                erased += " and interaction_id is null"
            db.execute(f"delete from store.{table} where {erased}")
        _trim_contexts(db, erasure, dropped)
        _scrub_records(db, erasure, dropped)


def _recall_touched(db: Connection, histories: Histories) -> None:
    db.execute(sql_step("forget_passages"))
    db.register("changed_histories", pl.DataFrame({"row": [row["row"] for row, _ in histories]}, {"row": pl.Int64}))
    recall(db, hashed(sql_step("forget_touched")), (*LOGGED, *CREDITED))
    # A session's row may name a user who has no interaction there.
    recall_where(db, "kpi_rows", "is_gone('user', tenant, user_id)")
    recall_where(db, "step_credits", "is_gone('interaction', tenant, better_id)")


def write_tombstones(db: Connection, erasure: Erasure) -> None:
    """Keep hashes of the ids, of what later rows may quote, and of the rejections that go with their instructions."""
    db.execute(sql_step("forget_tombstones"))
    said = db.execute(_RECOGNISABLE_TURNS).fetchall()
    examples = [record.context for record in erasure.contexts if record.context.kind == "example"]
    shown = {(example.scope.tenant or "", inert(example.text), inert(example.action)) for example in examples}
    turns = {*said, *((*turn, turn[1]) for turn in shown if len(turn[1]) >= _SHORTEST_QUERY)}
    add_tombstones(db, "query", (text_hash(sign) for *_, sign in turns))
    add_tombstones(db, "turn", (text_hash(*turn) for *turn, _ in turns))
    add_tombstones(db, "example", (text_hash(query, answer) for _, query, answer in shown))
    rejected = (
        x.context for x in erasure.contexts if x.context.kind == "instruction" and (x.review == "rejected" or x.held)
    )
    add_tombstones(db, "rejected instruction", (wording_hash(context.text) for context in rejected))


def _trim_contexts(db: Connection, erasure: Erasure, dropped: Sequence[str]) -> None:
    for record in erasure.catalogue:
        left = erasure.trimmed(record)
        if left is None or left.context.kind == "document":
            continue
        details: dict[str, Any] = {name: [] if name in dropped else value for name, value in left.details.items()}
        if (left.context, details) != (record.context, record.details):
            values = [list(left.context.sources), json.dumps(details), left.context.id]
            db.execute("update store.contexts set sources = ?, details = ? where id = ?", values)


def _scrub_records(db: Connection, erasure: Erasure, dropped: Sequence[str]) -> None:
    """Run summaries, verdicts and reasons keep their figures, and lose any text that names or quotes the erased."""

    def scrubbed(value: Any) -> Any:
        if isinstance(value, dict):
            return {k: [] if k in dropped and isinstance(v, list) else scrubbed(v) for k, v in value.items()}
        if isinstance(value, list):
            return [scrubbed(inner) for inner in value]
        return erasure.masked(value) if isinstance(value, str) else value

    def scrubbed_json(text: str) -> str:
        value = json.loads(text)
        return text if (clean := scrubbed(value)) == value else json.dumps(clean)

    for table, column in (("runs", "summary"), ("versions", "gate")):
        rewrite_texts(db, f"store.{table}", column, scrubbed_json)
    for table, column in db.execute(_FREE_TEXT).fetchall():
        rewrite_texts(db, f"store.{table}", column, scrubbed)
