"""Connect to an OpenAI-compatible endpoint, and explain its failures."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import openai

from afterword.errors import ModelError
from afterword.settings.models import Endpoint


def connect(settings: Endpoint, *, retries: int = 2) -> openai.OpenAI:
    # Local servers need no key, but the client insists on one.
    key = os.environ.get(settings.api_key_env) or "none"
    return openai.OpenAI(base_url=settings.base_url, api_key=key, timeout=settings.timeout, max_retries=retries)


@contextmanager
def explained_failures(settings: Endpoint) -> Iterator[None]:
    where = f"{settings.base_url} (model {settings.model})"
    try:
        yield
    except openai.APITimeoutError as error:
        raise ModelError(
            f"{where} did not answer within {settings.timeout:g} seconds.",
            "Check the server, or raise `timeout` in afterword.toml.",
        ) from error
    except openai.APIConnectionError as error:
        raise ModelError(
            f"Cannot reach {where}: {error.__cause__ or error}.",
            "Start the server or correct `base_url` in afterword.toml; `afterword doctor` checks it.",
        ) from error
    except (openai.AuthenticationError, openai.PermissionDeniedError) as error:
        raise ModelError(
            f"{where} refused the key (HTTP {error.status_code}).",
            f"Put a valid key in the environment variable {settings.api_key_env}.",
        ) from error
    except openai.APIStatusError as error:
        busy = error.status_code == 429 or error.status_code >= 500
        raise ModelError(
            f"{where} answered HTTP {error.status_code}: {error.message[:300]}",
            "Try again later, or lower `concurrency`." if busy else "Check `model` and `base_url` in afterword.toml.",
        ) from error
