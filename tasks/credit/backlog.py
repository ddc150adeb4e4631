"""Cut the rows that need credit into parts of whole sessions, or of whole users, that fit in memory."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from afterword.retrieval.arrays import Mask, Rows
from afterword.tasks.warehouse.partitions.keys import Reach, keys_of
from afterword.tasks.warehouse.partitions.slices import take_slice
from afterword.tasks.warehouse.partitions.tables import LOGGED
from afterword.tasks.warehouse.statements import Connection, count

PART_ROWS = 50_000

_BLOCK = 1 << 16
_FEWEST_SEEDS = 100


@dataclass(frozen=True)
class Source:
    """The rows of `store.<kind>` after a `rowid` that meet a condition."""

    kind: str
    after: int
    condition: str = "true"


class Backlog:
    """Takes rows up to the rowid `until`, and passes over those that an earlier part has brought along."""

    def __init__(self, sources: Sequence[Source], until: int, reach: Reach) -> None:
        self.reach = reach
        self._sources, self._until = list(sources), until
        # A user may bring a long history.
        self._seeds = PART_ROWS if reach < Reach.USER else PART_ROWS // 20
        self._done: defaultdict[tuple[str, int], Mask] = defaultdict(lambda: np.zeros(_BLOCK, bool))

    def next_slice(self, db: Connection) -> pl.DataFrame | None:
        """Make the next part the slice, and return the keys that lead to it; None once there is no more."""
        if not (frames := list(self._next_keys(db))):
            return None
        keys = pl.concat(frames).unique()
        take_part(db, keys, self.reach)
        for kind, rows in db.execute("select kind, list(rowid) from found group by kind").fetchall():
            for marks, _, places in self._blocks(kind, np.array(rows)):
                marks[places] = True
        found = count(db, "select count(*) from slice_interactions")
        self._seeds = int(np.clip(self._seeds * min(PART_ROWS / max(found, 1), 4), _FEWEST_SEEDS, PART_ROWS))
        return keys

    def _next_keys(self, db: Connection) -> Iterator[pl.DataFrame]:
        room = self._seeds
        while self._sources and room > 0:
            source = self._sources.pop(0)
            rows = f"from store.{source.kind} where rowid > {source.after} and ({source.condition})"
            page = f"select rowid {rows} and rowid <= {self._until} order by rowid limit {PART_ROWS}"
            numbers = np.asarray(db.execute(page).fetchnumpy()["rowid"])
            waiting = np.ones(len(numbers), bool)
            for marks, among, places in self._blocks(source.kind, numbers):
                waiting[among] = ~marks[places]
            taken = numbers[waiting][:room]
            if (left_over := waiting.sum() > room) or len(numbers) == PART_ROWS:
                last = int(taken[-1] if left_over else numbers[-1])
                self._sources.insert(0, Source(source.kind, last, source.condition))
            if len(taken):
                room -= len(taken)
                yield self._keys(db, source.kind, taken)

    def _keys(self, db: Connection, kind: str, numbers: Rows) -> pl.DataFrame:
        db.register("seeds", pl.DataFrame({"number": numbers}))
        rows = f"(from store.{kind} where rowid between {numbers[0]} and {numbers[-1]} and rowid in (from seeds))"
        keys = rows if kind == "changes" else f"({keys_of(kind, rows)})"
        links = f"reach between {int(kind in LOGGED)} and {int(self.reach)}"
        return pl.DataFrame(db.sql(f"select tenant, key from {keys} where {links}").to_arrow_table())

    def _blocks(self, kind: str, numbers: Rows) -> Iterator[tuple[Mask, Mask, Rows]]:
        for block in np.unique(numbers // _BLOCK).tolist():
            among = numbers // _BLOCK == block
            yield self._done[kind, block], among, numbers[among] % _BLOCK


def take_part(db: Connection, keys: pl.DataFrame, reach: Reach) -> None:
    db.register("part_keys", keys)
    take_slice(db, LOGGED, "from part_keys", reach)
