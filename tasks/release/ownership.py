"""One workspace publishes to a store. Any other could undo an erasure, a rejection or a rollback."""

import uuid

from afterword.serving.store import Store
from afterword.settings.reading import read_settings
from afterword.storage.files import write_text
from afterword.storage.objects import StoreError
from afterword.storage.workspace import Workspace
from afterword.tasks.warehouse.origin import marks_of, original_of

# Kept among the artifacts, so that it is backed up with them.
_SIGNATURES = ".owner"
_TAKE_OVER = "`afterword versions --take-over`"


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
