"""Stage a file of JSON lines from a given line on. DuckDB reads the plain lines, and Python the rest."""

import json
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from afterword.sql import sql_step
from afterword.tasks.ingest.bookmarks import Bookmark, Extent
from afterword.tasks.ingest.files.json_records import MAX_DEPTH, read_lines
from afterword.tasks.ingest.files.log_file import LogFile
from afterword.tasks.ingest.files.unpack import MAX_RECORD_BYTES, blocks, lines
from afterword.tasks.ingest.formats.native import TablePlan
from afterword.tasks.ingest.rows import ALSO_METADATA, FIELDS, each
from afterword.tasks.ingest.spreading import BLOCK_BYTES, Block, stage_blocks
from afterword.tasks.ingest.staging import Batch
from afterword.tasks.models.workers import Workers

# DuckDB copies rows again unless each thread is given a whole row group, so blocks and tasks are large.
_FAST_BLOCK_BYTES = 100 << 20
_ROW_GROUP = 122_880
_SLICE_BYTES = 1 << 18
_NO_KEY = "\x1f"


def has_fast_path(plan: TablePlan) -> bool:
    """Whether rows need nothing but their own top-level cells, in their default spelling."""
    options = plan.options
    converted = options.set or options.score_scale or options.redact or options.timezone != "UTC" or options.decimal
    # DuckDB's struct keys ignore case, so they must differ in more than that.
    flat = len({path[0].lower() for path in plan.paths.values() if len(path) == 1 and path[0]}) == len(plan.paths)
    # In SQL it is found in the metadata, by its own name.
    renamed = ALSO_METADATA.get(plan.kind) in plan.renamed
    return plan.kind in ("interactions", "outcomes") and flat and not converted and not renamed


def stage_lines(batch: Batch, file: LogFile, plan: TablePlan, start: Bookmark, extent: Extent, workers: Workers) -> int:
    """Stage what lies between the bookmark and the extent's end. Return the number of whole lines in the file."""
    done, fast = start.lines, has_fast_path(plan)

    def numbered() -> Iterator[Block]:
        nonlocal done
        for data in blocks(file.path, start.bytes, extent.size, BLOCK_BYTES):
            yield partial(_stage_bytes, file.name, data, done, plan)
            done += data.count(b"\n") + (not data.endswith(b"\n"))

    if fast and not workers.remote:
        with ThreadPoolExecutor(1) as thread:  # The next block is read and split while DuckDB works on this one.
            split = _in_row_groups(blocks(file.path, start.bytes, extent.size, _FAST_BLOCK_BYTES))
            coming = thread.submit(next, split, None)
            while block := coming.result():
                coming = thread.submit(next, split, None)
                _stage_block(batch, file.name, block, done, plan)
                done += len(block.raw)
    else:
        stage_blocks(batch, numbered(), workers, among_lines=fast)
    return done - (extent.whole < extent.size)


def _stage_bytes(name: str, data: bytes, done: int, plan: TablePlan, batch: Batch) -> None:
    if has_fast_path(plan):
        _stage_block(batch, name, _Block.split(data), done, plan)
    else:
        batch.add(read_lines(name, enumerate(lines(data), start=done + 1), each(plan.rows)))


@dataclass(frozen=True)
class _Block:
    data: bytes
    bounds: NDArray[np.int64]
    raw: pa.Array
    unsafe: NDArray[np.bool_]
    """The lines that DuckDB must not see: too long, perhaps too deep, or not UTF-8."""

    @classmethod
    def split(cls, data: bytes) -> Self:
        codes = np.frombuffer(data, np.uint8)
        bounds = np.concatenate([[0], _places(codes[:-1], lambda part: part == ord("\n")) + 1, [len(codes)]])
        openings = _places(codes, lambda part: part | 0x20 == ord("{"))  # [ and { differ in this bit alone.
        unsafe = (np.diff(np.searchsorted(openings, bounds)) > MAX_DEPTH) | (np.diff(bounds) > MAX_RECORD_BYTES)
        raw = pa.LargeStringArray.from_buffers(len(bounds) - 1, pa.py_buffer(bounds), pa.py_buffer(data))
        try:
            raw.validate(full=True)
        except pa.ArrowInvalid:
            unsafe |= np.array([line.decode(errors="ignore").encode() != line for line in lines(data)])
        return cls(data, bounds, raw, unsafe)


def _in_row_groups(unread: Iterable[bytes]) -> Iterator[_Block]:
    """Lines beyond a block's last whole row group wait for the next block."""
    rest = b""
    for data in unread:
        block = _Block.split(rest + data)
        count = len(block.raw) // _ROW_GROUP * _ROW_GROUP or len(block.raw)
        rest = block.data[block.bounds[count] :]
        yield _Block(block.data, block.bounds[: count + 1], block.raw[:count], block.unsafe[:count])
    if rest:
        yield _Block.split(rest)


def _places(codes: NDArray[np.uint8], test: Callable[[NDArray[np.uint8]], Any]) -> NDArray[np.int64]:
    """Works in slices that fit the processor's cache."""
    starts = range(0, max(len(codes), 1), _SLICE_BYTES)
    return np.concatenate([np.flatnonzero(test(codes[at : at + _SLICE_BYTES])) + at for at in starts])


def _stage_block(batch: Batch, name: str, block: _Block, done: int, plan: TablePlan) -> None:
    table = pa.table({"line": np.arange(done + 1, done + len(block.bounds)), "raw": block.raw})
    safe = table.filter(~block.unsafe) if block.unsafe.any() else table
    tasks = safe.to_batches(min(_ROW_GROUP, len(safe) // (os.cpu_count() or 1) + 1))
    batch.db.register("block", pa.Table.from_batches(tasks, safe.schema))
    staged = batch.add_query(plan.kind, f"({sql_step('ingest_fast_path')})", _keys(plan))
    remove = f"delete from staged_{plan.kind} where line > ? and doubtful returning line"
    doubtful = np.asarray(batch.db.execute(remove, [done]).fetchnumpy()["line"])
    batch.db.unregister("block")
    batch.counts[plan.kind] += staged - len(doubtful)
    places = np.union1d(np.flatnonzero(block.unsafe), doubtful - done - 1).tolist()
    numbered = ((done + 1 + at, block.data[block.bounds[at] : block.bounds[at + 1]]) for at in places)
    batch.add(read_lines(name, numbered, each(plan.rows)), among_lines=True)


def _keys(plan: TablePlan) -> dict[str, object]:
    keys = {name: path[0] for name, path in plan.paths.items() if name != ALSO_METADATA[plan.kind]}
    unread = dict.fromkeys({*FIELDS["interactions"], *FIELDS["outcomes"]} - {"groups"}, _NO_KEY)
    read = list(keys.values())
    structure = json.dumps(dict.fromkeys([*read, _NO_KEY], "VARCHAR"))
    return unread | keys | {"keys": read, "structure": structure, "without_keys": json.dumps(dict.fromkeys(read))}
