"""Download new traces and scores from Langfuse's public API, as JSON lines that the Langfuse reader takes."""

import json
import os
from collections.abc import Iterator
from datetime import datetime, timedelta
from itertools import count
from pathlib import Path

from afterword.errors import AfterwordError, InputError
from afterword.tasks.ingest.rows import Fields, dig, first, present
from afterword.tasks.ingest.web import fetching, public_name

_KEYS = ("LANGFUSE_PUBLIC_KEY", "LANGFUSE_SECRET_KEY")
_PAGE_SIZE = 100
# Events reach Langfuse after the time that they carry, so each pull reaches back into the one before.
_OVERLAP = timedelta(hours=1)


def download_traces(url: str, path: Path, since: datetime | None, until: datetime) -> int:
    """Return the number of traces and scores written. A fixed end keeps the pages from shifting meanwhile."""
    if missing := [name for name in _KEYS if not os.environ.get(name)]:
        raise InputError(f"{missing[0]} is not set.", "Put the Langfuse project's keys in the environment.")
    start, end = since and (since - _OVERLAP).isoformat(), until.isoformat()
    window = present(fromTimestamp=start, toTimestamp=end)
    listed = _pages(url, "traces", window)
    traces: dict[str, Fields] = {trace["id"]: trace | {"observations": [], "scores": []} for trace in listed}
    if traces:
        for observation in _pages(url, "observations", present(fromStartTime=start, toStartTime=end)):
            if observation.get("traceId") in traces:
                traces[observation["traceId"]]["observations"].append(observation)
    # A score is given long after its trace, so scores have a window of their own.
    scores = [score for score in _pages(url, "v2/scores", window) if first(score, "traceId", "sessionId")]
    with path.open("w", encoding="utf-8") as file:
        file.writelines(json.dumps(record) + "\n" for record in (*traces.values(), *scores))
    return len(traces) + len(scores)


def _pages(url: str, resource: str, filters: Fields) -> Iterator[Fields]:
    address, keys = f"{url.rstrip('/')}/api/public/{resource}", tuple(os.environ[name] for name in _KEYS)
    for page in count(1):
        with fetching(address, params=filters | {"page": page, "limit": _PAGE_SIZE}, auth=keys) as response:
            body = response.json()
        if not isinstance(dig(body, "data"), list) or not isinstance(dig(body, "meta", "totalPages"), int):
            raise AfterwordError(f"{public_name(address)} does not answer as Langfuse does.", "Check the address.")
        yield from body["data"]
        if page >= body["meta"]["totalPages"] or not body["data"]:
            return
