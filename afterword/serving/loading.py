"""Open a workspace, a single artifact or a server."""

import os

from afterword.artifact import MANIFEST
from afterword.serving.client import Afterword
from afterword.serving.problems import Problems
from afterword.serving.recorder import LocalRecorder
from afterword.serving.releases import Releases
from afterword.workspace import Workspace


def load(
    source: str | os.PathLike[str] | None = None, *, shadow: bool | None = None, strict: bool = False
) -> Afterword:
    """Serve from `source`: a workspace, or one artifact folder, whose events then go to the default workspace.

    `shadow` overrides the setting of that name. With `strict`, a damaged version and a failure to compose raise,
    where they would be logged and worked around.
    """
    problems = Problems()
    workspace, pinned = Workspace.locate(source), None
    if (workspace.root / MANIFEST).exists():
        workspace, pinned = Workspace.locate(), workspace.root
        if workspace.root == pinned:
            workspace = Workspace.locate("workspace")
    releases = Releases(workspace, problems, pinned=pinned, strict=strict)
    return Afterword(releases, LocalRecorder(releases, problems), problems, shadow=shadow, strict=strict)
