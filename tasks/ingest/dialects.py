"""Decode a logged request or reply for the warehouse. What cannot be used rejects its record."""

import re
from typing import Any

from afterword.core.dialects import DecodeError, Reply, Request, decode_reply, decode_request
from afterword.core.dialects.conversation import is_spoken
from afterword.core.messages import Message, without_reasoning
from afterword.core.values import as_text, dig, parsed, present
from afterword.tasks.ingest.rows import Fields, RowError

__all__ = ["answer_of", "as_text", "chat_messages", "decoded_cells", "refuse_placeholder", "request_of"]

# What loggers write in place of a text, and the setting that makes them.
_PLACEHOLDERS = {
    "redacted-by-litellm": "turn off LiteLLM's turn_off_message_logging",
    "__redacted__": "unset OPENINFERENCE_HIDE_INPUTS, OPENINFERENCE_HIDE_OUTPUTS and their like",
    "<fully masked due to failed mask function>": "repair the mask function of the Langfuse client",
    "<truncated due to size exceeding limit>": "raise LANGFUSE_MAX_EVENT_SIZE_BYTES",
    **dict.fromkeys(
        ("[redacted]", "<redacted>", "[masked]", "<masked>", "[filtered]", "<not serializable>"),
        "turn off the masking of content where the log is written",
    ),
}
_LONGEST_PLACEHOLDER = 200
_UNREAD_OBJECT = re.compile(r"<(async_)?generator>|<[\w.]+ object( [\w.<>]+)? at 0x[0-9a-f]+>|\[object Object\]")
# A table's response may be an answer in JSON, so it is opened only if it has one of these.
_BODY_KEYS = ("role", "choices", "candidates", "object", "stopReason", "generations", "lc")
_SHORTENED = "(litellm_truncated "


def request_of(value: Any, api: str | None = None) -> Request:
    """Images and files are named, not kept."""
    try:
        request = decode_request(value, api)
    except DecodeError as error:
        raise RowError(f"its request cannot be read: {error.cause}") from None
    for message in request.messages:
        if isinstance(message["content"], list):
            message["content"] = [_named(part) for part in message["content"]]
    return request


def answer_of(value: Any, *, structured: bool = False, traced: bool = False) -> Reply:
    try:
        reply = decode_reply(value, structured=structured, traced=traced)
    except DecodeError as error:
        raise RowError(f"its reply cannot be read: {error.cause}") from None
    if _SHORTENED in (reply.text or ""):
        reply.finish_reason = "length"
    return reply


def chat_messages(value: Any) -> list[Message]:
    return request_of(value).messages


def decoded_cells(fields: Fields) -> Fields:
    """What to put in place of a row's query and response where they hold a call's own bodies, or its reasoning."""
    query, response = fields.get("query"), fields.get("response")
    found: Fields = {"response": without_reasoning(response)} if isinstance(response, str) else {}
    if fields.keys().isdisjoint(("turn", "serving")):  # Otherwise a text is known to be just what was said.
        query, response = parsed(query), parsed(response)
        found |= {"query": None, "messages": query} if not fields.get("messages") and _is_request(query) else {}
    if isinstance(response, dict) and not response.keys().isdisjoint(_BODY_KEYS):
        reply = answer_of(response, structured=True)
        facts = present(tool_calls=reply.tool_calls, finish_reason=reply.finish_reason, error=reply.error)
        found |= {} if reply.bare else {"response": reply.text, "metadata": fields.get("metadata", {}) | facts}
    return found


def _is_request(value: Any) -> bool:
    turns = value if isinstance(value, list) else dig(value, "messages") or dig(value, "contents")
    return isinstance(turns, list) and bool(dig(turns, 0, "role")) and is_spoken(turns)


def refuse_placeholder(field: str, text: object) -> None:
    short = isinstance(text, str) and len(text) <= _LONGEST_PLACEHOLDER
    if short and (remedy := _PLACEHOLDERS.get(str(text).strip().lower())):
        raise RowError(f"{field} is the placeholder {text}; {remedy}")
    if short and _UNREAD_OBJECT.fullmatch(str(text)):
        raise RowError(f"{field} is the placeholder {text}; log the text of the stream or object, not its name")


def _named(part: Fields) -> Fields:
    if part["type"] == "text":
        return part
    url = str(dig(part, "image_url", "url"))
    return {"type": part["type"], **({"image_url": {"url": url}} if url.startswith("http") else {})}
