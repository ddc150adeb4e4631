"""Learn continuously: drain the inbox, judge the canary, and start a gated run when failures have gathered."""

import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime

from afterword.core.summary import Summary, plural
from afterword.flows.optimize import optimize
from afterword.sql import sql_step
from afterword.storage.workspace import Workspace
from afterword.tasks.credit.stage import assign_credit
from afterword.tasks.ingest.stage import drain_inbox
from afterword.tasks.release.canary import CanaryCheck, check_canary
from afterword.tasks.run import Run, recorded_run


@dataclass
class Round:
    inbox: Summary
    canary: CanaryCheck
    fresh_failures: int
    learning: Summary | None = None

    def lines(self) -> Iterator[str]:
        yield from self.inbox.lines()
        yield from self.canary.lines()
        if self.fresh_failures:
            yield f"{plural(self.fresh_failures, 'failure')} since the last learning run."
        if self.learning:
            yield from self.learning.lines()


@dataclass
class Watcher:
    """Learns once `failures` have gathered, with `budget` calls, and then not for `pause` seconds."""

    workspace: Workspace
    failures: int
    budget: int | None
    pause: float
    _seen: object = field(default=None, init=False)
    _owed: bool = field(default=False, init=False)
    _learned_at: datetime | None = field(default=None, init=False)
    _not_before: float = field(default=0.0, init=False)

    def look(self) -> Round | None:
        """None if nothing has changed since the last round, which then costs nothing and leaves no run."""
        inbox = self._inbox()
        if (inbox, self._snapshot()) == self._seen and not (self._owed and self._rested):
            return None
        with recorded_run(self.workspace, "watch", self.budget, long=True) as run:
            result = run.record(self._round(run))
        self._seen = inbox, self._snapshot()
        return result

    def _round(self, run: Run) -> Round:
        drained = drain_inbox(run)
        assign_credit(run)
        canary = check_canary(run)
        with run.warehouse() as db:
            [(fresh,)] = db.execute(sql_step("experiments_fresh_failures"), {"since": self._learned_at}).fetchall()
        result, self._owed = Round(drained, canary, fresh), fresh >= self.failures
        if self._owed and self._rested:
            try:
                result.learning = optimize(run)
            finally:
                self._not_before = time.monotonic() + self.pause
            self._owed, self._learned_at = False, datetime.now(UTC)
        return result

    @property
    def _rested(self) -> bool:
        return time.monotonic() >= self._not_before

    def _inbox(self) -> dict[str, int]:
        sizes = {}
        for path in self.workspace.inbox.glob("*.jsonl"):
            with suppress(FileNotFoundError):
                sizes[path.name] = path.stat().st_size
        return sizes

    def _snapshot(self) -> int | None:
        """Changes when any other command has written, such as `ingest`."""
        return self.workspace.snapshot.stat().st_mtime_ns if self.workspace.snapshot.exists() else None
