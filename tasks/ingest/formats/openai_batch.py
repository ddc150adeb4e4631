"""OpenAI batch files: input, output and error lines, joined by `custom_id`."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from difflib import SequenceMatcher

from afterword.core.dialects.replies import error_text
from afterword.core.values import dig
from afterword.tasks.ingest.formats.calls import call_fields, call_rows, exchange, numbering_reused_ids
from afterword.tasks.ingest.rows import Format, Item, Record, Reject, RowError, guarded


def _read(records: Iterable[Record]) -> Iterator[Item]:
    by_id: defaultdict[str, list[Record]] = defaultdict(list)
    for record in records:
        by_id[str(record.value.get("custom_id"))].append(record)
    for name, lines in by_id.items():
        requests = [line for line in lines if "body" in line.value]
        used: set[int] = set()
        for result in sorted((line for line in lines if "body" not in line.value), key=lambda r: bool(_error(r))):
            request = _request_for(result, requests)
            if request is None:
                yield Reject(
                    result, f"no single input line has the custom_id {name}; ingest each batch's files together"
                )
            elif _error(result) and id(request) in used:
                yield Reject(result, f"the call failed ({_error(result)}), and another line holds its result")
            else:
                used.add(id(request))
                yield from guarded(request, _convert, request, result)
        for request in (request for request in requests if id(request) not in used):
            yield Reject(request, "the request has no result; ingest it together with the batch's output file")


def _request_for(result: Record, requests: Sequence[Record]) -> Record | None:
    """Batches reuse their custom ids. The input file whose path is clearly most like the result's is meant."""
    if len({request.raw for request in requests}) <= 1:
        return requests[0] if requests else None
    likeness = [SequenceMatcher(None, request.file, result.file).ratio() for request in requests]
    return requests[likeness.index(max(likeness))] if likeness.count(max(likeness)) == 1 else None


def _error(result: Record) -> str | None:
    status = str(dig(result.value, "response", "status_code") or 200)
    error = error_text(result.value.get("error") or dig(result.value, "response", "body", "error"))
    return error or (None if status == "200" else f"status {status}")


def _convert(asked: Record, result: Record) -> Iterator[Item]:
    name, body, error = asked.value["custom_id"], asked.value["body"], _error(result)
    if "embeddings" in str(asked.value.get("url")):
        raise RowError("it asks for embeddings, not a completion")
    request, reply = exchange(body, None if error else dig(result.value, "response", "body"))
    fields = call_fields(request, reply, body, error=error, custom_id=name)
    yield from call_rows(asked, request, reply, fields | {"aliases": [name]})


FORMAT = Format(
    "openai-batch",
    lambda value: "custom_id" in value and ("body" in value or ("response" in value and "query" not in value)),
    lambda records: numbering_reused_ids(_read(records)),
    joins_files=True,
)
