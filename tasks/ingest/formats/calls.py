"""What the readers of model calls share: decoding a request and its reply, and the row that the two make."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from afterword.core.dialects import DecodeError, Reply, Request, decode_reply, decode_request
from afterword.core.messages import Message, last_user_turn, query_of
from afterword.core.values import dig, first, mapping, present, snake_keys
from afterword.serving.request import groups_in, tenant_in
from afterword.tasks.ingest.rows import SIGNALS, Fields, Item, Note, Record, Row, RowError

_OWN_FIELDS = ("id", "timestamp", "session_id", "user_id", "tenant", "groups", "task", *SIGNALS, "trusted")
_TOKEN_NAMES = {
    "input_tokens": ("input_tokens", "prompt_tokens", "prompt_token_count", "prompt", "input"),
    "output_tokens": ("output_tokens", "completion_tokens", "candidates_token_count", "completion", "output"),
}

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


def exchange(asked: Any, said: Any) -> tuple[Request, Reply]:
    """Decode the two bodies of one call. Each tells something of how to read the other."""
    request = request_of(asked)
    reply = answer_of(said, structured=bool(request.response_format))
    if reply.api == "anthropic" and request.api == "chat" and mapping(asked).keys() >= {"messages", "max_tokens"}:
        request = request_of(asked, "anthropic")
    elif reply.api == "responses" and request.api == "chat" and "input" in mapping(asked):
        request = request_of(asked, "responses")
    return request, reply


def call_fields(request: Request, reply: Reply, given: Any = None, **metadata: Any) -> Fields:
    """The fields of a "call" row. `given` is the body that was sent, with the app's own user and metadata."""
    body, own = mapping(given), mapping(mapping(given).get("metadata"))
    facts = {"usage": usage_in(reply.usage), "request": request.recorded(), "error": reply.error}
    ending = present(response_id=reply.id, finish_reason=reply.finish_reason)
    return {
        "messages": request.messages,
        "reply": reply.message,
        "id": reply.id,
        "timestamp": reply.created,
        "model": reply.model or request.model,
        "user_id": first(body, "user", "safety_identifier")
        or (own.get("user_id") if reply.api == "anthropic" else None),
        "metadata": present(**own) | present(**facts) | present(**metadata) | ending,
    }


def call_rows(record: Record, request: Request, reply: Reply, fields: Fields) -> Iterator[Item]:
    """The row, and a note of whatever in it may not be what was meant."""
    refuse_placeholder("the query", query_of(request.messages))
    refuse_placeholder("the response", reply.text)
    yield Row("call", fields, record)
    if reply.bare and not request.response_format and (reply.text or "").startswith(('{"', "{'", "{\n", "[{")):
        yield Note(record, "An answer is JSON in no known dialect, and was stored as it is")
    if request.messages and last_user_turn(request.messages) is None and "continues" not in fields:
        yield Note(record, "A request has no user message, so its last message is the query")


def numbering_reused_ids(items: Iterable[Item]) -> Iterator[Item]:
    """Some servers give many responses one id. A number keeps their sessions apart until the load names each call."""
    seen: Counter[str] = Counter()
    for item in items:
        if isinstance(item, Row) and item.kind == "call" and (name := item.fields["metadata"].get("response_id")):
            seen[str(name)] += 1
            if item.fields["id"] == name and seen[str(name)] > 1:
                item.fields["id"] = f"{name}~{seen[str(name)]}"
        yield item


def own_fields(value: Fields) -> Fields:
    """Native fields that a log keeps beside the bodies."""
    return owners_in(value.get("metadata")) | present(**{name: value.get(name) for name in _OWN_FIELDS})


def owners_in(*metadata: Any) -> Fields:
    """The tenant and the groups that an app has named in its metadata."""
    merged = {key: value for one in metadata for key, value in mapping(one).items() if value != ""}
    return present(tenant=tenant_in(merged), groups=groups_in(merged)) if merged else {}


def usage_in(usage: Any) -> Fields:
    counts = snake_keys(mapping(usage))
    digits = {name: str(first(counts, *names)).removesuffix(".0") for name, names in _TOKEN_NAMES.items()}
    return {name: int(count) for name, count in digits.items() if count.isdecimal()}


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
