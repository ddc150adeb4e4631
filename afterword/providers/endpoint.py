"""The one client of a model's endpoint, for chat, scoring and embedding. It explains every failure."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from typing import Any

import httpx2
import openai

from afterword.core.errors import ModelError, ModelUnavailableError
from afterword.core.text import one_line
from afterword.core.values import Body, dig
from afterword.settings.models import Endpoint

_OVERFLOW = re.compile(
    r"context.(length|window|size)|maximum context|prompt is too long|too many tokens|input token count"
    r"|request.too.large",
    re.IGNORECASE,
)
_FILTERED = re.compile(r"content_filter|content_policy|invalid_prompt|input was flagged|requires moderation")
_NO_CREDIT = re.compile(r"insufficient_quota")


class StatusError(ModelError):
    """The endpoint answered with an error, which may concern only this request."""

    status: int
    summary: str
    """The status and the start of the endpoint's message."""
    details: str
    """All that it said. Some providers name the cause only in a code, or the refused parameter only in `param`."""

    @property
    def is_overflow(self) -> bool:
        return self.status == 413 or bool(_OVERFLOW.search(self.details))

    @property
    def is_filtered(self) -> bool:
        return bool(_FILTERED.search(self.details))


class _OverloadedError(StatusError, ModelUnavailableError):
    pass


class EndpointClient:
    """Tries again after a time-out, a 429 or a 5xx, and honours `Retry-After`."""

    def __init__(self, settings: Endpoint, *, retries: int) -> None:
        self._settings = settings
        # Local servers need no key, but the library insists on one.
        self.key = os.environ.get(settings.api_key_env, "").strip() or "none"
        self.ends_in_v1 = str(settings.base_url).rstrip("/").endswith("/v1")
        self._name = f"{settings.base_url} (model {settings.model})"
        # One for each process, because a forked worker must not share its parent's connections.
        self._connection_of = cache(lambda _: self._connect(retries))
        self._connection_of(os.getpid())

    def post(self, path: str, body: Body, headers: Mapping[str, str | None] | None = None) -> Any:
        """The answer's JSON, or None if it is none. A header that is None is left out. Raises ModelError."""
        sent = {name: openai.omit if value is None else value for name, value in (headers or {}).items()}
        try:
            response = self._connection_of(os.getpid()).post(
                path, body={**body, "model": self._settings.model}, cast_to=httpx2.Response, options={"headers": sent}
            )
        except openai.APITimeoutError as error:
            raise ModelUnavailableError(
                f"{self._name} did not answer within {self._settings.timeout:g} seconds.",
                "Check the server, or raise `timeout` in afterword.toml.",
            ) from error
        except openai.APIConnectionError as error:
            raise ModelUnavailableError(
                f"Cannot reach {self._name}: {error.__cause__ or error}.",
                "Start the server or correct `base_url` in afterword.toml; `afterword doctor` checks it.",
            ) from error
        except openai.APIStatusError as error:
            raise self._status_error(error.status_code, _error_in(error.response)) from error
        with suppress(ValueError):
            return response.json()
        return None

    def _connect(self, retries: int) -> openai.OpenAI:
        return openai.OpenAI(
            base_url=self._settings.base_url,
            api_key=self.key,
            timeout=self._settings.timeout,
            max_retries=retries,
            http_client=openai.DefaultHttpxClient(event_hooks={"response": [_mark_failure]}),
        )

    def _status_error(self, status: int, said: Body) -> StatusError:
        summary, variable = f"HTTP {status}: {one_line(_message(said), 300)}", self._settings.api_key_env
        kind, cause = StatusError, f"{self._name} answered {summary}"
        remedy = "Check `model` and `base_url` in afterword.toml."
        if status == 401:
            cause = f"{self._name} refused the key (HTTP 401)."  # Its message may quote the key.
            remedy = f"Put a valid key in the environment variable {variable}."
        elif status == 403:
            remedy = f"Check that the key in the environment variable {variable} may use this model."
        elif status == 402 or _NO_CREDIT.search(_details(said)):
            remedy = f"Add credit to the account of the key in {variable}, or raise its spending limit."
        elif status in (408, 429) or status >= 500:
            kind, remedy = _OverloadedError, "Try again later, or lower `concurrency`."
        elif status == 404 and not self.ends_in_v1:
            remedy += " The address usually ends in /v1."
        error = kind(cause, remedy)
        error.status, error.summary, error.details = status, summary, _details(said)
        return error


def _mark_failure(response: httpx2.Response) -> None:
    """Tell the library what the status does not: that HTTP 200 holds an error, or that another try cannot help."""
    if b'"error"' not in response.read() or not (error := _error_in(response)):
        return
    if response.is_success:
        code = str(error.get("code"))
        response.status_code = int(code) if re.fullmatch(r"4\d\d", code) and code != "408" else 502
    if any(lasting.search(_details(error)) for lasting in (_NO_CREDIT, _OVERFLOW, _FILTERED)):
        response.headers["x-should-retry"] = "false"


def _error_in(response: httpx2.Response) -> Body:
    """Gemini puts it in an array, and OpenRouter may put it in a choice."""
    with suppress(ValueError):
        body = response.json()
        error = dig(body, "error") or dig(body, 0, "error") or dig(body, "choices", 0, "error")
        if error or not response.is_success:
            return error if isinstance(error, dict) else {"message": error or dig(body, "message") or response.text}
    return {} if response.is_success else {"message": response.text}


def _details(error: Body) -> str:
    return f"{error.get('type')} {error.get('code')} '{error.get('param')}' {_message(error)}"


def _message(error: Body) -> str:
    """A router gives the provider's own words apart."""
    return " ".join(str(part) for part in (error.get("message"), dig(error, "metadata", "raw")) if part)
