"""Call a configured model from the serving side, which has no budget and no call cache."""

import os
import threading
from collections.abc import Callable, Sequence
from functools import lru_cache

from afterword.core.errors import ModelError
from afterword.core.messages import Message
from afterword.settings.models import ModelSettings

Generate = Callable[[Sequence[Message]], str | None]
"""Takes chat messages, and returns a model's reply."""


def generator(settings: ModelSettings) -> Generate:
    """The model is opened on the first call, and once in each process."""
    return lambda messages: _opened(settings, os.getpid())(messages)


@lru_cache(maxsize=4)
def _opened(settings: ModelSettings, _process: int) -> Generate:
    return _hosted(settings) if settings.base_url else _local(settings)


def _hosted(settings: ModelSettings) -> Generate:
    from afterword.providers.completion import HostedModel

    model = HostedModel(settings)
    return lambda messages: model.complete(messages, settings.max_tokens, sampling={"temperature": 0}).text or ""


def _local(settings: ModelSettings) -> Generate:
    try:
        from transformers import pipeline

        chat = pipeline("text-generation", settings.model)
    except (ImportError, OSError, ValueError) as error:
        raise ModelError(
            f"Cannot run {settings.model} in this process: {str(error).strip().splitlines()[0]}",
            "Give the model a `base_url` in afterword.toml, or install afterword[flows] and check its name.",
        ) from error
    one_at_a_time = threading.Lock()

    def generate(messages: Sequence[Message]) -> str:
        with one_at_a_time:
            replies = chat(list(messages), max_new_tokens=settings.max_tokens, do_sample=False, return_full_text=False)
        return str(replies[0]["generated_text"])

    return generate
