"""One command's or flow's run: what every task is given, and its row in `runs`."""

import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from typing import TYPE_CHECKING, TypeVar

import duckdb
from pydantic_core import to_json

from afterword.core.errors import AfterwordError
from afterword.core.summary import Summary
from afterword.settings import Settings
from afterword.settings.reading import read_settings
from afterword.storage.workspace import Workspace
from afterword.tasks.models.workers import IN_PROCESS, Workers
from afterword.tasks.warehouse.connection import open_warehouse
from afterword.tasks.warehouse.locks import alive, living_runs
from afterword.tasks.warehouse.statements import Connection

if TYPE_CHECKING:
    from afterword.tasks.models.client import Models
    from afterword.tasks.models.embedder import Embedder

Result = TypeVar("Result", bound=Summary | None)

_ABANDONED = "It ended without a record: its process was killed, or the machine or the disk failed."


@dataclass
class _Outcome:
    summary: Summary | None = None
    error: str | None = None


@dataclass(frozen=True)
class Run:
    id: str
    command: str
    workspace: Workspace
    settings: Settings
    budget: int | None = None
    """The most LLM calls. None leaves that to the settings."""
    workers: Workers = IN_PROCESS
    outcome: _Outcome = field(default_factory=_Outcome, repr=False)

    @cached_property
    def models(self) -> "Models":
        from afterword.tasks.models.client import open_models  # Late, so that commands with no model start quickly.

        budget = self.settings.optimize.budget if self.budget is None else self.budget
        return open_models(self.workspace, self.settings, budget, self.workers)

    @cached_property
    def embedder(self) -> "Embedder":
        from afterword.tasks.models.embedder import Embedder

        return Embedder(self.workspace, self.settings.encoder, self.workers)

    def record(self, summary: Result, *, error: str | None = None) -> Result:
        """Give the run's row in `runs` its summary. An `error` marks it failed, although the run goes on to its end."""
        self.outcome.summary, self.outcome.error = summary, error
        return summary

    @property
    def holder(self) -> str:
        """How a command that waits for one of this run's locks is told of it."""
        return f"{self.command} run {self.id}"

    def warehouse(self, *, snapshot: bool = False) -> AbstractContextManager[Connection]:
        """Open the warehouse for a short step. Blocks must not nest."""
        return open_warehouse(self.workspace, holder=self.holder, snapshot=snapshot)


@contextmanager
def recorded_run(workspace: Workspace, command: str, budget: int | None = None, *, long: bool = False) -> Iterator[Run]:
    """Record a run from its start, and publish the snapshot however it ends.

    A `long` one publishes it at its start too, so that `runs` shows it in progress.
    """
    run_id = f"{datetime.now(UTC):%Y%m%dT%H%M%S}-{uuid.uuid4().hex[:6]}"
    run = Run(run_id, command, workspace, read_settings(workspace), budget)
    with ExitStack() as living:
        with run.warehouse(snapshot=long) as db:
            _close_abandoned(db, workspace)
            living.enter_context(alive(workspace, run.id))
            db.execute("insert into store.runs (id, command, started_at) values (?, ?, now())", [run.id, command])
            is_behind = db.execute("from store.chores limit 1").fetchall()
        try:
            if is_behind:
                from afterword.tasks.warehouse.upkeep import do_chores  # Late, since it imports Polars.

                do_chores(workspace, run.settings.ingest.export, holder=run.holder)
            yield run
        except BaseException as error:
            # The first failure is the one to report, even if it also keeps its own record from being written.
            with suppress(OSError, duckdb.Error, AfterwordError):
                _finish(run, str(error) or type(error).__name__)
            raise
        _finish(run, run.outcome.error)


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
    summary = to_json(run.outcome.summary, inf_nan_mode="null").decode() if run.outcome.summary else None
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
