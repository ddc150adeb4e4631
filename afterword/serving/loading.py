"""Open a workspace, a single artifact, a store or a server."""

import os
from pathlib import Path

from afterword.core.errors import AfterwordError, InputError
from afterword.retrieval.artifact import MANIFEST
from afterword.serving.awaited import is_store_folder, is_undecided, open_undecided
from afterword.serving.client import Afterword
from afterword.serving.journal import Journal
from afterword.serving.moderation import Moderator
from afterword.serving.problems import Problems, log
from afterword.serving.recorder import LocalRecorder, Recorder
from afterword.serving.releases import Releases
from afterword.storage.objects import is_store_url
from afterword.storage.workspace import Workspace


def load(
    source: str | os.PathLike[str] | None = None,
    *,
    key: str | None = None,
    shadow: bool | None = None,
    strict: bool = False,
    moderate: Moderator | None = None,
) -> Afterword:
    """Serve from `source`: a workspace, the URL of `afterword serve` or of a store, or one artifact folder.

    The events of a store or a single artifact go to the default workspace. `key` is the server's, by default from
    AFTERWORD_API_KEY. `shadow` overrides the setting of that name. With `strict`, a damaged version, an unreachable
    server or store and a failure to compose raise, where they would be logged and worked around.
    `moderate(text, kind)` sees each context and response, and returns the text to use, or None to drop it.
    """
    problems = Problems()
    if isinstance(source, str) and source.lower().startswith(("http://", "https://")):
        releases, recorder = _replica(source, key, problems, strict=strict)
    elif is_store_url(source):
        releases, recorder = open_store(str(source), Workspace.locate(), problems, strict=strict)
    elif source and is_store_folder(folder := Path(source).expanduser()):
        releases, recorder = open_store(f"file://{folder.resolve()}", Workspace.locate(), problems, strict=strict)
    else:
        workspace = Workspace.locate(source)
        if not workspace.root.exists():
            log.warning("The workspace %s does not exist yet, so prompts pass through unchanged.", workspace.root)
        if source and is_undecided(workspace):
            releases, recorder = open_undecided(workspace, problems, strict=strict)
        else:
            releases = open_releases(workspace, problems, strict=strict)
            recorder = LocalRecorder(releases, problems)
    return Afterword(releases, recorder, problems, shadow=shadow, strict=strict, moderator=moderate)


def open_releases(workspace: Workspace, problems: Problems, *, strict: bool) -> Releases:
    pinned = None
    if (workspace.root / MANIFEST).exists():
        workspace, pinned = Workspace.locate(), workspace.root
        if workspace.root == pinned:
            workspace = Workspace.locate("workspace")
    return Releases(workspace, Journal(workspace), problems, pinned=pinned, strict=strict)


def open_store(url: str, workspace: Workspace, problems: Problems, *, strict: bool) -> tuple[Releases, LocalRecorder]:
    """An app must start while the store is down, but waiting will not install its driver."""
    from afterword.serving.store import FOLLOWING, StoreFollower, StoreRecorder

    follower = StoreFollower(url, workspace)
    try:
        follower.pull()
    except AfterwordError as error:
        if strict or isinstance(error, InputError):
            raise
        problems.report(FOLLOWING, error)
    releases = Releases(workspace, follower, problems, pinned=None, strict=strict, source=follower.mirror.workspace)
    return releases, StoreRecorder(follower, releases, problems)


def _replica(url: str, key: str | None, problems: Problems, *, strict: bool) -> tuple[Releases, Recorder]:
    """An app must start while the server is down, but waiting will not mend a wrong key."""
    from afterword.serving.connection import Connection
    from afterword.serving.replica import PULLING, RemoteRecorder

    recorder = RemoteRecorder(Connection(url, key), problems)
    try:
        recorder.mirror.pull()
        recorder.notes.pull()
    except AfterwordError as error:
        if strict or isinstance(error, InputError):
            recorder.close()
            raise
        problems.report(PULLING, error)
    return Releases(recorder.mirror.workspace, recorder.notes, problems, pinned=None, strict=strict), recorder
