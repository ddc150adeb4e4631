"""Serve from a folder that is empty so far. The first publish shows whether it is a workspace or a store."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from afterword.retrieval.artifact import CURRENT
from afterword.serving.journal import Journal, Position
from afterword.serving.problems import Problems
from afterword.serving.recorder import LocalRecorder
from afterword.serving.releases import Releases
from afterword.storage.objects import VERSIONS
from afterword.storage.workspace import Workspace

if TYPE_CHECKING:
    from afterword.serving.store import StoreFollower

# An app may have recorded events there already, and a first upload may be under way.
_UNDECIDED = {"inbox", "overlay", VERSIONS, "lost+found"}


def is_store_folder(folder: Path) -> bool:
    return (folder / CURRENT).is_file() and (folder / VERSIONS).is_dir()


def is_undecided(workspace: Workspace) -> bool:
    return all(path.name in _UNDECIDED for path in workspace.root.glob("[!.]*"))


def open_undecided(workspace: Workspace, problems: Problems, *, strict: bool) -> tuple[Releases, LocalRecorder]:
    folder = _Folder(workspace)
    releases = Releases(workspace, folder, problems, pinned=None, strict=strict, source=_Source(workspace.root, folder))
    return releases, _Recorder(folder, releases, problems)


class _Folder:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._journal = Journal(workspace)
        self._follower: StoreFollower | None = None

    @property
    def source(self) -> Workspace:
        return self._follower.mirror.workspace if self._follower else self._workspace

    def pull(self) -> None:
        root = self._workspace.root
        if not self._follower and is_store_folder(root):
            from afterword.serving.store import StoreFollower

            self._follower = StoreFollower(f"file://{root}", self._workspace, cache=Workspace.locate().cache)
        if self._follower:
            self._follower.pull()

    def read(self, since: Position) -> tuple[bytes, Position]:
        return (self._follower or self._journal).read(since)


@dataclass(frozen=True)
class _Source(Workspace):
    folder: _Folder

    @property
    def settings_file(self) -> Path:
        return self.folder.source.settings_file

    @property
    def artifacts(self) -> Path:
        return self.folder.source.artifacts


class _Recorder(LocalRecorder):
    def __init__(self, folder: _Folder, releases: Releases, problems: Problems) -> None:
        super().__init__(releases, problems)
        self._folder = folder

    def pull_versions(self) -> None:
        with self._problems.surviving("follow the store, and serves what it last had"):
            self._folder.pull()
