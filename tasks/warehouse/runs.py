"""One command's or flow's run: what every task is given, and its row in `runs`."""

import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime

import duckdb
from pydantic_core import to_json

from afterword.errors import AfterwordError
from afterword.settings import Settings
from afterword.settings.reading import read_settings
from afterword.summary import Summary
from afterword.tasks.warehouse.connection import Connection, open_warehouse
from afterword.tasks.warehouse.locks import alive, living_runs
from afterword.tasks.warehouse.upkeep import do_chores, has_chores
from afterword.tasks.workers import IN_PROCESS, Workers
from afterword.workspace import Workspace

_ABANDONED = "It ended without a record: its process was killed, or the machine or the disk failed."


@dataclass
class Run:
    id: str
    command: str
    workspace: Workspace
    settings: Settings
    summary: Summary | None = None
    error: str | None = None
    """Set by a block that ends normally although part of its work failed."""
    workers: Workers = IN_PROCESS

    @property
    def holder(self) -> str:
        """How a command that waits for one of this run's locks is told of it."""
        return f"{self.command} run {self.id}"

    def warehouse(self, *, snapshot: bool = False) -> AbstractContextManager[Connection]:
        """Open the warehouse for a short step. Blocks must not nest."""
        return open_warehouse(self.workspace, holder=self.holder, snapshot=snapshot)


@contextmanager
def recorded_run(workspace: Workspace, command: str) -> Iterator[Run]:
    """Record a run with the `summary` that the block sets, and publish the snapshot however it ends."""
    run_id = f"{datetime.now(UTC):%Y%m%dT%H%M%S}-{uuid.uuid4().hex[:6]}"
    run = Run(run_id, command, workspace, read_settings(workspace))
    with ExitStack() as living:
        with run.warehouse() as db:
            _close_abandoned(db, workspace)
            living.enter_context(alive(workspace, run.id))
            db.execute("insert into store.runs (id, command, started_at) values (?, ?, now())", [run.id, command])
            is_behind = has_chores(db)
        try:
            if is_behind:
                do_chores(run)
            yield run
        except BaseException as error:
            # The first failure is the one to report, even if it also keeps its own record from being written.
            with suppress(OSError, duckdb.Error, AfterwordError):
                _finish(run, str(error) or type(error).__name__)
            raise
        _finish(run, run.error)


def amend_summary(run: Run, other_id: str | None, **fields: object) -> None:
    """Change those fields in the summary that another run has recorded."""
    with run.warehouse() as db:
        patch = to_json(fields).decode()
        db.execute("update store.runs set summary = json_merge_patch(summary, ?) where id = ?", [patch, other_id])


def overtake_others(db: Connection, run: Run) -> None:
    """Keep the other unfinished runs from storing a summary, which may quote what this one has erased."""
    db.execute("update store.runs set summary = 'null' where finished_at is null and id <> ?", [run.id])


def is_overtaken(db: Connection, run: Run) -> bool:
    return bool(db.execute("from store.runs where id = ? and summary is not null", [run.id]).fetchall())


def _finish(run: Run, error: str | None) -> None:
    summary = to_json(run.summary, inf_nan_mode="null").decode() if run.summary else None
    with run.warehouse(snapshot=True) as db:
        _close_abandoned(db, run.workspace)
        db.execute(
            "update store.runs set finished_at = now(), status = ?, error = ?, summary = coalesce(summary, ?) "
            "where id = ?",
            ["failed" if error else "done", error and error.encode(errors="replace").decode(), summary, run.id],
        )


def _close_abandoned(db: Connection, workspace: Workspace) -> None:
    db.execute(
        "update store.runs set status = 'failed', error = ? where status = 'running' and not list_contains(?, id)",
        [_ABANDONED, living_runs(workspace)],
    )
