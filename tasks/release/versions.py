"""The stored versions, and the pointers to them. Swapping `artifacts/CURRENT` is the commit point."""

import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from afterword.core.contexts import KINDS, Context, Kind
from afterword.core.errors import ArtifactError, DamagedArtifactError, InputError
from afterword.retrieval.artifact import CANARY, CURRENT, PREVIOUS, Artifact, Manifest, current_version, verify
from afterword.retrieval.context_store import ContextStore
from afterword.settings.layout import Layout
from afterword.storage.files import write_text
from afterword.storage.workspace import Workspace
from afterword.tasks.warehouse.locks import locked

_SHOWN = 20


@dataclass(frozen=True)
class StoredVersion:
    version: str
    serving: bool
    canary: bool
    created_at: datetime | None = None
    gate: str | None = None
    contexts: dict[str, int] = field(default_factory=dict)
    problem: str | None = None


@dataclass(frozen=True)
class Difference:
    added: list[dict[str, Any]]
    removed: list[dict[str, Any]]
    kept: int
    settings: dict[str, tuple[object, object]]

    def lines(self) -> Iterator[str]:
        yield f"{len(self.added):,} contexts added, {len(self.removed):,} removed, {self.kept:,} kept."
        yield from (f"{name}: {old} -> {new}" for name, (old, new) in self.settings.items())
        for sign, contexts in (("+", self.added), ("-", self.removed)):
            for context in contexts[:_SHOWN]:
                text = " -> ".join(" ".join(t.split())[:80] for t in (context["text"], context["response"]) if t)
                yield f"{sign} {context['kind']} {context['id']}: {text}"
            if len(contexts) > _SHOWN:
                yield f"{sign} {len(contexts) - _SHOWN:,} more; --json lists all"


def artifacts_lock(workspace: Workspace, holder: str) -> AbstractContextManager[None]:
    """Hold this around `add_version` and `serve_version`, so that publishing and rolling back cannot race."""
    return locked(workspace, "artifacts", holder=holder)


def stored_versions(workspace: Workspace) -> list[str]:
    """Oldest first."""
    names = [path.name for path in workspace.artifacts.glob("v*") if re.fullmatch(r"v\d+", path.name)]
    return sorted(names, key=lambda name: int(name[1:]))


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


def versions_in_use(workspace: Workspace) -> set[str]:
    return versions_named_by(workspace, CURRENT, PREVIOUS, CANARY)


def is_whole(workspace: Workspace, version: str) -> bool:
    """Raises where that cannot be told, as when the files may not be read."""
    with suppress(DamagedArtifactError):
        return bool(Artifact.load(workspace.artifacts / version))
    return False


def prune_versions(workspace: Workspace, keep: int) -> None:
    """Remove all but the newest `keep` versions and those that a pointer names."""
    for version in set(stored_versions(workspace)[:-keep]) - versions_in_use(workspace):
        shutil.rmtree(workspace.artifacts / version, ignore_errors=True)


def list_versions(workspace: Workspace) -> Iterator[StoredVersion]:
    serving, canaries = pointed_to(workspace), versions_named_by(workspace, CANARY)
    for name in stored_versions(workspace):
        marks = name, name == serving, name in canaries and name != serving
        try:
            manifest = verify(workspace.artifacts / name)
            yield StoredVersion(*marks, manifest.created_at, manifest.gate, manifest.contexts)
        except ArtifactError as error:
            yield StoredVersion(*marks, problem=error.cause)


def compare_versions(workspace: Workspace, older: str, newer: str) -> Difference:
    (before, old), (after, new) = version_contexts(workspace, older), version_contexts(workspace, newer)
    added = [context.to_dict() for name, context in new.items() if name not in old]
    removed = [context.to_dict() for name, context in old.items() if name not in new]
    shown = {name for name, field in Layout.model_fields.items() if field.repr}
    was, now = ({"encoder": own.encoder.model, **own.layout.model_dump(include=shown)} for own in (before, after))
    changed = {name: (was[name], now[name]) for name in was if was[name] != now[name]}
    return Difference(added, removed, len(old.keys() & new.keys()), changed)


def version_contexts(
    workspace: Workspace, version: str, kinds: Iterable[Kind] = KINDS
) -> tuple[Manifest, dict[str, Context]]:
    folder = workspace.artifacts / stored_version(workspace, version)
    manifest = verify(folder)
    stores = (ContextStore.load(folder / f"{kind}s") for kind in kinds if kind in manifest.contexts)
    return manifest, {context.id: context for store in stores for context in store}
