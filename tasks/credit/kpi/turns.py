"""The texts of a slice's turns, embedded a block at a time, for arithmetic that may run on other machines."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Self

import numpy as np
import polars as pl

from afterword.retrieval.arrays import Mask
from afterword.retrieval.encoder import Vectors
from afterword.sql import sql_step
from afterword.tasks.credit.follow_ups import FollowUpGrader, Tones
from afterword.tasks.credit.kpi.panel import Floats, Ints
from afterword.tasks.credit.scratch import ScratchTable
from afterword.tasks.models.embedder import Embedder
from afterword.tasks.run import Run
from afterword.tasks.warehouse.statements import Connection

_SAMPLE = 4096
_TOOL_CHARACTERS = 160
_WORTH_A_TASK = 10_000


@dataclass(frozen=True)
class Embeddings:
    """A block's. A text that is absent is all zeros."""

    query: Vectors
    response: Vectors
    follow_up: Vectors
    tool_output: Vectors


Work = Callable[[pl.DataFrame, Embeddings], Floats]


@dataclass(frozen=True)
class Turns:
    run: Run
    table: ScratchTable

    @classmethod
    def copy(cls, run: Run, db: Connection, folder: Path) -> Self:
        """Of the numbered `turns`."""
        return cls(run, ScratchTable.write(db, sql_step("credit_turn_texts"), folder / "turns.parquet"))

    @property
    def embedder(self) -> Embedder:
        return self.run.embedder

    @cached_property
    def tones(self) -> Tones:
        return FollowUpGrader(self.embedder).tones

    def sample(self, wanted: Mask) -> tuple[pl.DataFrame, Embeddings]:
        """Some of the wanted turns, drawn in runs so that most keep their neighbours in the session."""
        runs = pl.read_parquet(self.table.path, columns=["run"], glob=False)["run"].to_numpy()
        chosen = wanted & (runs <= np.sort(runs[wanted])[:_SAMPLE][-1])
        block = pl.concat(self.table.blocks("sampling interactions", chosen))
        return block, self._embed(block)

    def blocks(self, label: str, wanted: Mask) -> Iterator[tuple[pl.DataFrame, Embeddings]]:
        return ((block, self._embed(block)) for block in self.table.blocks(label, wanted))

    def map(self, label: str, wanted: Mask, work: Work) -> Iterator[tuple[Ints, Floats]]:
        """Yield each block's turns, in order, with what `work` makes of them."""
        if not wanted.any():
            return
        jobs = (partial(_perform, work, *block) for block in self.blocks(label, wanted))
        if self.run.workers.remote and wanted.sum() >= _WORTH_A_TASK:
            results: list[tuple[Ints, Floats]] = []
            self.run.workers.map(label, jobs, results.append)
            yield from sorted(results, key=lambda result: result[0][0])
        else:
            yield from (result for job in jobs for result in job())

    def _embed(self, block: pl.DataFrame) -> Embeddings:
        query = self.embedder.queries(block["query"].to_list())

        def optional(texts: pl.Series) -> Vectors:
            vectors = np.zeros(query.shape, query.dtype)
            if present := texts.drop_nulls().to_list():
                vectors[texts.is_not_null().to_numpy()] = self.embedder.queries(present)
            return vectors

        tool_output = block["tool_output"].str.head(_TOOL_CHARACTERS)
        return Embeddings(query, *map(optional, (block["response"], block["follow_up"], tool_output)))


def _perform(work: Work, block: pl.DataFrame, texts: Embeddings) -> Iterator[tuple[Ints, Floats]]:
    yield block["turn"].to_numpy(), work(block, texts)
