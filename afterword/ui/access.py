"""Who may open the page, and which requests a browser may make of it."""

import hmac
import os
import secrets
from dataclasses import dataclass, field
from typing import Self

from fastapi import Request, Response

from afterword.core.errors import InputError
from afterword.server.access import host_of, is_loopback

# Not the key of `afterword serve`: every app holds that one, and the page shows all users' text.
KEY_VARIABLE = "AFTERWORD_UI_KEY"
HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; script-src 'self'; form-action 'self'; "
    "base-uri 'none'; frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_COOKIE = "afterword_session"


@dataclass(frozen=True, repr=False)
class Access:
    key: str | None = None
    token: str = field(default_factory=secrets.token_urlsafe)
    """What a browser is given for the key. It ends with the process."""

    @classmethod
    def for_host(cls, host: str) -> Self:
        key = os.environ.get(KEY_VARIABLE, "").strip() or None
        if key is None and not is_loopback(host):
            raise InputError(
                f"Listening on {host or 'every address'} needs a key, since other machines could open the page.",
                f"Put a long random one in the environment variable {KEY_VARIABLE}.",
            )
        return cls(key)

    def refusal(self, request: Request) -> str | None:
        """Another site can make a browser call this address, directly or under a name of its own that points here."""
        host, origin = request.headers.get("host", ""), request.headers.get("origin")
        if not self.key and not is_loopback(host_of(f"//{host}")):
            return f"Without a key, the page is served only as localhost or 127.0.0.1. Set {KEY_VARIABLE} to share it."
        is_foreign = origin is not None and origin not in (f"http://{host}", f"https://{host}")
        if is_foreign or (request.method != "GET" and request.headers.get("sec-fetch-site", "none").endswith("-site")):
            return "This request came from another site, so nothing was done."
        return None

    def admits(self, request: Request) -> bool:
        return not self.key or _is_same(request.cookies.get(_COOKIE, ""), self.token)

    def sign_in(self, request: Request, response: Response, key: str) -> bool:
        if self.key and _is_same(key, self.key):
            secure = request.url.scheme == "https"
            response.set_cookie(_COOKIE, self.token, httponly=True, samesite="strict", secure=secure)
            return True
        return self.admits(request)


def _is_same(given: str, secret: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), secret.encode(errors="replace"))
