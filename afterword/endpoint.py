"""Connect to an OpenAI-compatible endpoint, and explain its failures."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import openai
from openai.types.chat import ChatCompletion

from afterword.errors import ModelError
from afterword.messages import text_of
from afterword.settings.models import Endpoint

OVERFLOW = re.compile(r"context.(length|window|size)|maximum context|prompt is too long|too many tokens", re.I)
_REASONING = re.compile(r"<think>.*?(</think>|$)", re.DOTALL)
# Reasoning models refuse the first two, and some servers the third.
_DISPENSABLE = ("max_tokens", "temperature", "seed")
# Hidden reasoning counts against `max_completion_tokens`.
_REASONING_TOKENS = 4096


def connect(settings: Endpoint, *, retries: int = 2) -> openai.OpenAI:
    # Local servers need no key, but the client insists on one.
    key = os.environ.get(settings.api_key_env, "").strip() or "none"
    return openai.OpenAI(base_url=settings.base_url, api_key=key, timeout=settings.timeout, max_retries=retries)


def complete(client: openai.OpenAI, settings: Endpoint, refused: set[str], **parameters: Any) -> ChatCompletion:
    """Send a request. A dispensable parameter that the model refuses joins `refused`, and is left out from then on."""
    sent = {name: value for name, value in parameters.items() if name not in refused}
    if "max_tokens" not in sent:
        sent["max_completion_tokens"] = parameters["max_tokens"] + _REASONING_TOKENS
    try:
        completion = client.chat.completions.create(model=settings.model, **sent)
    except openai.BadRequestError as error:
        named = {name for name in _DISPENSABLE if name in sent and name in error.message}
        if not named or OVERFLOW.search(error.message):
            raise
        refused |= named
        return complete(client, settings, refused, **parameters)
    if not isinstance(completion, ChatCompletion) or not completion.choices:
        raise ModelError(
            f"{settings.base_url} answered with something other than a chat completion.",
            "Check `base_url` in afterword.toml; it usually ends in /v1.",
        )
    return completion


def answer_in(content: object) -> str:
    """A reply's text, without the reasoning that some models put before it."""
    return _REASONING.sub("", text_of(content)).strip()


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
