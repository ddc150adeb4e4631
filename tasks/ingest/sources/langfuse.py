"""Download new observations and scores from Langfuse's public API, as JSON lines that the Langfuse reader takes."""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from itertools import chain, count, islice
from pathlib import Path

from afterword.core.errors import AfterwordError, InputError
from afterword.core.values import dig, present
from afterword.tasks.ingest.rows import Fields
from afterword.tasks.ingest.sources.web import NotFoundError, fetching, public_name

_KEYS = ("LANGFUSE_PUBLIC_KEY", "LANGFUSE_SECRET_KEY")
_OBSERVATIONS = {
    "fields": "core,basic,io,metadata,model,usage,trace_context",
    # Any other value in the metadata comes cut short.
    "expandMetadata": "attributes,tools,response_format,groups",
    "limit": 500,
}
_SCORES = {"fields": "details,subject", "limit": 100}
_NUMBERED_PAGE_SIZE = 100
# Events reach Langfuse after the time that they carry, so each pull reaches back into the one before.
_OVERLAP = timedelta(hours=1)


def download_traces(url: str, path: Path, since: datetime | None, until: datetime) -> int:
    """Return the number of records written. A fixed end keeps the pages from shifting meanwhile."""
    if missing := [name for name in _KEYS if not os.environ.get(name)]:
        raise InputError(f"{missing[0]} is not set.", "Put the Langfuse project's keys in the environment.")
    start = since and since - _OVERLAP
    # A score is given long after its trace, so scores have a window of their own.
    window = _window("Timestamp", start, until)
    lists = (
        _either(_observations(url, start, until), _traces(url, start, until)),
        _either(_by_cursor(url, "v3/scores", window | _SCORES), _by_page(url, "v2/scores", window)),
    )
    written = 0
    with path.open("w", encoding="utf-8") as file:
        for record in chain(*lists):
            file.write(json.dumps(record) + "\n")
            written += 1
    return written


def _either(current: Iterator[Fields], older: Iterator[Fields]) -> Iterator[Fields]:
    """A self-hosted Langfuse 3 has only the endpoints that version 4 and the cloud have removed."""
    try:
        records: Iterator[Fields] = chain(list(islice(current, 1)), current)
    except NotFoundError:
        records = older
    yield from records


def _observations(url: str, start: datetime | None, until: datetime) -> Iterator[Fields]:
    """A trace that began before the window is completed from the hour before it."""
    traces = set()
    for one in _by_cursor(url, "v2/observations", _window("StartTime", start, until) | _OBSERVATIONS):
        traces.add(one.get("traceId"))
        yield one
    if start and traces:
        earlier = _by_cursor(url, "v2/observations", _window("StartTime", start - _OVERLAP, start) | _OBSERVATIONS)
        yield from (one for one in earlier if one.get("traceId") in traces)


def _traces(url: str, start: datetime | None, until: datetime) -> Iterator[Fields]:
    traces = set()
    for trace in _by_page(url, "traces", _window("Timestamp", start, until)):
        traces.add(trace["id"])
        yield trace | {"observations": [], "scores": []}
    if traces:
        observations = _by_page(url, "observations", _window("StartTime", start, until))
        yield from (one for one in observations if one.get("traceId") in traces)


def _window(field: str, start: datetime | None, end: datetime) -> Fields:
    edges = {f"from{field}": start, f"to{field}": end}
    return present(**{name: edge and edge.astimezone(UTC).isoformat() for name, edge in edges.items()})


def _by_cursor(url: str, resource: str, query: Fields) -> Iterator[Fields]:
    cursor = None
    while True:
        body = _get(url, resource, query | present(cursor=cursor))
        yield from body["data"]
        previous, cursor = cursor, dig(body, "meta", "cursor")
        if cursor in (None, "", previous):
            return


def _by_page(url: str, resource: str, query: Fields) -> Iterator[Fields]:
    for page in count(1):
        body = _get(url, resource, query | {"page": page, "limit": _NUMBERED_PAGE_SIZE})
        yield from body["data"]
        if page >= (dig(body, "meta", "totalPages") or 0) or not body["data"]:
            return


def _get(url: str, resource: str, query: Fields) -> Fields:
    address = f"{url.rstrip('/')}/api/public/{resource}"
    body: Fields = {}
    with (
        fetching(address, params=query, auth=tuple(os.environ[name] for name in _KEYS)) as response,
        suppress(ValueError),
    ):
        body = json.loads(response.read())
    if not isinstance(dig(body, "data"), list) or not all(isinstance(one, dict) for one in body["data"]):
        raise AfterwordError(f"{public_name(address)} does not answer as Langfuse does.", "Check the address.")
    return body
