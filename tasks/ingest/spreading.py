"""Stage a big table's blocks on workers, each in an empty warehouse, and add the results to the batch in file order.

A worker hands back a block that it cannot read alone, and this process stages it in its turn.
"""

import pickle
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NoReturn

from afterword.core.errors import InputError
from afterword.settings.ingest import ReadOptions
from afterword.tasks.ingest.formats.native import TablePlan
from afterword.tasks.ingest.normalise import Normaliser
from afterword.tasks.ingest.rows import FIELDS, Record, Reject, Row, each
from afterword.tasks.ingest.staging import Batch, Staged
from afterword.tasks.ingest.summary import FileReport
from afterword.tasks.ingest.values import Values
from afterword.tasks.models.workers import IN_PROCESS, Workers
from afterword.tasks.warehouse.connection import empty_warehouse
from afterword.tasks.warehouse.statements import set_variables

BLOCK_BYTES = 16 << 20
_WORTH_A_TASK = 64 << 20
_MOST_BLOCKS_HELD = 32

Block = Callable[[Batch], None]
"""Stages a stretch of a native table. It must pickle."""


def workers_for(unread_bytes: int, workers: Workers) -> Workers:
    return workers if workers.remote and unread_bytes >= _WORTH_A_TASK else IN_PROCESS


def stage_blocks(batch: Batch, blocks: Iterator[Block], workers: Workers, *, among_lines: bool = False) -> None:
    """Blocks go out in rounds, so that results do not pile up behind a slow one. `among_lines`: of the fast path."""
    if not workers.remote:
        for block in blocks:
            block(batch)
        return
    waiting: dict[int, Block] = {}
    ended: dict[int, Staged | None] = {}

    def take(result: tuple[int, Staged | None]) -> None:
        ended.update([result])
        while (first := next(iter(waiting), None)) in ended:
            block = waiting.pop(first)
            if staged := ended.pop(first):
                batch.include(staged, among_lines=among_lines)
            else:
                block(batch)

    width = min(2 * workers.slots(), _MOST_BLOCKS_HELD)
    while waiting := dict(enumerate(islice(blocks, width))):
        job = partial(_stage_apart, batch.options, batch.normaliser.values.apart())
        workers.map("read rows", (partial(job, at, waiting[at]) for at in list(waiting)), take)


def stage_records(batch: Batch, records: Iterable[Record | Reject], plan: TablePlan, workers: Workers) -> None:
    """For a table that only this process can split into records, such as a CSV file, whose cells may span lines."""
    unreadable: list[Reject] = []

    def blocks() -> Iterator[Block]:
        held: list[Record] = []
        size = 0
        for record in records:
            if isinstance(record, Reject):
                unreadable.append(record)
                continue
            held.append(record)
            if (size := size + 2 * len(record.raw)) >= BLOCK_BYTES:  # A record holds both its text and its cells.
                yield partial(_stage_pickled, pickle.dumps(held), plan)  # As objects they take far more memory.
                held, size = [], 0
        if held:
            yield partial(_stage_pickled, pickle.dumps(held), plan)

    stage_blocks(batch, blocks(), workers)
    batch.add(unreadable)


def _stage_pickled(records: bytes, plan: TablePlan, batch: Batch) -> None:
    batch.add(each(plan.rows)(pickle.loads(records)))


def _stage_apart(
    options: ReadOptions, values: Callable[..., Values], number: int, block: Block
) -> Iterator[tuple[int, Staged | None]]:
    report = FileReport("")
    normaliser = _LoneNormaliser(options, values(report.note, _hand_back), {}, report.note)
    with TemporaryDirectory(prefix="afterword-") as scratch, empty_warehouse(Path(scratch)) as db:
        db.execute("set threads = 1")
        set_variables(db, public=options.public)
        try:
            block(batch := Batch(db, report, options, normaliser))
            staged = batch.staged()
        except InputError:
            staged = None
    yield number, staged


class _LoneNormaliser(Normaliser):
    """Refuses the turns of conversations and episodes, whose ids depend on earlier records."""

    def rows(self, row: Row) -> Iterator[Row | Reject]:
        return super().rows(row) if row.kind in FIELDS and "episode" not in row.fields else _hand_back()


def _hand_back() -> NoReturn:
    raise InputError("The block cannot be read without the rest of its file.")
