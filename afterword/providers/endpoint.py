"""Connect to an endpoint, and read and explain its failures."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress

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


def connect(settings: Endpoint, *, retries: int = 2) -> openai.OpenAI:
    """The client tries again after a time-out, a 429 or a 5xx, and honours `Retry-After`."""
    # Local servers need no key, but the client insists on one.
    key = os.environ.get(settings.api_key_env, "").strip() or "none"
    http = openai.DefaultHttpxClient(event_hooks={"response": [_mark_failure]})
    return openai.OpenAI(
        base_url=settings.base_url, api_key=key, timeout=settings.timeout, max_retries=retries, http_client=http
    )


def _mark_failure(response: httpx2.Response) -> None:
    """Tell the client what the status does not: that HTTP 200 holds an error, or that another try cannot help."""
    if b'"error"' not in response.read() or not (error := _error_in(response)):
        return
    if response.is_success:
        code = str(error.get("code"))
        response.status_code = int(code) if re.fullmatch(r"4\d\d", code) and code != "408" else 502
    if any(lasting.search(_cause(error)) for lasting in (_NO_CREDIT, _OVERFLOW, _FILTERED)):
        response.headers["x-should-retry"] = "false"


def _error_in(response: httpx2.Response) -> Body:
    """Gemini puts it in an array, and OpenRouter may put it in a choice."""
    with suppress(ValueError):
        body = response.json()
        error = dig(body, "error") or dig(body, 0, "error") or dig(body, "choices", 0, "error")
        if error or not response.is_success:
            return error if isinstance(error, dict) else {"message": error or dig(body, "message") or response.text}
    return {} if response.is_success else {"message": response.text}


def _cause(error: Body) -> str:
    return f"{error.get('type')} {error.get('code')} '{error.get('param')}' {_message(error)}"


def _message(error: Body) -> str:
    """A router gives the provider's own words apart."""
    return " ".join(str(part) for part in (error.get("message"), dig(error, "metadata", "raw")) if part)


def cause_of(error: openai.APIStatusError) -> str:
    """Some providers name the cause only in the code, or the refused parameter only in `param`."""
    return _cause(_error_in(error.response))


def said_by(error: openai.APIStatusError) -> str:
    return f"HTTP {error.status_code}: {one_line(_message(_error_in(error.response)), 300)}"


def is_overflow(error: openai.APIStatusError) -> bool:
    return error.status_code == 413 or bool(_OVERFLOW.search(cause_of(error)))


def is_filtered(error: openai.APIStatusError) -> bool:
    return bool(_FILTERED.search(cause_of(error)))


@contextmanager
def explained_failures(settings: Endpoint) -> Iterator[None]:
    where = f"{settings.base_url} (model {settings.model})"
    try:
        yield
    except openai.APITimeoutError as error:
        raise ModelUnavailableError(
            f"{where} did not answer within {settings.timeout:g} seconds.",
            "Check the server, or raise `timeout` in afterword.toml.",
        ) from error
    except openai.APIConnectionError as error:
        raise ModelUnavailableError(
            f"Cannot reach {where}: {error.__cause__ or error}.",
            "Start the server or correct `base_url` in afterword.toml; `afterword doctor` checks it.",
        ) from error
    except openai.PermissionDeniedError as error:
        raise ModelError(
            f"{where} answered {said_by(error)}",
            f"Check that the key in the environment variable {settings.api_key_env} may use this model.",
        ) from error
    except openai.AuthenticationError as error:
        raise ModelError(
            f"{where} refused the key (HTTP {error.status_code}).",
            f"Put a valid key in the environment variable {settings.api_key_env}.",
        ) from error
    except openai.APIStatusError as error:
        remedy = "Check `model` and `base_url` in afterword.toml."
        if error.status_code == 402 or _NO_CREDIT.search(cause_of(error)):
            remedy = f"Add credit to the account of the key in {settings.api_key_env}, or raise its spending limit."
        elif error.status_code in (408, 429) or error.status_code >= 500:
            later = "Try again later, or lower `concurrency`."
            raise ModelUnavailableError(f"{where} answered {said_by(error)}", later) from error
        elif error.status_code == 404 and not str(settings.base_url).rstrip("/").endswith("/v1"):
            remedy += " The address usually ends in /v1."
        raise ModelError(f"{where} answered {said_by(error)}", remedy) from error
