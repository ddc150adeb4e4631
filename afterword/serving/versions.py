"""Follow what a source says to serve, swapping a version in only once it is loaded and checked."""

import time
from dataclasses import dataclass, replace
from pathlib import Path

from afterword.core.contexts import Context, Scope
from afterword.core.errors import AfterwordError, ArtifactError, InputError
from afterword.retrieval.artifact import MANIFEST, PREVIOUS, Artifact, current_version
from afterword.retrieval.encoder import Vectors
from afterword.retrieval.query import Query
from afterword.retrieval.retriever import Retriever
from afterword.retrieval.state import with_states
from afterword.serving.concurrency import Forkable
from afterword.serving.experiments import Canary
from afterword.serving.health import Problems
from afterword.serving.overlay.journal import Note, Position, notes_in
from afterword.serving.overlay.search import Embedding, Overlay, blended
from afterword.serving.request import Request
from afterword.serving.source import Source
from afterword.settings import Settings
from afterword.settings.layout import Layout
from afterword.settings.reading import read_settings
from afterword.settings.serving import ServingSettings

# A refused artifact may only be half copied, so it is tried again.
_RETRY_SECONDS = 5
_LOADING = "load the current version, and serves the last good one"

Signature = tuple[int, int, int] | None


class LoadedVersion(Forkable):
    """An artifact with the overlay on top. Without an artifact, the overlay serves alone, in the layout given."""

    def __init__(self, artifact: Artifact | None, layout: Layout, source: Source) -> None:
        super().__init__()
        manifest = artifact.manifest if artifact else None
        self.artifact = artifact
        self.name = manifest.version if manifest else None
        self.retriever = artifact.retriever if artifact else Retriever({}, layout)
        self.learned_until = manifest.learned_until.timestamp() if manifest and manifest.learned_until else 0.0
        self._embedding = Embedding(artifact)
        self.embed_queries = self._embedding.queries
        self.overlay = Overlay(self._embedding.of_note, self.learned_until)
        self._source = source
        self._position = Position()

    def follow_journal(self) -> None:
        with self.lock:
            lines, position = self._source.notes(self._position)
            rewritten = position.generation != self._position.generation or position.offset < self._position.offset
            overlay = Overlay(self._embedding.of_note, self.learned_until) if rewritten else self.overlay
            if lines:
                overlay.add(notes_in(lines))
            self.overlay, self._position = overlay, position

    def embedded(self, note: Note, vectors: Vectors | None = None) -> Note:
        return note.embedded(self._embedding.of_note(note) if vectors is None else vectors, self._embedding.name)

    def candidates(self, query: Query, settings: ServingSettings, retriever: Retriever | None = None) -> list[Context]:
        overlay, retriever = self.overlay, retriever or self.retriever
        if overlay.withdrawn:
            query = replace(query, excluded=overlay.withdrawn)
        is_agent = self.retriever.layout.is_agent(query.scope)
        [with_state] = with_states([query], self.embed_queries, lambda _: is_agent or overlay.has_states)
        query = with_state if is_agent else query
        if settings.overlay and overlay.stored:
            return blended(retriever, overlay, query, with_state.key, settings.overlay_similarity)
        return [context for kind in retriever.indexes for context in retriever.candidates(query, kind)]

    def has_private_documents(self, asker: Scope) -> bool:
        scopes = getattr(self.retriever.indexes.get("document"), "scopes", None)
        published = scopes and scopes.admitted(asker).count > scopes.admitted(replace(asker, user_id=None)).count
        return bool(published) or self.overlay.has_private_documents(asker)


@dataclass(frozen=True)
class Lineup:
    """Everything that one request is served from."""

    settings: Settings
    current: LoadedVersion
    canary: tuple[Canary, LoadedVersion] | None = None

    @property
    def versions(self) -> list[LoadedVersion]:
        return [self.current, *([self.canary[1]] if self.canary else [])]

    def version_for(self, request: Request) -> LoadedVersion:
        return self.canary[1] if self.canary and self.canary[0].includes(request) else self.current


