"""Serve what a workspace publishes to object storage, from a checked copy on this machine.

A store holds `versions/<version>-<stamp>/` for each version, never changed once whole, notices for the apps' overlays,
and `CURRENT`, which says what to serve and is the only object that is ever replaced.

An app that is given the path of a store that is still empty keeps its inbox and overlay in that folder until it
restarts. A `file://` URL keeps them on the app's machine from the start.
"""

import json
import time
from contextlib import suppress
from dataclasses import asdict, dataclass, field, fields, replace
from datetime import UTC, datetime
from functools import cached_property
from math import inf
from pathlib import Path
from typing import Any, Self

from afterword.core.hashing import digest, text_hash
from afterword.retrieval.artifact import CURRENT
from afterword.serving.overlay.journal import Note, Position, marks, notes_in
from afterword.serving.remote.mirror import WITHDRAWN, Mirror
from afterword.serving.source import Source, is_store_folder
from afterword.storage.files import write_text
from afterword.storage.objects import VERSIONS, StoreError, opened_store, without_password
from afterword.storage.workspace import Workspace

# Added to a note's time, it puts the note after whatever a version has learned, and keeps the notes in order.
_NOT_YET = 2.0**32

FORMAT = 1

_LOADED_UNTIL = "loaded-until"


@dataclass(frozen=True)
class Notices:
    """What a workspace tells the apps that follow its store about their own overlays, which it cannot reach."""

    erased: list[str] = field(default_factory=list)
    """The tombstones of users, interactions and documents, as "<kind> <hash>"."""
    held: list[str] = field(default_factory=list)
    """The lessons that a rollback took back."""
    loaded: dict[str, float] = field(default_factory=dict)
    """For each segment from an app's inbox, the time of its last event that the serving version knows of."""

    @classmethod
    def parse(cls, data: bytes) -> Self:
        given = json.loads(data)
        return cls(**{each.name: given[each.name] for each in fields(cls) if each.name in given})

    def encoded(self) -> bytes:
        return json.dumps(asdict(self), sort_keys=True).encode()

    def unwanted(self, note: Note) -> bool:
        about = ("document" if note.role == "document" else "interaction", note.source), ("user", note.author)
        tenants = "", f"{note.scope.tenant or ''}\x1f"
        names = (f"{kind} {text_hash(tenant + name)}" for kind, name in about if name for tenant in tenants)
        return note.lesson in self._unwanted or not self._unwanted.isdisjoint(names)

    def loaded_until(self, inbox: Path) -> float:
        """Events from before the oldest segment have been moved away, so they count as handed over."""
        segments = [path.name for path in inbox.glob("*.jsonl")]
        return max([min(map(_begun_at, segments), default=inf), *(self.loaded.get(name, 0.0) for name in segments)])

    @cached_property
    def _unwanted(self) -> frozenset[str]:
        return frozenset(self.erased + self.held)


def still_unlearned(lines: bytes, loaded_until: float) -> bytes:
    """A version supersedes the notes from before its run, but it cannot have learned from events that it never got."""
    notes = (replace(note, at=note.at + _NOT_YET) if note.at > loaded_until else note for note in notes_in(lines))
    return b"".join(note.line() for note in notes)


def _begun_at(segment: str) -> float:
    with suppress(ValueError):
        return datetime.strptime(segment.partition("-")[0], "%Y%m%dT%H%M%S").replace(tzinfo=UTC).timestamp()
    return inf


def folder_of(version: str, stamp: str) -> str:
    return f"{VERSIONS}/{version}-{stamp}"


