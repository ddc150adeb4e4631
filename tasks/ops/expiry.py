"""Drop the text of old interactions and feedback. Their ids, scores, rewards and credits stay."""

from datetime import UTC, datetime, timedelta

from afterword.sql import sql_step
from afterword.tasks.run import Run
from afterword.tasks.warehouse.connection import open_warehouse
from afterword.tasks.warehouse.conversations import HOT, tidy
from afterword.tasks.warehouse.partitions.flushing import flush_if_due
from afterword.tasks.warehouse.partitions.keys import links_of
from afterword.tasks.warehouse.partitions.recalling import recall
from afterword.tasks.warehouse.partitions.summaries import by_file
from afterword.tasks.warehouse.statements import Connection, count, literal, set_variables, transaction

_HAS_TEXT = {
    "interactions": "not expired",
    "outcomes": "coalesce(correction, comment, follow_up, tool_output, metadata::varchar) is not null",
}
_TIME = "coalesce(timestamp, loaded_at)"
_DROP_COPIES = """
    create or replace temp table copies as {copies};
    delete from store.revisions where rowid in (select rowid from copies where kind = 'revisions');
    delete from store.contexts where rowid in (select rowid from copies where kind = 'contexts');
    update store.rejects set raw = '' where rowid in (select rowid from copies where kind = 'rejects')
"""
_ROWS_AT_ONCE = 50_000


def expire_text(run: Run) -> int:
    """Return how many interactions and outcomes lost theirs."""
    if (days := run.settings.retention.text_days) is None:
        return 0
    cutoff, expired = datetime.now(UTC) - timedelta(days=min(days, 100_000)), 0
    with run.warehouse() as db:
        set_variables(db, cutoff=cutoff)
        copies = sql_step("expire_copies")
        if not (
            any(_old_rows(db, kind, cutoff) for kind in _HAS_TEXT) or count(db, f"select count(*) from ({copies})")
        ):
            return 0
    with open_warehouse(run.workspace, holder=run.holder, snapshot=True, rewrite=True, grace=True) as db:
        set_variables(db, cutoff=cutoff)
        expired += _expire_hot(db, None)
        for kind in _HAS_TEXT:
            for condition in _old_rows(db, kind, cutoff):
                while count(db, f"select count(*) from (from store.{kind} where {condition} limit 1)"):
                    page = f"select rowid from store.{kind} where {condition} order by rowid limit {_ROWS_AT_ONCE}"
                    expired += _expire_hot(db, links_of(kind, f"rowid in ({page})"))
                    flush_if_due(db)
        with transaction(db):
            db.execute(_DROP_COPIES.format(copies=copies))
    return expired


def _old_rows(db: Connection, kind: str, cutoff: datetime) -> list[str]:
    """A condition for each file that has some."""
    oldest = (
        f"select min({_TIME}) as time, min(rowid) as first, max(rowid) as last from {{rows}} where {_HAS_TEXT[kind]}"
    )
    files = db.execute(f"select first, last from ({by_file(db, kind, oldest)}) where time < ?", [cutoff]).fetchall()
    old = f"{_HAS_TEXT[kind]} and {_TIME} < {literal(cutoff)}"
    return [f"rowid between {first} and {last} and {old}" for first, last in files]


def _expire_hot(db: Connection, keys: str | None) -> int:
    with transaction(db):
        if keys:
            recall(db, keys)
        old = f"{_TIME} < getvariable('cutoff')"
        rows = sum(
            count(db, f"select count(*) from store.hot_{k} where {has} and {old}") for k, has in _HAS_TEXT.items()
        )
        db.execute(sql_step("expire_text"))
        tidy(db, HOT)
    return rows
