"""OpenAI chat completions: request and response bodies, streamed or whole."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

from afterword.tasks.ingest.formats.calls import call_fields, own_fields
from afterword.tasks.ingest.formats.pairs import read_pairs, request_in, response_in
from afterword.tasks.ingest.rows import Fields, Format, Item, Record, Row, dig

_CHUNK = "chat.completion.chunk"


def _is_response(value: object) -> bool:
    return str(dig(value, "object")).startswith("chat.completion") or bool(dig(value, "choices", 0, "message"))


def _recognises(value: Fields) -> bool:
    request, response = request_in(value, "messages"), response_in(value)
    if _is_response(value) or _is_response(response) or _is_response(dig(response, 0)):
        return "query" not in value
    if request is not value:
        return request is not None and "query" not in value
    unanswered = "query" not in value and not response and dig(value, "messages", -1, "role") in ("user", "tool")
    return unanswered and "model" in value and "id" not in value


def _read(records: Iterable[Record]) -> Iterator[Item]:
    return read_pairs(_whole_responses(records), "messages", _is_response, _convert)


def _convert(record: Record, request: Fields, response: object) -> Iterator[Row]:
    fields = call_fields(request, _from_chunks(response) if isinstance(response, list) else response)
    own = own_fields(record.value)
    yield Row("call", fields | own | {"aliases": [fields["id"]]}, record)


def _whole_responses(records: Iterable[Record]) -> Iterator[Record]:
    def stream(record: Record) -> tuple[str, str] | None:
        return (record.file, str(record.value.get("id"))) if record.value.get("object") == _CHUNK else None

    for key, run in groupby(records, stream):
        if key is None:
            yield from run
        else:
            chunks = list(run)
            yield Record(chunks[0].file, chunks[0].line, {"response": [chunk.value for chunk in chunks]})


def _from_chunks(chunks: Sequence[Fields]) -> Fields:
    choices = [choice for chunk in chunks for choice in chunk.get("choices") or () if not choice.get("index")]
    deltas = [choice.get("delta") or {} for choice in choices]
    calls: dict[int, Fields] = {}
    for part in (part for delta in deltas for part in delta.get("tool_calls") or ()):
        call = calls.setdefault(part.get("index", 0), {"id": part.get("id"), "name": "", "arguments": ""})
        for key in ("name", "arguments"):
            call[key] += dig(part, "function", key) or ""
    text = "".join(delta.get("content") or "" for delta in deltas)
    message = {"role": "assistant", "content": text, "tool_calls": list(calls.values())}
    return {**chunks[-1], "choices": [{"message": message}]}


FORMAT = Format("openai-chat", _recognises, _read, joins_files=True)
