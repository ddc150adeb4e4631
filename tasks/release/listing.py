"""List the stored versions, and compare two of them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from afterword.core.contexts import KINDS, Context, Kind
from afterword.core.errors import ArtifactError
from afterword.retrieval.artifact import CANARY, Manifest, verify
from afterword.retrieval.context_store import ContextStore
from afterword.storage.workspace import Workspace
from afterword.tasks.release.versions import pointed_to, stored_version, stored_versions, versions_named_by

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
    (before, old), (after, new) = (contents(workspace, version) for version in (older, newer))
    added, removed = ([c.to_dict() for name, c in a.items() if name not in b] for a, b in ((new, old), (old, new)))
    was, now = ({"encoder": manifest.encoder.model, **manifest.layout.model_dump()} for manifest in (before, after))
    changed = {name: (was[name], now[name]) for name in was if was[name] != now[name]}
    return Difference(added, removed, len(old.keys() & new.keys()), changed)


def contents(workspace: Workspace, version: str, kinds: Iterable[Kind] = KINDS) -> tuple[Manifest, dict[str, Context]]:
    folder = workspace.artifacts / stored_version(workspace, version)
    manifest = verify(folder)
    stores = (ContextStore.load(folder / f"{kind}s") for kind in kinds if kind in manifest.contexts)
    return manifest, {context.id: context for store in stores for context in store}
