"""Stage a file of JSON lines from a given line on. DuckDB reads the plain lines, and Python the rest."""

import json
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from afterword.sql import step
from afterword.tasks.ingest.bookmarks import Bookmark, Extent
from afterword.tasks.ingest.reading.files import MAX_RECORD_BYTES, PlainFile, blocks, lines
from afterword.tasks.ingest.reading.json_records import MAX_DEPTH, line_record
from afterword.tasks.ingest.rows import FIELDS, Item, Reader, Record, each
from afterword.tasks.ingest.staging import Staging
from afterword.tasks.ingest.tables import Plan

_ROWS_PER_TASK = 8192
_NO_KEY = "\0"


def has_fast_path(plan: Plan) -> bool:
    """Whether rows need nothing but their own top-level cells, in their default spelling."""
    options = plan.options
    converted = options.set or options.score_scale or options.redact or options.timezone != "UTC" or options.decimal
    flat = all(len(path) == 1 for path in plan.paths.values())
    return plan.kind in ("interactions", "outcomes") and flat and not converted


def read_lines(name: str, numbered: Iterable[tuple[int, bytes]], read: Reader) -> Iterator[Item]:
    for number, line in numbered:
        record = line_record(name, number, line)
        if record:
            yield from read([record]) if isinstance(record, Record) else [record]


def stage_lines(staging: Staging, file: PlainFile, plan: Plan, start: Bookmark, extent: Extent) -> int:
    """Stage what lies between the bookmark and the extent's end. Return the number of whole lines in the file."""
    read, done = each(plan.rows), start.lines
    for block in blocks(file.path, start.bytes, extent.size):
        if has_fast_path(plan):
            done += _stage_block(staging, file.name, block, done, read, plan)
        else:
            staging.add(read_lines(file.name, enumerate(lines(block), start=done + 1), read))
            done += block.count(b"\n") + (not block.endswith(b"\n"))
    return done - (extent.whole < extent.size)


def _stage_block(staging: Staging, name: str, block: bytes, done: int, read: Reader, plan: Plan) -> int:
    data = np.frombuffer(block, np.uint8)
    bounds = np.concatenate([[0], np.flatnonzero(data[:-1] == ord("\n")) + 1, [len(data)]])
    numbers = np.arange(done + 1, done + len(bounds))
    raw = pa.LargeStringArray.from_buffers(len(numbers), pa.py_buffer(bounds), pa.py_buffer(block))
    table, unsafe = pa.table({"line": numbers, "raw": raw}), _unsafe_lines(block, bounds, raw)
    safe = table.filter(~unsafe) if unsafe.any() else table
    staging.db.register("block", pa.Table.from_batches(safe.to_batches(_ROWS_PER_TASK), safe.schema))
    staged = staging.add_query(plan.kind, f"({step('ingest_lines')})", _keys(plan))
    doubtful = staging.db.execute(
        f"delete from staged_{plan.kind} where line > ? and doubtful returning line", [done]
    ).fetchnumpy()["line"]
    staging.db.unregister("block")
    staging.counts[plan.kind] += staged - len(doubtful)
    places = np.union1d(np.flatnonzero(unsafe), np.asarray(doubtful) - done - 1).tolist()
    numbered = ((done + 1 + place, block[bounds[place] : bounds[place + 1]]) for place in places)
    staging.add(read_lines(name, numbered, read), among_lines=True)
    return len(numbers)


def _unsafe_lines(block: bytes, bounds: NDArray[np.int64], raw: pa.Array) -> NDArray[np.bool_]:
    """Mark the lines that DuckDB must not see: too long, perhaps too deep, or not UTF-8."""
    openings = np.flatnonzero(np.frombuffer(block, np.uint8) | 0x20 == ord("{"))  # [ and { differ in this bit alone.
    unsafe = (np.diff(np.searchsorted(openings, bounds)) > MAX_DEPTH) | (np.diff(bounds) > MAX_RECORD_BYTES)
    try:
        raw.validate(full=True)
    except pa.ArrowInvalid:
        unsafe |= np.array([line.decode(errors="ignore").encode() != line for line in lines(block)])
    return np.asarray(unsafe)


def _keys(plan: Plan) -> dict[str, object]:
    keys = {name: path[0] for name, path in plan.paths.items()}
    unread = dict.fromkeys((*FIELDS["interactions"], *FIELDS["outcomes"]), _NO_KEY)
    return unread | keys | {"keys": list(keys.values()), "without_keys": json.dumps(dict.fromkeys(keys.values()))}
