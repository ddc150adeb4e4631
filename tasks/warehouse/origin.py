"""Tell a workspace from a copy of it, which has the same files."""

import os
import socket
from contextlib import suppress
from pathlib import Path

from afterword.core.hashing import digest
from afterword.storage.files import write_text
from afterword.storage.workspace import Workspace

_ORIGIN = "origin"


def marks_of(workspace: Workspace) -> tuple[str, str]:
    """A copy has neither. The first outlasts a move or a new container, the second a restore in the same place."""
    folder = workspace.artifacts.stat().st_ino
    return digest(folder, length=12), digest(socket.gethostname(), workspace.root.as_uri(), length=12)


def note_origin(workspace: Workspace) -> None:
    """Copies carry the note along. A workspace that has only been moved is its own origin again."""
    if original_of(workspace) is None and _noted(workspace) != workspace.root:
        become_original(workspace)


def become_original(workspace: Workspace) -> None:
    write_text(workspace.state / _ORIGIN, os.fsencode(workspace.root).hex())


def original_of(workspace: Workspace) -> Workspace | None:
    """The workspace that this one was copied from, if it is still there."""
    root = _noted(workspace)
    if root and _noted(Workspace(root)) == root and not root.samefile(workspace.root):
        return Workspace(root)
    return None


def _noted(workspace: Workspace) -> Path | None:
    with suppress(OSError, ValueError):
        return Path(os.fsdecode(bytes.fromhex((workspace.state / _ORIGIN).read_text(encoding="utf-8"))))
    return None
