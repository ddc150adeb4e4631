"""What every route works with: the client, the keys, and bodies within their limit."""

import json
from typing import Any

from fastapi import Request, Response

from afterword.core.errors import InputError
from afterword.server.access import Keys, Refusal
from afterword.serving.client import Afterword
from afterword.serving.events import encoded


class Service:
    def __init__(self, afterword: Afterword, keys: Keys) -> None:
        self.afterword = afterword
        self.keys = keys

    async def read_bytes(self, request: Request) -> bytes:
        limit = self.afterword.versions.lineup.settings.serving.max_body_bytes
        too_large = Refusal(413, f"The body is over {limit:,} bytes.", "Send less, or raise `serving.max_body_bytes`.")
        if int(request.headers.get("content-length") or 0) > limit:
            raise too_large
        data = bytearray()
        async for piece in request.stream():
            data += piece
            if len(data) > limit:
                raise too_large
        return bytes(data)

    async def read_object(self, request: Request) -> dict[str, Any]:
        try:
            body = json.loads(await self.read_bytes(request))
        except (ValueError, RecursionError) as error:
            raise InputError(f"The body is not JSON ({error}).", "Send one JSON object.") from None
        if not isinstance(body, dict):
            raise InputError("The body is not a JSON object.", "Send one.")
        return body


def json_response(value: dict[str, Any], status: int = 200) -> Response:
    return Response(encoded(value), status, media_type="application/json")
