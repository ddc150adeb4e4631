"""What the readers of request and response bodies share."""

from typing import Any

from afterword.tasks.ingest.dialects import chat_messages, reply_in
from afterword.tasks.ingest.reading.json_records import decoded
from afterword.tasks.ingest.rows import SIGNALS, Fields, dig, first, present

_OWN_FIELDS = ("id", "timestamp", "session_id", "user_id", "tenant", "task", *SIGNALS, "trusted")
_TOKEN_NAMES = {
    "input_tokens": ("input_tokens", "prompt_tokens", "promptTokens", "prompt", "input"),
    "output_tokens": ("output_tokens", "completion_tokens", "completionTokens", "completion", "output"),
}


def call_fields(request: Fields, response: Any, **metadata: Any) -> Fields:
    """The fields of a "call" row, from bodies of OpenAI's chat or Responses API. A failed call has no response."""
    body = response if isinstance(response, dict) else {}
    error = body.get("error")
    given = request.get("metadata") if isinstance(request.get("metadata"), dict) else {}
    details = {"usage": usage_in(body.get("usage")), "request": request_options(request), "error": error_text(error)}
    return {
        "messages": chat_messages(request),
        "reply": reply_in(response) if not body or first(body, "choices", "content") or body.get("output") else None,
        "id": body.get("id"),
        "timestamp": first(body, "created", "created_at"),
        "model": body.get("model") or request.get("model"),
        "user_id": first(request, "user", "safety_identifier"),
        "metadata": present(**given or {}) | present(**details) | present(**metadata),
    }


def own_fields(value: Fields) -> Fields:
    """Native fields that a log keeps beside the bodies."""
    return present(**{name: value.get(name) for name in _OWN_FIELDS})


def usage_in(usage: Any) -> Fields:
    counts = decoded(usage)
    found = {name: first(counts, *names) for name, names in _TOKEN_NAMES.items()} if isinstance(counts, dict) else {}
    digits = {name: str(count).removesuffix(".0") for name, count in found.items()}
    return {name: int(count) for name, count in digits.items() if count.isdecimal()}


def request_options(request: Fields) -> Fields:
    """What a replay must send again, in the chat API's shape."""
    tools = [
        _chat_tool(decoded(tool))
        for tool in decoded(request.get("tools")) or ()
        if dig(decoded(tool), "type") or dig(tool, "name")
    ]
    wanted = request.get("response_format") or dig(request, "text", "format")
    if dig(wanted, "schema"):
        wanted = {"type": "json_schema", "json_schema": {key: wanted[key] for key in wanted if key != "type"}}
    return present(tools=tools, response_format=None if wanted == {"type": "text"} else wanted)


def error_text(error: Any) -> str | None:
    while isinstance(error, dict) and (inner := first(error, "message", "error")):
        error = inner
    return str(error) if error else None


def _chat_tool(tool: Fields) -> Fields:
    if "name" not in tool:
        return tool
    parameters = decoded(first(tool, "parameters", "input_schema"))
    function = present(name=tool["name"], description=tool.get("description"), parameters=parameters)
    return {"type": "function", "function": function}
