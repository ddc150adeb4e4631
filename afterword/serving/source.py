"""Where an app's versions and overlay come from. A store and a server, in `remote/`, extend this."""

from pathlib import Path

from afterword.retrieval.artifact import CURRENT, MANIFEST
from afterword.serving.overlay.journal import Journal, Position
from afterword.storage.objects import VERSIONS
from afterword.storage.workspace import Workspace

# An app may have recorded events there already, and a first upload may be under way.
_UNDECIDED = {"inbox", "overlay", VERSIONS, "lost+found"}


class Source:
    """A workspace on this machine."""

    kind = "workspace"
    pull_seconds = 0.2

    def __init__(self, workspace: Workspace, pinned: Path | None = None) -> None:
        self.workspace = workspace
        """Takes the app's events and notes."""
        self.published = workspace
        """Holds the versions and the settings."""
        self.pinned = pinned
        """An artifact folder to serve instead of the current version."""
        self.journal = Journal(workspace)

    def start(self) -> None:
        """Fetch what the first request needs."""
        self.pull()

    def pull(self) -> None:
        """Bring `published` up to date."""

    def notes(self, since: Position) -> tuple[bytes, Position]:
        """As `Journal.read`. It never waits for the network."""
        return self.journal.read(since)

    def close(self) -> None:
        """Let go of connections and temporary copies."""


def local_source(folder: Workspace) -> Source:
    """A workspace, or a single artifact, whose events go to the default workspace."""
    if not (folder.root / MANIFEST).exists():
        return Source(folder)
    default = Workspace.locate()
    return Source(Workspace.locate("workspace") if default == folder else default, pinned=folder.root)


def is_store_folder(folder: Path) -> bool:
    return (folder / CURRENT).is_file() and (folder / VERSIONS).is_dir()


def is_undecided(folder: Path) -> bool:
    """Whether only the first publish will show that it is a workspace or a store."""
    return all(path.name in _UNDECIDED for path in folder.glob("[!.]*"))
