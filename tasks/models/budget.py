"""Limits on model calls: a run's budget, the workspace's daily cap, and an endpoint's rate."""

import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path


@dataclass
class Usage:
    """What one role has cost in one run."""

    calls: int = 0
    cached: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0
    cost: float = 0.0


class Budget:
    def __init__(self, calls: int) -> None:
        self.total = self.left = calls

    def take(self, wanted: int) -> int:
        granted = min(wanted, self.left)
        self.left -= granted
        return granted

    def give_back(self, unmade: int) -> None:
        self.left += unmade

    def keeping_back(self, calls: int) -> AbstractContextManager[None]:
        return self.limited_to(self.left - calls)

    @contextmanager
    def limited_to(self, calls: int) -> Iterator[None]:
        """Keep the rest of the budget back for later stages."""
        kept = max(0, self.left - max(0, calls))
        self.left -= kept
        try:
            yield
        finally:
            self.left += kept


class DailyCap:
    """Shared by every command and process on a workspace. Days are UTC."""

    def __init__(self, path: Path, calls: int) -> None:
        self._path = path
        self._calls = calls
        self.reached = False

    def take(self, wanted: int) -> int:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        today = datetime.now(UTC).date().isoformat()
        with closing(sqlite3.connect(self._path, timeout=60)) as db, db:
            db.execute("create table if not exists days (day text primary key, calls integer not null)")
            db.execute("insert or ignore into days values (?, 0)", [today])
            (made,) = db.execute("select calls from days where day = ?", [today]).fetchone()
            granted: int = min(wanted, max(0, self._calls - made))
            db.execute("update days set calls = calls + ? where day = ?", [granted, today])
        self.reached |= granted < wanted
        return granted

    def give_back(self, unmade: int) -> None:
        self.take(-unmade)


class RateLimit:
    def __init__(self, per_minute: float) -> None:
        self._per_minute = per_minute
        self._lock = threading.Lock()
        self._next_start = 0.0

    def wait(self, calls: int = 1) -> None:
        """Return when these calls may start. A limit of 0 is none."""
        if self._per_minute:
            with self._lock:
                time.sleep(max(0, self._next_start - time.monotonic()))
                self._next_start = time.monotonic() + calls * 60 / self._per_minute
