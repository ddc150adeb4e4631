"""Who may call the server."""

import hmac
import ipaddress
import os
from dataclasses import dataclass
from functools import lru_cache
from typing import Self
from urllib.parse import urlsplit

from fastapi import Request

from afterword.core.errors import InputError
from afterword.serving.remote.server import KEY_VARIABLE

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
        if keys.ordinary is None and not is_loopback(host):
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
        if not all(map(_is_local, addresses)):
            raise Refusal(403, "Without a key, only local programs are served.", f"Set {KEY_VARIABLE} on the server.")


@lru_cache
def _is_local(address: str) -> bool:
    return is_loopback(host_of(address))


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _presents(request: Request, key: str | None) -> bool:
    """Some of Anthropic's clients send their key in a header of its own."""
    scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
    given = [*request.headers.getlist("x-api-key"), *([bearer] if scheme.lower() == "bearer" else [])]
    return key is not None and any(hmac.compare_digest(one.strip().encode("latin-1"), key.encode()) for one in given)


def host_of(address: str) -> str:
    try:
        return urlsplit(address).hostname or ""
    except ValueError:
        return ""
