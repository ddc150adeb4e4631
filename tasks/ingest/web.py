"""Fetch sources over HTTP, with retries, and with errors that show no credentials."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from afterword.core.errors import AfterwordError

if TYPE_CHECKING:
    import requests

_TIMEOUT_SECONDS = (10, 120)
_RETRIES = 3


class NotFoundError(AfterwordError):
    """The server has nothing at this address."""


def public_name(url: str) -> str:
    """The URL without its password and query, where signed links keep their secret."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


@contextmanager
def fetching(url: str, **options: Any) -> Iterator["requests.Response"]:
    import requests
    from requests.adapters import HTTPAdapter
    from urllib3 import Retry

    retry = Retry(_RETRIES, backoff_factor=0.2, status_forcelist=(429, 500, 502, 503, 504), raise_on_status=False)
    try:
        with requests.Session() as session:
            session.mount(f"{urlsplit(url).scheme}://", HTTPAdapter(max_retries=retry))
            response = session.get(url, timeout=_TIMEOUT_SECONDS, stream=True, **options)
            if not response.ok:
                remedy = (
                    "Check its keys." if response.status_code in (401, 403) else "Check the address and the service."
                )
                kind = NotFoundError if response.status_code == 404 else AfterwordError
                raise kind(f"{public_name(url)} answered {response.status_code} {response.reason}.", remedy)
            yield response
    except requests.RequestException as error:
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
            file.writelines(response.iter_content(1 << 20))
