"""Fetch sources over HTTP, with retries, and with errors that show no credentials."""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import httpx2

from afterword.core.errors import AfterwordError

_TIMEOUT = httpx2.Timeout(120, connect=10)
_RETRY_SECONDS = (0, 0.4, 0.8)
_LONGEST_WAIT_SECONDS = 600
_PASSING_FAULTS = (429, 500, 502, 503, 504)


class NotFoundError(AfterwordError):
    """The server has nothing at this address."""


def public_name(url: str) -> str:
    """The URL without its password and query, where signed links keep their secret."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


@contextmanager
def fetching(url: str, **options: Any) -> Iterator[httpx2.Response]:
    """`options` are those of the client. The response's body is not read yet."""
    try:
        with (
            httpx2.Client(timeout=_TIMEOUT, follow_redirects=True, **options) as client,
            closing(_get(client, url)) as response,
        ):
            if not response.is_success:
                status = response.status_code
                remedy = "Check its keys." if status in (401, 403) else "Check the address and the service."
                kind = NotFoundError if status == 404 else AfterwordError
                raise kind(f"{public_name(url)} answered {status} {response.reason_phrase}.", remedy)
            yield response
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        raise AfterwordError(
            f"{public_name(url)} could not be fetched ({type(error).__name__}).", "Check the address and the network."
        ) from None


def download(url: str, path: Path, token: str | None) -> None:
    with fetching(url, headers={"Authorization": f"Bearer {token}"} if token else {}) as response:
        if "text/html" in response.headers.get("Content-Type", "") and path.suffix not in (".html", ".htm"):
            raise AfterwordError(
                f"{public_name(url)} is a web page, perhaps a sign-in form.", "Use the link that downloads the file."
            )
        with path.open("wb") as file:
            file.writelines(response.iter_bytes(1 << 20))


def _get(client: httpx2.Client, url: str) -> httpx2.Response:
    request = client.build_request("GET", url)
    for seconds in _RETRY_SECONDS:
        asked = ""
        with suppress(httpx2.TransportError):
            response = client.send(request, stream=True)
            if response.status_code not in _PASSING_FAULTS:
                return response
            response.close()
            asked = response.headers.get("Retry-After", "")
        time.sleep(min(int(asked), _LONGEST_WAIT_SECONDS) if asked.isdecimal() else seconds)
    return client.send(request, stream=True)