class Store:
    def __init__(self, url: str) -> None:
        self.url = url
        self.name = without_password(url)

    def read(self) -> dict[str, Any] | None:
        """What `CURRENT` says; None if there is none."""
        with opened_store(self.url) as (files, root):
            try:
                data = files.cat_file(f"{root}/{CURRENT}")
            except FileNotFoundError:
                return None
        return self.parse(data)

    def parse(self, data: bytes) -> dict[str, Any]:
        try:
            state: dict[str, Any] = json.loads(data)
            newer = state["format"] > FORMAT
        except (ValueError, KeyError, TypeError):
            raise StoreError(
                f"{CURRENT} in {self.name} is damaged, or is not Afterword's.",
                "Delete it and run `afterword versions --push`, or name another folder.",
            ) from None
        if newer:
            raise StoreError(f"{self.name} was written by a newer Afterword.", "Upgrade this one.")
        return state

    def state(self) -> dict[str, Any]:
        if state := self.read():
            return state
        raise StoreError(
            f"Nothing has been published to {self.name}.",
            "Check the address. In the workspace, set `scale.store` to it and run `afterword versions --push`.",
        )

    def notices(self, name: str) -> Notices:
        with opened_store(self.url) as (files, root):
            return Notices.parse(files.cat_file(f"{root}/{name}"))

    def download(self, version: str, stamp: str, name: str, target: Path) -> None:
        with opened_store(self.url) as (files, root):
            files.get_file(f"{root}/{folder_of(version, stamp)}/{name}", str(target))


class StoreSource(Source):
    """The copy outlives the process, so an app that restarts while the store is down still has a version."""

    kind = "store"
    # Stores charge by the request.
    pull_seconds = 5.0

    def __init__(self, url: str, workspace: Workspace, cache: Path | None = None) -> None:
        super().__init__(workspace)
        self._store = Store(url)
        self._mirror = Mirror(self._store, (cache or workspace.cache) / f"store-{digest(url.rstrip('/'), length=12)}")
        self.published = self._mirror.workspace
        self._followed: object = None
        self._withdrawn: list[str] = []
        self._loaded_until = 0.0

    def pull(self) -> None:
        """Asks before it takes the mirror's lock, so that processes do not queue for a store that is down."""
        state = self._store.state()
        if state != self._followed or not self.published.artifacts.exists():
            self._heed(self._store.notices(state["notices"]) if state.get("notices") else Notices())
            self._mirror.pull()
            self._followed = state

    def _heed(self, notices: Notices) -> None:
        def unwanted(note: Note) -> bool:
            return note.role not in ("withdrawal", "restoration") and notices.unwanted(note)

        if any(map(unwanted, notes_in(self.journal.read(Position())[0]))):
            self.journal.erase(unwanted)
        self.published.root.mkdir(mode=0o700, parents=True, exist_ok=True)
        # What is recorded from now on is in no version that has been published.
        write_text(
            self.published.root / _LOADED_UNTIL, str(min(notices.loaded_until(self.workspace.inbox), time.time()))
        )

    def notes(self, since: Position) -> tuple[bytes, Position]:
        """This machine's overlay, followed by what review has rejected where the versions come from."""
        with suppress(FileNotFoundError):  # A version goes on serving from memory when `cache/` is emptied.
            self._withdrawn = json.loads((self.published.root / WITHDRAWN).read_bytes())
            self._loaded_until = float((self.published.root / _LOADED_UNTIL).read_bytes())
        withdrawn, loaded_until = self._withdrawn, self._loaded_until
        tag, (seen, _, generation) = digest(withdrawn, loaded_until, length=12), since.generation.partition(":")
        lines, reached = self.journal.read(Position(generation, since.offset) if seen == tag else Position())
        lines = still_unlearned(lines, loaded_until)
        if (seen, generation) != (tag, reached.generation) or reached.offset < since.offset:
            lines += marks(withdrawn, "withdrawal")
        return lines, Position(f"{tag}:{reached.generation}", reached.offset)


class UndecidedSource(Source):
    """A folder that is empty so far. It is served as a workspace unless the first publish makes it a store."""

    kind = "store"

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self._store: StoreSource | None = None

    def pull(self) -> None:
        root = self.workspace.root
        if not self._store and is_store_folder(root):
            self._store = StoreSource(f"file://{root}", self.workspace, cache=Workspace.locate().cache)
            self.published = self._store.published
        if self._store:
            self._store.pull()

    def notes(self, since: Position) -> tuple[bytes, Position]:
        return self._store.notes(since) if self._store else super().notes(since)
