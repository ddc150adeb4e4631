"""Call a configured model from the serving side, which has no budget and no call cache."""

import os
import threading
from collections.abc import Callable, Sequence
from functools import lru_cache

from afterword.core.errors import ModelError
from afterword.core.formats import ResponseFormat
from afterword.core.messages import Message
from afterword.core.values import Body, present
from afterword.settings.models import ModelSettings

Generate = Callable[[Sequence[Message]], str | None]
"""Takes chat messages, and returns a model's reply."""
_Model = Callable[[Sequence[Message], Body], str]


def generator(settings: ModelSettings, response_format: ResponseFormat | None = None) -> Generate:
    """The model is opened on the first call, and once in each process. Only an endpoint is sent the format."""
    return lambda messages: _opened(settings, os.getpid())(messages, present(response_format=response_format))


@lru_cache(maxsize=4)
def _opened(settings: ModelSettings, _process: int) -> _Model:
    return _hosted(settings) if settings.base_url else _local(settings)


def _hosted(settings: ModelSettings) -> _Model:
    from afterword.providers.completion import HostedModel

    model = HostedModel(settings)
    return lambda messages, asked: model.complete(messages, settings.max_tokens, asked, {"temperature": 0}).text or ""


def _local(settings: ModelSettings) -> _Model:
    try:
        from transformers import pipeline

        chat = pipeline("text-generation", settings.model)
    except (ImportError, OSError, ValueError) as error:
        raise ModelError(
            f"Cannot run {settings.model} in this process: {str(error).strip().splitlines()[0]}",
            "Give the model a `base_url` in afterword.toml, or install afterword[flows] and check its name.",
        ) from error
    one_at_a_time = threading.Lock()

    def generate(messages: Sequence[Message], _: Body) -> str:
        with one_at_a_time:
            replies = chat(list(messages), max_new_tokens=settings.max_tokens, do_sample=False, return_full_text=False)
        return str(replies[0]["generated_text"])

    return generate
