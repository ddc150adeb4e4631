"""A replica's connection to `afterword serve`."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import httpx2

from afterword.core.errors import AfterwordError, InputError
from afterword.serving.background import Forkable

KEY_VARIABLE = "AFTERWORD_API_KEY"
PREFIX = "/v1/replica"
GENERATION_HEADER = "x-afterword-generation"
OFFSET_HEADER = "x-afterword-offset"


class TooLarge(AfterwordError):
    """The server will never take this body."""


class Connection(Forkable):
    def __init__(self, url: str, key: str | None) -> None:
        super().__init__()
        try:
            self._url = httpx2.URL(url.rstrip("/").removesuffix("/v1") + PREFIX)
        except httpx2.InvalidURL as error:
            raise InputError(f"The server's address is not valid: {error}.", "Give http://HOST:PORT.") from None
        self._key = (key or os.environ.get(KEY_VARIABLE, "")).strip()
        self._client: httpx2.Client | None = None

    @contextmanager
    def streaming(self, method: str, path: str, **options: Any) -> Iterator[httpx2.Response]:
        server = f"The server at {self._url.netloc.decode()}"
        try:
            with self._connected().stream(method, path, **options) as answer:
                if answer.status_code in (401, 403):
                    raise InputError(f"{server} refused the key.", f"Give its key as `key=`, or in {KEY_VARIABLE}.")
                if not answer.is_success:
                    kind = TooLarge if answer.status_code == 413 else AfterwordError
                    raise kind(f"{server} answered HTTP {answer.status_code}: {answer.read()[:300].decode('latin-1')}")
                yield answer
        except httpx2.HTTPError as error:
            raise AfterwordError(
                f"{server} did not answer ({type(error).__name__}).", "Check the address, and that it is running."
            ) from error

    def request(self, method: str, path: str, **options: Any) -> httpx2.Response:
        with self.streaming(method, path, **options) as answer:
            answer.read()
            return answer

    def state(self) -> dict[str, Any]:
        return dict(self.request("GET", "state").json())

    def download(self, version: str, stamp: str, name: str, target: Path) -> None:
        with self.streaming("GET", f"artifacts/{version}/{name}") as answer, target.open("wb") as file:
            file.writelines(answer.iter_bytes())

    def close(self) -> None:
        client, self._client = self._client, None
        if client:
            client.close()

    def forked(self) -> None:
        """The open connections stay the parent's."""
        super().forked()
        self._client = None

    def _connected(self) -> httpx2.Client:
        with self.lock:
            if self._client is None:
                headers = {b"authorization": f"Bearer {self._key}".encode()} if self._key else {}
                self._client = httpx2.Client(base_url=self._url, headers=headers, timeout=httpx2.Timeout(10, connect=2))
            return self._client
