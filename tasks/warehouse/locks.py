"""Locks between processes, which say who holds them."""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime

from filelock import FileLock, Timeout

from afterword.core.errors import AfterwordError
from afterword.core.progress import log
from afterword.storage.workspace import Workspace


@contextmanager
def locked(workspace: Workspace, name: str, *, holder: str, wait: float = 600) -> Iterator[None]:
    """Hold the lock `name`, waiting at most `wait` seconds. It ends with the process, however that ends."""
    workspace.state.mkdir(parents=True, exist_ok=True)
    lock = FileLock(workspace.state / f"{name}.lock")
    note = workspace.state / f"{name}.holder"

    def other() -> str:
        with suppress(OSError):
            return note.read_text(encoding="utf-8")
        return "another process"

    try:
        lock.acquire(timeout=min(wait, 1))
    except Timeout:
        log.info("Waiting for the %s lock, held by %s", name, other())
        try:
            lock.acquire(timeout=max(wait - 1, 0))
        except Timeout:
            raise AfterwordError(
                f"The {name} lock of {workspace.root} is held by {other()}.", "Try again when that run has finished."
            ) from None
    try:
        since = f"{datetime.now(UTC):%Y-%m-%d %H:%M:%S} UTC"
        note.unlink(missing_ok=True)  # Writing over a file makes ext4 flush it, and the next holder wait for that.
        note.write_text(f"{holder} (process {os.getpid()} on {socket.gethostname()}, since {since})", encoding="utf-8")
        yield
    finally:
        lock.release()


@contextmanager
def alive(workspace: Workspace, run_id: str) -> Iterator[None]:
    """Count among `living_runs` until the block or the process ends. Enter it under the warehouse lock."""
    path = workspace.state / f"run-{run_id}.lock"
    try:
        with FileLock(path, thread_local=False):
            yield
    finally:
        with suppress(OSError):
            path.unlink()


def living_runs(workspace: Workspace) -> list[str]:
    """Clears away the locks of dead ones. Call it under the warehouse lock, so that no run is just taking its own."""
    living = []
    for path in workspace.state.glob("run-*.lock"):
        try:
            with FileLock(path, blocking=False):
                pass
            path.unlink(missing_ok=True)
        except (Timeout, PermissionError):
            living.append(path.stem.removeprefix("run-"))
    return living
