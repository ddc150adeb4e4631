"""One adapter for each client library. Each builds on `Calls`, and is imported when such a client is wrapped."""

from collections.abc import Mapping
from importlib import import_module
from typing import Any

from afterword.core.errors import InputError
from afterword.serving.adapters.calls import Calls
from afterword.serving.adapters.last_id import expect_calls
from afterword.serving.client import Afterword
from afterword.serving.messages import is_langchain_object


def wrap(aw: Afterword, client: Any, options: Mapping[str, Any]) -> Any:
    """Wrapping a wrapped client adds to its options, so no call is recorded twice."""
    if is_langchain_object(client):
        library = "langchain"
    elif hasattr(getattr(client, "chat", None), "completions"):
        library = "openai"
    elif hasattr(getattr(client, "messages", None), "create"):
        library = "anthropic"
    else:
        raise InputError(
            f"`wrap` was given a {type(client).__name__}.",
            "Give an OpenAI or AsyncOpenAI client, an Anthropic or AsyncAnthropic client, or a LangChain chat model.",
        )
    expect_calls()
    return import_module(f"{__name__}.{library}").wrap(Calls.of(aw), client, options)
