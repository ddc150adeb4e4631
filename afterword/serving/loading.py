"""Open a workspace, a single artifact or a server."""

import os

from afterword.artifact import MANIFEST
from afterword.documents.moderation import Moderator
from afterword.errors import AfterwordError, InputError
from afterword.serving.client import Afterword
from afterword.serving.journal import Journal
from afterword.serving.problems import Problems
from afterword.serving.recorder import LocalRecorder, Recorder
from afterword.serving.releases import Releases
from afterword.workspace import Workspace


def load(
    source: str | os.PathLike[str] | None = None,
    *,
    key: str | None = None,
    shadow: bool | None = None,
    strict: bool = False,
    moderate: Moderator | None = None,
) -> Afterword:
    """Serve from `source`: a workspace, the URL of `afterword serve`, or one artifact folder.

    The events of a single artifact go to the default workspace. `key` is the server's, by default from
    AFTERWORD_API_KEY. `shadow` overrides the setting of that name. With `strict`, a damaged version, an unreachable
    server and a failure to compose raise, where they would be logged and worked around. `moderate(text, kind)` sees
    each context and response, and returns the text to use, or None to drop it.
    """
    problems = Problems()
    if isinstance(source, str) and source.lower().startswith(("http://", "https://")):
        releases, recorder = _replica(source, key, problems, strict=strict)
    else:
        releases = open_releases(Workspace.locate(source), problems, strict=strict)
        recorder = LocalRecorder(releases, problems)
    return Afterword(releases, recorder, problems, shadow=shadow, strict=strict, moderator=moderate)


def open_releases(workspace: Workspace, problems: Problems, *, strict: bool) -> Releases:
    pinned = None
    if (workspace.root / MANIFEST).exists():
        workspace, pinned = Workspace.locate(), workspace.root
        if workspace.root == pinned:
            workspace = Workspace.locate("workspace")
    return Releases(workspace, Journal(workspace), problems, pinned=pinned, strict=strict)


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
