"""Logs of request and response bodies, streamed or whole: OpenAI's two APIs, and any other provider's.

The two share no key. They stand in one record, in turn, or in twin files.
"""

import re
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from itertools import chain, groupby, pairwise

from afterword.core.messages import Message, reactions_in
from afterword.core.values import dig, first, parsed, present
from afterword.tasks.ingest.formats.calls import call_fields, call_rows, exchange, numbering_reused_ids, own_fields
from afterword.tasks.ingest.rows import Fields, Format, Item, Record, Reject, Row, guarded

Pair = tuple[Record, Fields, object]
"""The record at which a call stands, its request and its response."""

_CONVERSATION_KEYS = ("messages", "input", "contents", "prompt")
_EVENT_TYPES = ("response.", "message_", "content_block_", "ping")
_LAST_EVENTS = ("response.completed", "response.failed", "response.incomplete", "message_stop")


def _api(value: Fields) -> str | None:
    """Whether a record is of the Responses API or of another. None if it is no body, or may be a table's row."""
    if "query" in value:
        return None
    request, response = _request_in(value), _response_in(value)
    if body := next((one for one in (value, response, dig(response, 0)) if _is_response(one)), None):
        return "responses" if str(dig(body, "object") or dig(body, "type")).startswith("response") else "chat"
    if request is None:
        return None
    if "messages" in request or "contents" in request:
        unanswered = not response and dig(value, "messages", -1, "role") in ("user", "tool")
        bare = (unanswered and "model" in value and "id" not in value) or bool(dig(value, "contents", -1, "parts"))
        return "chat" if request is not value or bare else None
    asks = "input" in request and "model" in request and value.keys().isdisjoint(("output", "response", "id"))
    return "responses" if asks else None


def _read(records: Iterable[Record]) -> Iterator[Item]:
    return numbering_reused_ids(_calls(records))


def _calls(records: Iterable[Record]) -> Iterator[Item]:
    answered: set[str] = set()

    def convert(record: Record, body: Fields, response: object) -> Iterator[Item]:
        """With `previous_response_id` a request holds only what is new; the history is that of the call it names."""
        request, reply = exchange(body, response)
        fields = call_fields(request, reply, body) | {"aliases": [reply.id]}
        if (previous := body.get("previous_response_id")) in answered:
            fields["continues"] = previous
        elif previous:
            yield from _reaction(record, previous, request.messages)
        if request.api == "responses" and reply.id:
            fields["continued_as"] = reply.id
            answered.add(reply.id)
        fields |= present(session_id=dig(body, "conversation", "id") or body.get("conversation"))
        fields |= present(
            id=reply.id or record.value.get("requestId"), model=fields["model"] or record.value.get("modelId")
        )
        fields |= present(timestamp=fields["timestamp"] or first(record.value, "created_at", "time"))
        yield from call_rows(record, request, reply, fields | own_fields(record.value))

    for pair in _pairs(records):
        yield from [pair] if isinstance(pair, Reject) else guarded(pair[0], convert, *pair)


def _reaction(record: Record, previous: str, messages: list[Message]) -> Iterator[Row]:
    said = reactions_in(messages)
    if any(said.values()):
        yield Row("outcomes", {"id": f"next:{previous}", "interaction_id": previous, **said}, record)


def _request_in(value: Fields) -> Fields | None:
    """The request body: what the record wraps, or the record itself."""
    wrapped = parsed(first(value, "request", "request_body") or dig(value, "input", "inputBodyJson"))
    bodies = (parsed(dig(wrapped, "body")), wrapped, value)
    return next((body for body in bodies if any(dig(body, key) for key in _CONVERSATION_KEYS)), None)


def _response_in(value: Fields) -> object:
    wrapped = parsed(first(value, "response", "response_body", "completion") or dig(value, "output", "outputBodyJson"))
    return parsed(dig(wrapped, "body")) or wrapped


def _is_response(value: object) -> bool:
    """Whether this is surely a provider's response body, or an event of one."""
    if not isinstance(value, dict):
        return False
    named = str(value.get("object")).startswith(("chat.completion", "text_completion", "response"))
    marked = dig(value, "choices", 0, "message") or dig(value, "candidates", 0, "content", "parts")
    ended = ("stop_reason" in value and "content" in value) or ("stopReason" in value and "output" in value)
    return bool(named or marked or ended or _is_event(value))


def _pairs(records: Iterable[Record]) -> Iterator[Pair | Reject]:
    """A lone response answers the latest request before it in its file, or else the next in its twin file."""
    requests: defaultdict[str, deque[tuple[Record, Fields]]] = defaultdict(deque)
    responses: list[tuple[Record, object]] = []
    for record in _whole_responses(records):
        alone, waiting = _is_response(record.value), requests[_twin(record.file)]
        request, response = _request_in(record.value), record.value if alone else _response_in(record.value)
        if request and (response or record.value.get("error")):
            yield record, request, response or {"error": _error(record.value)}
        elif request:
            waiting.append((record, request))
        elif not response:
            yield Reject(record, "it is neither a request nor a response")
        elif waiting and waiting[-1][0].file == record.file:
            yield *waiting.pop(), response
        else:
            responses.append((record, response))
    for record, response in responses:
        if (waiting := requests[_twin(record.file)]) and waiting[0][0].file != record.file:
            yield *waiting.popleft(), response
        else:
            yield Reject(record, "it is a response without its request, so it has no query; ingest the two together")
    for record, _ in chain(*requests.values()):
        yield Reject(record, "it is a request without its response; ingest the two together")


def _is_event(value: Fields) -> bool:
    chunk = value.get("object") == "chat.completion.chunk" or (value.get("object") == "" and "choices" in value)
    return chunk or str(value.get("type")).startswith(_EVENT_TYPES)


def _whole_responses(records: Iterable[Record]) -> Iterator[Record]:
    """A stream's events, each on a line of its own, become one record."""
    for (file, are_events), run in groupby(records, lambda record: (record.file, _is_event(record.value))):
        yield from _streams(file, list(run)) if are_events else run  # noqa: B031


def _streams(file: str, events: list[Record]) -> Iterator[Record]:
    """Azure's first and last chunks have no id."""
    starts, own_id = [0], None
    for place, event in enumerate(events):
        given = event.value.get("id")
        if place and (events[place - 1].value.get("type") in _LAST_EVENTS or (given and own_id and given != own_id)):
            starts.append(place)
        own_id = given or own_id
    for start, end in pairwise([*starts, len(events)]):
        yield Record(file, events[start].line, {"response": [event.value for event in events[start:end]]})


def _error(value: Fields) -> Fields:
    return value["error"] if dig(value, "error", "message") else {"message": str(value["error"])}


def _twin(file: str) -> str:
    return re.sub(r"(?i)request|response|(?<![a-z])(?:req|resp?)(?![a-z])", "", file)


CHAT = Format("openai-chat", lambda value: _api(value) == "chat", _read, joins_files=True)
RESPONSES = Format("openai-responses", lambda value: _api(value) == "responses", _read, joins_files=True)
