"""What is read of one slice of the warehouse, so that it need not be locked while models run."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import polars as pl

from afterword.sql import sql_step
from afterword.tasks.credit.episodes import EpisodeStep, read_episodes
from afterword.tasks.credit.kpi.linking import Kpi
from afterword.tasks.credit.kpi.turns import Turns
from afterword.tasks.credit.scratch import ScratchTable
from afterword.tasks.run import Run
from afterword.tasks.warehouse.statements import Connection


@dataclass(frozen=True)
class Part:
    """`keys` has each turn's tenant and interaction_id. It and `turns` are empty unless a KPI has rows to share out."""

    kpis: Sequence[Kpi]
    keys: pl.DataFrame
    turns: Turns
    texts: ScratchTable
    episodes: Sequence[EpisodeStep]

    @classmethod
    def read(cls, run: Run, db: Connection, folder: Path, kpis: Sequence[Kpi]) -> Self:
        """`kpis` are linked to the slice."""
        options = {"next_query": run.settings.rewards.next_query_is_follow_up}
        texts = ScratchTable.write(db, sql_step("credit_outcome_texts"), folder / "outcomes.parquet", options)
        keys, turns = pl.DataFrame(), Turns(run, ScratchTable(folder, 0))
        if any(kpi.panel for kpi in kpis):
            keys = pl.DataFrame(db.sql("select tenant, id as interaction_id from turns order by turn").to_arrow_table())
            turns = Turns.copy(run, db, folder)
        return cls(kpis, keys, turns, texts, read_episodes(db, kpis))