class Versions(Forkable):
    """`lineup` is replaced whole, so a request never mixes versions."""

    def __init__(self, source: Source, *, strict: bool) -> None:
        super().__init__()
        self.source = source
        self.problems = Problems()
        self._pulling = f"follow the {source.kind}, and serves what it last had"
        self._connect(strict=strict)
        self._loaded: dict[tuple[Path, Signature], LoadedVersion] = {}
        self._refused: dict[tuple[Path, Signature], tuple[float, Exception]] = {}
        self._settings_signature = _signature(self.source.published.settings_file)
        settings = read_settings(self.source.published)
        self.lineup = Lineup(settings, LoadedVersion(None, settings.composer, self.source))
        self._start(strict=strict)
        self.refresh()
        self.follow_journal()

    def pull(self) -> None:
        with self.problems.surviving(self._pulling):
            self.source.pull()

    def refresh(self) -> None:
        with self.lock:
            with self.problems.surviving("read the settings, and keeps the last good ones"):
                self._follow_settings()
            current = self.lineup.current
            with self.problems.surviving(_LOADING):
                current = self._wanted() or current
            canary = None
            with self.problems.surviving("load the canary"):
                if not self.source.pinned and (plan := Canary.read(self.source.published, current.name)):
                    canary = plan, self._version(self.source.published.artifacts / plan.version)
            self.lineup = replace(self.lineup, current=current, canary=canary)
            self._loaded = {key: version for key, version in self._loaded.items() if version in self.lineup.versions}

    def follow_journal(self) -> None:
        with self.problems.surviving("read the overlay"):
            for version in self.lineup.versions:
                version.follow_journal()

    def has_private_documents(self, asker: Scope) -> bool:
        """Whether any process could be serving `asker` a document that is theirs alone."""
        if asker.user_id is None:
            return False
        self.follow_journal()
        return any(version.has_private_documents(asker) for version in self.lineup.versions)

    def _connect(self, *, strict: bool) -> None:
        """An app must start while its source is down, but waiting will not mend a wrong key or install a driver."""
        try:
            self.source.start()
        except AfterwordError as error:
            if strict or isinstance(error, InputError):
                self.source.close()
                raise
            self.problems.report(self._pulling, error)

    def _start(self, *, strict: bool) -> None:
        """A restart must not turn a damaged version into an outage, so the one before it stands in."""
        try:
            version = self._wanted()
        except ArtifactError as error:
            previous = None if strict or self.source.pinned else current_version(self.source.published, PREVIOUS)
            if previous is None:
                raise
            try:
                version = self._version(self.source.published.artifacts / previous)
            except ArtifactError:
                raise error from None
        self.lineup = replace(self.lineup, current=version or self.lineup.current)

    def _wanted(self) -> LoadedVersion | None:
        if self.source.pinned:
            return self._version(self.source.pinned)
        if name := current_version(self.source.published):
            return self._version(self.source.published.artifacts / name)
        # A pointer that was removed means that nothing may serve. A folder that is gone may only be unmounted.
        withdrawn = self.lineup.current.artifact and self.source.published.artifacts.is_dir()
        return LoadedVersion(None, self.lineup.settings.composer, self.source) if withdrawn else None

    def _version(self, folder: Path) -> LoadedVersion:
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

    def _load(self, folder: Path) -> LoadedVersion:
        artifact = Artifact.load(folder, beside=self.lineup.current.artifact)
        version = LoadedVersion(artifact, artifact.manifest.layout, self.source)
        with self.problems.surviving("read the overlay"):
            version.follow_journal()
        return version

    def _follow_settings(self) -> None:
        signature = _signature(self.source.published.settings_file)
        if signature != self._settings_signature:
            self.lineup = replace(self.lineup, settings=read_settings(self.source.published))
            self._settings_signature = signature


def _signature(path: Path) -> Signature:
    try:
        state = path.stat()
    except (FileNotFoundError, NotADirectoryError):
        return None
    return state.st_ino, state.st_size, state.st_mtime_ns
