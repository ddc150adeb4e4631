"""Do what a migration or a load has left in `store.chores`, and write the warehouse anew without its old bytes."""

import json
from collections.abc import Iterator
from pathlib import Path

import duckdb
import polars as pl

from afterword.core.histories import SHORT, History
from afterword.core.progress import log
from afterword.settings.ingest import ExportSettings
from afterword.storage.workspace import Workspace
from afterword.tasks.warehouse.connection import open_warehouse
from afterword.tasks.warehouse.conversations import HOT, head_text, store, thread_of, tidy
from afterword.tasks.warehouse.export import export_folder, known_exports
from afterword.tasks.warehouse.partitions.tables import writable
from afterword.tasks.warehouse.scrubbing import COLUMNS, keep_bookmark, scrub_export, scrub_segment, scrub_table
from afterword.tasks.warehouse.statements import Connection, records, transaction

_CHARACTERS_AT_ONCE = 32 << 20


def do_chores(workspace: Workspace, export: ExportSettings, *, holder: str) -> None:
    """They are struck off only once both files are written anew, so a run that is killed leaves them to the next."""
    with open_warehouse(workspace, holder=holder, snapshot=True, rewrite=True) as db:
        chores = {name for (name,) in db.execute("from store.chores").fetchall()}
        if "share histories" in chores:
            _share_histories(db)
        if "remove credentials" in chores:
            _remove_credentials(db, workspace, export)
    with open_warehouse(workspace, holder=holder, snapshot=True) as db:
        db.execute("delete from store.chores")


def _remove_credentials(db: Connection, workspace: Workspace, export: ExportSettings) -> None:
    """The cache of model calls has answers under hashes, and no request."""
    found = sum(scrub_table(db, writable(table), columns) for table, columns in COLUMNS.items())
    found += scrub_table(db, "store.runs", ["error", "summary"])
    for path in workspace.inbox.glob("*.jsonl"):
        if scrub_segment(path):
            keep_bookmark(db, path)
    copies = [Path(name) for name in known_exports(workspace)]
    for folder in filter(None, (export_folder(workspace, export), *copies)):
        try:
            scrub_export(db, folder)
        except (OSError, duckdb.Error) as error:
            log.warning("Credentials could not be removed from %s (%s). Delete that export.", folder, error)
    if found:
        others = "".join(f", {path}" for path in copies if path.is_file())
        log.warning("Removed credentials from stored requests. Replace them if they may be in backups%s.", others)


def _share_histories(db: Connection) -> None:
    for numbers in _long_requests(db):
        query = "select * from store.hot_interactions where rowid in (select unnest(?))"
        requests, heads = [], []
        for row in records(db, query, [numbers]):
            messages = json.loads(row["messages"])
            history = History().extended(messages if all(type(message) is dict for message in messages) else ())
            if history.is_long and history.last:
                requests.append((row["rowid"], thread_of(history, row["session_id"], row["user_id"]), history.last))
                heads.append((row["rowid"], head_text(history, row["system"])))
        db.register("heads", pl.DataFrame(heads, schema={"row": pl.Int64, "head": pl.String}, orient="row"))
        with transaction(db):
            store(db, HOT, requests)
            db.execute("update store.hot_interactions as i set messages = head from heads where i.rowid = heads.row")
    with transaction(db):
        tidy(db, HOT)


def _long_requests(db: Connection) -> Iterator[list[int]]:
    sizes = """
        select rowid, sum(strlen(messages)) over (order by rowid) // ? as batch
        from store.hot_interactions where conversation is null and json_array_length(messages) > ?
    """
    batches = db.execute(
        f"select list(rowid) from ({sizes}) group by batch order by batch", [_CHARACTERS_AT_ONCE, SHORT]
    )
    return (numbers for (numbers,) in batches.fetchall())
