"""Bring together request and response bodies, which share no key: in one record, in turn, or in twin files."""

import re
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator

from afterword.tasks.ingest.reading.json_records import decoded
from afterword.tasks.ingest.rows import Fields, Item, Record, Reject, dig, first, guarded

Convert = Callable[[Record, Fields, object], Iterable[Item]]


def request_in(value: Fields, key: str) -> Fields | None:
    """The request body, which has `key`: the record itself, or what it wraps."""
    wrapped = decoded(first(value, "request", "request_body"))
    return next((body for body in (decoded(dig(wrapped, "body")), wrapped, value) if dig(body, key)), None)


def response_in(value: Fields) -> object:
    wrapped = decoded(first(value, "response", "response_body", "completion"))
    return decoded(dig(wrapped, "body")) or wrapped


def read_pairs(
    records: Iterable[Record], key: str, is_response: Callable[[Fields], bool], convert: Convert
) -> Iterator[Item]:
    """A lone response answers the latest request before it in its file, or else the next in its twin file."""
    requests: defaultdict[str, deque[Record]] = defaultdict(deque)
    responses: list[Record] = []
    for record in records:
        request, waiting = request_in(record.value, key), requests[_twin(record.file)]
        response = record.value if is_response(record.value) else response_in(record.value)
        if request and (response or record.value.get("error")):
            yield from guarded(record, convert, record, request, response or {"error": record.value["error"]})
        elif request:
            waiting.append(record)
        elif not response:
            yield Reject(record, "it is neither a request nor a response")
        elif waiting and waiting[-1].file == record.file:
            yield from _joined(waiting.pop(), record, key, convert)
        else:
            responses.append(record)
    for record in responses:
        if (waiting := requests[_twin(record.file)]) and waiting[0].file != record.file:
            yield from _joined(waiting.popleft(), record, key, convert)
        else:
            yield Reject(record, "it is a response without its request, so it has no query; ingest the two together")
    for record in (record for waiting in requests.values() for record in waiting):
        yield Reject(record, "it is a request without its response; ingest the two together")


def _joined(asked: Record, answered: Record, key: str, convert: Convert) -> list[Item]:
    response = response_in(answered.value) or answered.value
    return guarded(asked, convert, asked, request_in(asked.value, key), response)


def _twin(file: str) -> str:
    return re.sub(r"(?i)request|response|(?<![a-z])(?:req|resp?)(?![a-z])", "", file)
