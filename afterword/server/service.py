"""What every route works with."""

from typing import Any

from fastapi import Request, Response

from afterword.server.access import Keys, read_object
from afterword.serving.client import Afterword
from afterword.serving.events import encoded
from afterword.serving.loading import open_releases, open_store
from afterword.serving.moderation import Moderator
from afterword.serving.problems import Problems
from afterword.serving.recorder import LocalRecorder
from afterword.storage.workspace import Workspace


class Service:
    def __init__(
        self, workspace: Workspace, keys: Keys, store: str | None = None, moderator: Moderator | None = None
    ) -> None:
        problems = Problems()
        self.keys = keys
        if store:
            self.releases, self.recorder = open_store(store, workspace, problems, strict=False)
        else:
            self.releases = open_releases(workspace, problems, strict=False)
            self.recorder = LocalRecorder(self.releases, problems)
        self.afterword = Afterword(
            self.releases, self.recorder, problems, shadow=None, strict=False, moderator=moderator
        )
        self.calls = self.afterword.calls

    @property
    def body_limit(self) -> int:
        return self.releases.lineup.settings.serving.max_body_bytes

    async def body_of(self, request: Request) -> dict[str, Any]:
        return await read_object(request, self.body_limit)


def json_response(value: dict[str, Any], status: int = 200) -> Response:
    return Response(encoded(value), status, media_type="application/json")
