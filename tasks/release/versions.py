"""Publish a version, and choose the one that serves. Swapping `artifacts/CURRENT` is the commit point."""

import re
import shutil
from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any

from afterword.core.errors import ArtifactError, DamagedArtifactError, InputError
from afterword.retrieval.artifact import CANARY, CURRENT, PREVIOUS, Artifact, current_version, verify
from afterword.retrieval.retriever import Retriever
from afterword.storage.files import sync, write_text
from afterword.storage.workspace import Workspace
from afterword.tasks.models.embedder import Embedder
from afterword.tasks.release.writer import write_artifact
from afterword.tasks.warehouse.locks import locked

STAGING = ".staging"


def artifacts_lock(workspace: Workspace, holder: str) -> AbstractContextManager[None]:
    """Hold this around `add_version` and `serve_version`, so that publishing and rolling back cannot race."""
    return locked(workspace, "artifacts", holder=holder)


def stored_versions(workspace: Workspace) -> list[str]:
    """Oldest first."""
    names = [path.name for path in workspace.artifacts.glob("v*") if re.fullmatch(r"v\d+", path.name)]
    return sorted(names, key=lambda name: int(name[1:]))


def add_version(
    workspace: Workspace, retriever: Retriever, embedder: Embedder, *, taken: Sequence[str] = (), **options: Any
) -> str:
    """Store the next version, whole or not at all, without serving it.

    `taken` are names not to use again; `options` are those of `write_artifact`.
    """
    numbers = [int(name[1:]) for name in (*stored_versions(workspace), *taken)]
    version = f"v{max(numbers, default=0) + 1:04}"
    staging = workspace.artifacts / STAGING
    shutil.rmtree(staging, ignore_errors=True)
    try:
        write_artifact(staging, retriever, embedder, version=version, **options)
        staging.rename(workspace.artifacts / version)
    finally:
        shutil.rmtree(staging, ignore_errors=True)
    sync(workspace.artifacts)
    return version


@contextmanager
def recording_version(workspace: Workspace, recorded: Collection[str | None]) -> Iterator[None]:
    """Hold this around `add_version` and its record in the warehouse, which cannot commit together.

    What an interrupted block stored is removed by the next, unless it is among the `recorded` or has been put to use.
    """
    before = workspace.state / "versions-before"
    if before.exists():
        orphans = set(stored_versions(workspace)) - _in_use(workspace)
        for version in orphans.difference(recorded, before.read_text().split()):
            shutil.rmtree(workspace.artifacts / version)
    write_text(before, " ".join(stored_versions(workspace)))
    yield
    before.unlink()


def serve_version(workspace: Workspace, version: str) -> None:
    """End any canary too. `PREVIOUS` stands in if this version is damaged later, so it is never one rolled back."""
    verify(workspace.artifacts / version)
    before = pointed_to(workspace)
    if before and (len(before), before) < (len(version), version):
        write_text(workspace.artifacts / PREVIOUS, before + "\n")
    elif before != version:
        (workspace.artifacts / PREVIOUS).unlink(missing_ok=True)
    write_text(workspace.artifacts / CURRENT, version + "\n")
    (workspace.artifacts / CANARY).unlink(missing_ok=True)


def pointed_to(workspace: Workspace, pointer: str = CURRENT) -> str | None:
    """Like `current_version`, but a damaged pointer names nothing."""
    with suppress(ArtifactError):
        return current_version(workspace, pointer)
    return None


def versions_named_by(workspace: Workspace, *pointers: str) -> set[str]:
    paths = (path for pointer in pointers if (path := workspace.artifacts / pointer).exists())
    return {name for path in paths for name in re.findall(r"\bv\d+", path.read_text(errors="replace"))}


def stored_version(workspace: Workspace, name: str) -> str:
    """The version that a person means: `v0003`, `v3` and `3` are the same."""
    stored = stored_versions(workspace)
    if found := [version for version in stored if re.fullmatch(rf"[vV]?0*{int(version[1:])}", name)]:
        return found[0]
    raise InputError(
        f"There is no version {name} in {workspace.artifacts}.",
        f"The newest are {', '.join(stored[-5:])}." if stored else "`afterword optimize` makes one.",
    )


def _in_use(workspace: Workspace) -> set[str]:
    return versions_named_by(workspace, CURRENT, PREVIOUS, CANARY)


def is_whole(workspace: Workspace, version: str) -> bool:
    """Raises where that cannot be told, as when the files may not be read."""
    with suppress(DamagedArtifactError):
        return bool(Artifact.load(workspace.artifacts / version))
    return False


def prune_versions(workspace: Workspace, keep: int) -> None:
    """Remove all but the newest `keep` versions and those that a pointer names."""
    for version in set(stored_versions(workspace)[:-keep]) - _in_use(workspace):
        shutil.rmtree(workspace.artifacts / version, ignore_errors=True)
