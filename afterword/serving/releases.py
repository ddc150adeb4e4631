"""Follow what a workspace says to serve, swapping a version in only once it is loaded and checked."""

import time
from dataclasses import dataclass, replace
from pathlib import Path

from afterword.core.contexts import Scope
from afterword.core.errors import ArtifactError
from afterword.retrieval.artifact import MANIFEST, PREVIOUS, Artifact, current_version
from afterword.serving.background import Forkable
from afterword.serving.experiments import Canary
from afterword.serving.journal import Notes
from afterword.serving.problems import Problems
from afterword.serving.release import Release
from afterword.settings import Settings
from afterword.settings.reading import read_settings
from afterword.storage.workspace import Workspace

# A refused artifact may only be half copied, so it is tried again.
_RETRY_SECONDS = 5
_LOADING = "load the current version, and serves the last good one"

Signature = tuple[int, int, int] | None


@dataclass(frozen=True)
class Lineup:
    """Everything that one request is served from."""

    settings: Settings
    current: Release
    canary: tuple[Canary, Release] | None = None

    @property
    def releases(self) -> list[Release]:
        return [self.current, *([self.canary[1]] if self.canary else [])]


class Releases(Forkable):
    """`pinned` is an artifact folder to serve instead of the workspace's current version.

    `source` holds the versions and the settings, where the workspace has only the events.
    """

    def __init__(
        self,
        workspace: Workspace,
        journal: Notes,
        problems: Problems,
        *,
        pinned: Path | None,
        strict: bool,
        source: Workspace | None = None,
    ) -> None:
        super().__init__()
        self.workspace = workspace
        self._source = source or workspace
        self.journal = journal
        self._problems = problems
        self._pinned = pinned
        self._loaded: dict[tuple[Path, Signature], Release] = {}
        self._refused: dict[tuple[Path, Signature], tuple[float, Exception]] = {}
        self._settings_signature = _signature(self._source.settings_file)
        settings = read_settings(self._source)
        self.lineup = Lineup(settings, Release(None, settings.composer, self.journal))
        self._start(strict=strict)
        self.refresh()
        self.follow_journal()

    def refresh(self) -> None:
        with self.lock:
            with self._problems.surviving("read the settings, and keeps the last good ones"):
                self._follow_settings()
            current = self.lineup.current
            with self._problems.surviving(_LOADING):
                current = self._wanted() or current
            canary = None
            with self._problems.surviving("load the canary"):
                if not self._pinned and (plan := Canary.read(self._source, current.version)):
                    canary = plan, self._release(self._source.artifacts / plan.version)
            self.lineup = replace(self.lineup, current=current, canary=canary)
            self._loaded = {key: release for key, release in self._loaded.items() if release in self.lineup.releases}

    def follow_journal(self) -> None:
        with self._problems.surviving("read the overlay"):
            for release in self.lineup.releases:
                release.follow_journal()

    def has_private_documents(self, asker: Scope) -> bool:
        """Whether any process could be serving `asker` a document that is theirs alone."""
        if asker.user_id is None:
            return False
        self.follow_journal()
        return any(release.has_private_documents(asker) for release in self.lineup.releases)

    def _start(self, *, strict: bool) -> None:
        """A restart must not turn a damaged version into an outage, so the one before it stands in."""
        try:
            release = self._wanted()
        except ArtifactError as error:
            previous = None if strict or self._pinned else current_version(self._source, PREVIOUS)
            if previous is None:
                raise
            try:
                release = self._release(self._source.artifacts / previous)
            except ArtifactError:
                raise error from None
        self.lineup = replace(self.lineup, current=release or self.lineup.current)

    def _wanted(self) -> Release | None:
        if self._pinned:
            return self._release(self._pinned)
        if version := current_version(self._source):
            return self._release(self._source.artifacts / version)
        # A pointer that was removed means that nothing may serve. A folder that is gone may only be unmounted.
        withdrawn = self.lineup.current.artifact and self._source.artifacts.is_dir()
        return Release(None, self.lineup.settings.composer, self.journal) if withdrawn else None

    def _release(self, folder: Path) -> Release:
        key = folder, _signature(folder / MANIFEST)
        if key not in self._loaded:
            if (refusal := self._refused.get(key)) and time.monotonic() < refusal[0]:
                raise refusal[1].with_traceback(None)
            try:
                self._loaded[key] = self._load(folder)
            except Exception as error:
                self._refused[key] = time.monotonic() + _RETRY_SECONDS, error
                raise
        return self._loaded[key]

    def _load(self, folder: Path) -> Release:
        artifact = Artifact.load(folder, beside=self.lineup.current.artifact)
        release = Release(artifact, artifact.manifest.layout, self.journal)
        with self._problems.surviving("read the overlay"):
            release.follow_journal()
        return release

    def _follow_settings(self) -> None:
        signature = _signature(self._source.settings_file)
        if signature != self._settings_signature:
            self.lineup = replace(self.lineup, settings=read_settings(self._source))
            self._settings_signature = signature


def _signature(path: Path) -> Signature:
    try:
        state = path.stat()
    except (FileNotFoundError, NotADirectoryError):
        return None
    return state.st_ino, state.st_size, state.st_mtime_ns
