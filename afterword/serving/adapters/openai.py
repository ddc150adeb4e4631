"""OpenAI's client, and those that copy its interface."""

from collections.abc import Mapping
from typing import Any

from afterword.core.dialects import chat_format
from afterword.core.values import Body
from afterword.serving.adapters.calls import Calls
from afterword.serving.adapters.sdk import Library


def wrap(calls: Calls, client: Any, options: Mapping[str, Any]) -> Any:
    return OPENAI.wrap(calls, client, options)


def _with_schemas(body: Body) -> Body:
    if isinstance(body.get("response_format"), type):
        body["response_format"] = _strict_format(body["response_format"])
    if kind := body.pop("text_format", None):
        wanted = {"type": "json_schema", **_strict_format(kind)["json_schema"]}
        body["text"] = {**body.get("text", {}), "format": wanted}
    return body


def _strict_format(kind: type) -> Any:
    try:
        from openai.lib._parsing import type_to_response_format_param
    except ImportError:
        return chat_format(kind)
    return type_to_response_format_param(kind)


OPENAI = Library(
    {
        "chat.completions": "chat",
        "beta.chat.completions": "chat",
        "responses": "responses",
        "beta.responses": "responses",
    },
    _with_schemas,
)
