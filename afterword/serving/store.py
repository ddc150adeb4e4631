"""Serve what a workspace publishes to object storage, from a checked copy on this machine.

A store holds `versions/<version>-<stamp>/` for each version, never changed once whole, notices for the apps' overlays,
and `CURRENT`, which says what to serve and is the only object that is ever replaced.
"""

import json
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from afterword.core.hashing import digest
from afterword.retrieval.artifact import CURRENT
from afterword.serving.journal import Journal, Note, Position, marks, notes_in
from afterword.serving.mirror import WITHDRAWN, Mirror
from afterword.serving.notices import Notices, still_unlearned
from afterword.serving.problems import Problems
from afterword.serving.recorder import LocalRecorder
from afterword.serving.releases import Releases
from afterword.storage.files import write_text
from afterword.storage.objects import VERSIONS, StoreError, opened_store, without_password
from afterword.storage.workspace import Workspace

FORMAT = 1
FOLLOWING = "follow the store, and serves what it last had"

_LOADED_UNTIL = "loaded-until"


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


class StoreFollower:
    """The copy outlives the process, so an app that restarts while the store is down still has a version."""

    def __init__(self, url: str, workspace: Workspace, cache: Path | None = None) -> None:
        self._store = Store(url)
        self.mirror = Mirror(self._store, (cache or workspace.cache) / f"store-{digest(url.rstrip('/'), length=12)}")
        self._inbox = workspace.inbox
        self._journal = Journal(workspace)
        self._followed: object = None
        self._withdrawn: list[str] = []
        self._loaded_until = 0.0

    def pull(self) -> None:
        """Asks before it takes the mirror's lock, so that processes do not queue for a store that is down."""
        state = self._store.state()
        if state != self._followed or not self.mirror.workspace.artifacts.exists():
            self._heed(self._store.notices(state["notices"]) if state.get("notices") else Notices())
            self.mirror.pull()
            self._followed = state

    def _heed(self, notices: Notices) -> None:
        def unwanted(note: Note) -> bool:
            return note.role not in ("withdrawal", "restoration") and notices.unwanted(note)

        if any(map(unwanted, notes_in(self._journal.read(Position())[0]))):
            self._journal.erase(unwanted)
        self.mirror.workspace.root.mkdir(mode=0o700, parents=True, exist_ok=True)
        # What is recorded from now on is in no version that has been published.
        write_text(self.mirror.workspace.root / _LOADED_UNTIL, str(min(notices.loaded_until(self._inbox), time.time())))

    def read(self, since: Position) -> tuple[bytes, Position]:
        """This machine's overlay, followed by what review has rejected where the versions come from."""
        with suppress(FileNotFoundError):  # A version goes on serving from memory when `cache/` is emptied.
            self._withdrawn = json.loads((self.mirror.workspace.root / WITHDRAWN).read_bytes())
            self._loaded_until = float((self.mirror.workspace.root / _LOADED_UNTIL).read_bytes())
        withdrawn, loaded_until = self._withdrawn, self._loaded_until
        tag, (seen, _, generation) = digest(withdrawn, loaded_until, length=12), since.generation.partition(":")
        lines, reached = self._journal.read(Position(generation, since.offset) if seen == tag else Position())
        lines = still_unlearned(lines, loaded_until)
        if (seen, generation) != (tag, reached.generation) or reached.offset < since.offset:
            lines += marks(withdrawn, "withdrawal")
        return lines, Position(f"{tag}:{reached.generation}", reached.offset)


class StoreRecorder(LocalRecorder):
    # Stores charge by the request.
    pull_seconds = 5.0

    def __init__(self, follower: StoreFollower, releases: Releases, problems: Problems) -> None:
        super().__init__(releases, problems)
        self._follower = follower

    def pull_versions(self) -> None:
        with self._problems.surviving(FOLLOWING):
            self._follower.pull()
