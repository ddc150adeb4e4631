"""Remove what has served its time, as [retention] says. Versions are pruned where they are stored."""

import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from afterword.core.progress import log
from afterword.core.summary import plural
from afterword.tasks.ingest.bookmarks import find_bookmark, measure
from afterword.tasks.models.cache import Cache
from afterword.tasks.ops.expiry import expire_text
from afterword.tasks.run import Run
from afterword.tasks.warehouse.connection import private_file
from afterword.tasks.warehouse.statements import Connection

_DAY = 86_400
_RETIRED_ENCODER_DAYS = 30


@dataclass(frozen=True)
class Pruned:
    segments: int = 0
    reports: int = 0
    cache_entries: int = 0
    files: int = 0
    """The caches of encoders that are no longer used, and the scratch files of killed runs."""
    texts: int = 0

    def lines(self) -> Iterator[str]:
        parts = (
            (self.segments, "drained inbox segment", ""),
            (self.reports, "old report", ""),
            (self.cache_entries, "cache entry", "cache entries"),
            (self.files, "unused file", ""),
            (self.texts, "old row's text", "old rows' texts"),
        )
        if said := [plural(*part) for part in parts if part[0]]:
            yield f"Pruned {', '.join(said)}."


def prune(run: Run) -> Pruned:
    """A failure is only logged: the run's work stands, and the next one prunes again."""
    try:
        return _prune(run)
    except Exception as error:
        log.warning("Pruning stopped early (%s). The next run goes on with it.", error)
        return Pruned()


def _prune(run: Run) -> Pruned:
    workspace, policy, texts = run.workspace, run.settings.retention, expire_text(run)
    with run.warehouse() as db:
        old = [path for path in workspace.inbox.glob("*.jsonl") if _age(path) >= policy.inbox_days]
        segments = sum(_remove_if_drained(db, path) for path in old)
        # Only the holder of the warehouse lock writes these.
        copies = workspace.snapshot, private_file(workspace)
        scratch = _remove([path for copy in copies for path in copy.parent.glob(f".{copy.name}.*.tmp*")])
    reports = _remove(sorted(workspace.reports.glob("[0-9]*T*-*.html"), key=_age)[policy.reports :])
    embeddings = sorted(workspace.cache.glob("embeddings-*.sqlite"), key=_age)
    retired = _remove([path for path in embeddings[1:] if _age(path) > _RETIRED_ENCODER_DAYS])
    entries = sum(Cache(path).shrink(int(policy.cache_mb * 1e6)) for path in workspace.cache.glob("*.sqlite"))
    return Pruned(segments, reports, entries, scratch + retired, texts)


def _remove_if_drained(db: Connection, path: Path) -> bool:
    """A live writer holds its segment's lock from before its first line, and is never waited for."""
    name = f"inbox/{path.name}"
    with suppress(BlockingIOError, PermissionError):
        with path.open("r+b") as file:
            if sys.platform != "win32":  # There, a file that a writer has open cannot be removed.
                import fcntl

                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            bookmark = find_bookmark(db, name)
            extent = measure([path], bookmark, by_line=True)
            if (extent.whole, extent.checksum) != (bookmark.bytes, bookmark.checksum):
                return False
            if not extent.size and _age(path) < 1:
                return False
        path.unlink()
        db.execute("delete from store.bookmarks where file = ?", [name])
        return True
    return False


def _age(path: Path) -> float:
    """In days since the last write."""
    return (time.time() - path.stat().st_mtime) / _DAY


def _remove(paths: list[Path]) -> int:
    for path in paths:
        path.unlink(missing_ok=True)
    return len(paths)
