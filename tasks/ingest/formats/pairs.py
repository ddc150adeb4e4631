"""Bring together request and response bodies, which share no key: in one record, in turn, or in twin files."""

import re
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby, pairwise

from afterword.core.values import dig, first, parsed
from afterword.tasks.ingest.rows import Fields, Item, Record, Reject, guarded

Convert = Callable[[Record, Fields, object], Iterable[Item]]

_CONVERSATION_KEYS = ("messages", "input", "contents", "prompt")
_EVENT_TYPES = ("response.", "message_", "content_block_", "ping")
_LAST_EVENTS = ("response.completed", "response.failed", "response.incomplete", "message_stop")


def request_in(value: Fields) -> Fields | None:
    """The request body: what the record wraps, or the record itself."""
    wrapped = parsed(first(value, "request", "request_body") or dig(value, "input", "inputBodyJson"))
    bodies = (parsed(dig(wrapped, "body")), wrapped, value)
    return next((body for body in bodies if any(dig(body, key) for key in _CONVERSATION_KEYS)), None)


def response_in(value: Fields) -> object:
    wrapped = parsed(first(value, "response", "response_body", "completion") or dig(value, "output", "outputBodyJson"))
    return parsed(dig(wrapped, "body")) or wrapped


def is_response(value: object) -> bool:
    """Whether this is surely a provider's response body, or an event of one."""
    if not isinstance(value, dict):
        return False
    named = str(value.get("object")).startswith(("chat.completion", "text_completion", "response"))
    marked = dig(value, "choices", 0, "message") or dig(value, "candidates", 0, "content", "parts")
    ended = ("stop_reason" in value and "content" in value) or ("stopReason" in value and "output" in value)
    return bool(named or marked or ended or _is_event(value))


def read_pairs(records: Iterable[Record], convert: Convert) -> Iterator[Item]:
    """A lone response answers the latest request before it in its file, or else the next in its twin file."""
    requests: defaultdict[str, deque[Record]] = defaultdict(deque)
    responses: list[Record] = []
    for record in _whole_responses(records):
        alone, waiting = is_response(record.value), requests[_twin(record.file)]
        request, response = request_in(record.value), record.value if alone else response_in(record.value)
        if request and (response or record.value.get("error")):
            yield from guarded(record, convert, record, request, response or {"error": _error(record.value)})
        elif request:
            waiting.append(record)
        elif not response:
            yield Reject(record, "it is neither a request nor a response")
        elif waiting and waiting[-1].file == record.file:
            yield from _joined(waiting.pop(), record, convert)
        else:
            responses.append(record)
    for record in responses:
        if (waiting := requests[_twin(record.file)]) and waiting[0].file != record.file:
            yield from _joined(waiting.popleft(), record, convert)
        else:
            yield Reject(record, "it is a response without its request, so it has no query; ingest the two together")
    for record in (record for waiting in requests.values() for record in waiting):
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


def _joined(asked: Record, answered: Record, convert: Convert) -> list[Item]:
    response = answered.value if is_response(answered.value) else response_in(answered.value)
    return guarded(asked, convert, asked, request_in(asked.value), response)


def _error(value: Fields) -> Fields:
    return value["error"] if dig(value, "error", "message") else {"message": str(value["error"])}


def _twin(file: str) -> str:
    return re.sub(r"(?i)request|response|(?<![a-z])(?:req|resp?)(?![a-z])", "", file)
