"""Who may call the server, and how much they may send."""

import hmac
import ipaddress
import json
import os
from dataclasses import dataclass
from typing import Any, Self
from urllib.parse import urlsplit

from fastapi import Request

from afterword.core.errors import InputError
from afterword.serving.connection import KEY_VARIABLE

_TRUSTED_KEY_VARIABLE = "AFTERWORD_TRUSTED_KEY"
NEEDS_TRUST = f"Send the key in {_TRUSTED_KEY_VARIABLE}, which the server must have been started with."


class Refusal(Exception):
    """Answered as an error that OpenAI's and Anthropic's clients both read."""

    def __init__(self, status: int, cause: str, remedy: str) -> None:
        super().__init__(f"{cause} {remedy}")
        self.status = status


@dataclass(frozen=True, repr=False)
class Keys:
    ordinary: str | None = None
    trusted: str | None = None

    @classmethod
    def for_host(cls, host: str) -> Self:
        keys = cls(*(os.environ.get(name, "").strip() or None for name in (KEY_VARIABLE, _TRUSTED_KEY_VARIABLE)))
        if keys.ordinary is None and not _is_loopback(host):
            raise InputError(
                f"Listening on {host or 'every address'} needs a key, since other machines could call it.",
                f"Put a long random one in the environment variable {KEY_VARIABLE}.",
            )
        if keys.trusted and keys.trusted == keys.ordinary:
            raise InputError(f"{_TRUSTED_KEY_VARIABLE} is the same as {KEY_VARIABLE}.", "Give it a key of its own.")
        return keys

    def trusts(self, request: Request) -> bool:
        return _presents(request, self.trusted)

    def check(self, request: Request) -> None:
        if self.trusts(request) or _presents(request, self.ordinary):
            return
        if self.ordinary:
            raise Refusal(401, "The key is missing or wrong.", f"Send `Authorization: Bearer` with {KEY_VARIABLE}.")
        # A web page can make a browser call loopback, directly or under a name of its own that points there.
        addresses = f"//{request.headers.get('host', '')}", request.headers.get("origin", "//localhost")
        if not all(_is_loopback(_host_of(address)) for address in addresses):
            raise Refusal(403, "Without a key, only local programs are served.", f"Set {KEY_VARIABLE} on the server.")


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


async def read_bytes(request: Request, limit: int) -> bytes:
    too_large = Refusal(413, f"The body is over {limit:,} bytes.", "Send less, or raise `serving.max_body_bytes`.")
    if int(request.headers.get("content-length") or 0) > limit:
        raise too_large
    data = bytearray()
    async for piece in request.stream():
        data += piece
        if len(data) > limit:
            raise too_large
    return bytes(data)


async def read_object(request: Request, limit: int) -> dict[str, Any]:
    try:
        body = json.loads(await read_bytes(request, limit))
    except (ValueError, RecursionError) as error:
        raise InputError(f"The body is not JSON ({error}).", "Send one JSON object.") from None
    if not isinstance(body, dict):
        raise InputError("The body is not a JSON object.", "Send one.")
    return body


def _presents(request: Request, key: str | None) -> bool:
    """Some of Anthropic's clients send their key in a header of its own."""
    scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
    given = [*request.headers.getlist("x-api-key"), *([bearer] if scheme.lower() == "bearer" else [])]
    return key is not None and any(hmac.compare_digest(one.strip().encode("latin-1"), key.encode()) for one in given)


def _host_of(address: str) -> str:
    try:
        return urlsplit(address).hostname or ""
    except ValueError:
        return ""
