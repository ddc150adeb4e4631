"""Text copied out of the warehouse, so that models can read it in blocks without holding the lock."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import pyarrow.parquet as pq
from numpy.typing import NDArray

from afterword.core.progress import counting
from afterword.tasks.run import Run
from afterword.tasks.warehouse.locks import locked
from afterword.tasks.warehouse.statements import Connection

_BLOCK = 8192


@contextmanager
def scratch_folder(run: Run) -> Iterator[Path]:
    """One run at a time has the folder, so it can clear away the text that a killed one left."""
    folder = run.workspace.cache / "credit"
    with locked(run.workspace, "credit", holder=run.holder):
        folder.mkdir(parents=True, exist_ok=True)
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)


@dataclass(frozen=True)
class ScratchTable:
    """A query's result in a scratch Parquet file."""

    path: Path
    rows: int

    @classmethod
    def write(cls, db: Connection, query: str, path: Path, parameters: dict[str, Any] | None = None) -> "ScratchTable":
        batches = db.sql(query, params=parameters).to_arrow_reader(_BLOCK)
        with pq.ParquetWriter(path, batches.schema) as file:
            for batch in batches:
                file.write_batch(batch)
        return cls(path, pq.read_metadata(path).num_rows)

    def empty(self) -> pl.DataFrame:
        return pl.DataFrame(pq.read_schema(self.path).empty_table())

    def blocks(self, label: str, wanted: NDArray[np.bool_] | None = None) -> Iterator[pl.DataFrame]:
        """Yield the rows in order; with `wanted`, those whose `turn` it marks."""
        with pq.ParquetFile(self.path) as file, counting(label, self.rows) as advance:
            for batch in file.iter_batches(_BLOCK):
                block = pl.DataFrame(batch)
                if wanted is not None:
                    block = block.filter(wanted[block["turn"].to_numpy()])
                if block.height:
                    yield block
                advance(batch.num_rows)
