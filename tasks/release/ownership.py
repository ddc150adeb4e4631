"""One workspace publishes to a store. Any other could undo an erasure, a rejection or a rollback.

A workspace that is renamed, moved on its disk, mounted in a new container, or restored in place with no change missed,
is still the same one. One that is moved to another disk or machine cannot be told from a copy.
"""

import errno
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from filelock import FileLock

from afterword.serving.remote.store import Store
from afterword.settings.reading import read_settings
from afterword.storage.files import replacing, write_text
from afterword.storage.objects import StoreError
from afterword.storage.workspace import Workspace
from afterword.tasks.warehouse.origin import marks_of, original_of

# Kept among the artifacts, so that it is backed up with them.
_SIGNATURES = ".owner"
_TAKE_OVER = "`afterword versions --take-over`"

_LOCK_SECONDS = 60


class NotOwnerError(StoreError):
    """Trying again will not help."""


def check_owner(workspace: Workspace, store: Store, signature: str) -> None:
    """Raise unless this workspace signed the store's `CURRENT`."""
    if signature not in _signatures(workspace):
        raise NotOwnerError(
            f"Another workspace publishes to {store.name}, or this one is a copy or a backup that is behind it.",
            f"Name another folder as `scale.store`, or publish from here in future with {_TAKE_OVER}. "
            "That serves again whatever has been forgotten, rejected or rolled back only in the other.",
        )
    marks = set(signature.split("-")[1:])
    if not marks:
        check_not_a_copy(workspace, store)
    elif marks.isdisjoint(marks_of(workspace)):
        raise _copy_refused(store, "the one that publishes")


def check_not_a_copy(workspace: Workspace, store: Store) -> None:
    """For a store that cannot say where it was written from."""
    original = original_of(workspace)
    if original and (read_settings(original).scale.store or "").rstrip("/") == store.url.rstrip("/"):
        raise _copy_refused(store, f"{original.root}, which publishes")


def is_signed_here(workspace: Workspace, signature: str) -> bool:
    return tuple(signature.split("-")[1:]) == marks_of(workspace)


def new_signature(workspace: Workspace) -> str:
    """Each `CURRENT` has its own, noted here first. A backup lacks those from after it was made."""
    signature = "-".join([uuid.uuid4().hex, *marks_of(workspace)])
    write_text(workspace.artifacts / _SIGNATURES, "\n".join([*_signatures(workspace), signature]))
    return signature


def _signatures(workspace: Workspace) -> list[str]:
    path = workspace.artifacts / _SIGNATURES
    return path.read_text(encoding="utf-8").split() if path.exists() else []


def _copy_refused(store: Store, original: str) -> NotOwnerError:
    return NotOwnerError(
        f"This workspace is a copy of {original} to {store.name}.",
        f"For trials, remove `scale.store` or name another folder. If it replaces the original, run {_TAKE_OVER}.",
    )


@dataclass(frozen=True)
class Pointer:
    """An object that is replaced only if nobody else has done so since it was read. `data` is None if it is absent."""

    files: Any
    path: str
    data: bytes | None
    etag: str | None

    @classmethod
    def read(cls, files: Any, path: str) -> Self:
        """The tag is read first, so that it is never newer than the data."""
        try:
            etag = files.info(path, refresh=True).get("ETag") if "s3" in files.protocol else None
            return cls(files, path, files.cat_file(path), etag)
        except FileNotFoundError:
            return cls(files, path, None, None)

    def swap(self, data: bytes) -> bool:
        """S3 makes the check itself, and a mounted disk is locked. Elsewhere it is made just before the write."""
        if getattr(self.files, "local_file", False):
            return self._swap_file(data)
        if self._now() != self.data:
            return False
        if "s3" in self.files.protocol:
            try:
                self.files.pipe_file(self.path, data, **({"IfMatch": self.etag} if self.etag else {"mode": "create"}))
                return True
            except OSError as error:
                # The first of two tries may have been written, with its answer lost.
                if (now := self._now()) != self.data:
                    return now == data
                if error.errno != errno.ENOSYS:  # Some compatible servers have no conditional writes.
                    raise
        self.files.pipe_file(self.path, data)
        return True

    def _swap_file(self, data: bytes) -> bool:
        path = Path(self.path)
        with FileLock(path.with_name(f".{path.name}.lock"), timeout=_LOCK_SECONDS):
            if self._now() != self.data:
                return False
            with replacing(path) as scratch:
                scratch.write_bytes(data)
        return True

    def _now(self) -> bytes | None:
        return self.read(self.files, self.path).data
