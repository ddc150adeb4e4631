"""Credit one slice of the warehouse. It is locked while the slice is read and written, not while models run."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import polars as pl

from afterword.checks.user_code import load_function
from afterword.core.summary import plural
from afterword.sql import sql_step
from afterword.tasks.credit.episodes import EpisodeStep, credit_steps, read_episodes
from afterword.tasks.credit.follow_ups import FollowUpGrader
from afterword.tasks.credit.kpi.linking import Kpi
from afterword.tasks.credit.kpi.turns import Turns
from afterword.tasks.credit.rewards import grade_outcomes
from afterword.tasks.credit.scratch import ScratchTable
from afterword.tasks.credit.tool_results import ToolFunction
from afterword.tasks.models.client import Llm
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


@dataclass(frozen=True)
class Graders:
    """What reads the feedback of every part."""

    run: Run
    tool_function: ToolFunction | None
    follow_ups: FollowUpGrader
    failures: list[str] = field(default_factory=list)

    @classmethod
    def open(cls, run: Run, judge: Llm | None) -> Self:
        """The judge is used only if the settings ask."""
        named, judge = run.settings.rewards.tool_function, judge if run.settings.rewards.judge else None
        function = load_function(named, run.workspace, setting="rewards.tool_function") if named else None
        return cls(run, function, FollowUpGrader(run.embedder, judge))

    def grade(self, part: Part) -> tuple[pl.DataFrame, pl.DataFrame]:
        """Its outcomes, and the steps of its episodes."""
        graded, failures = grade_outcomes(part.texts, self.tool_function, self.follow_ups)
        self.failures.extend(failures)
        failed_calls = set(graded.filter(source="tool", reward=0).select("tenant", "interaction_id").iter_rows())
        return graded, credit_steps(part.episodes, failed_calls, self.run.embedder)

    def warnings(self) -> list[str]:
        return [
            f"`rewards.tool_function` failed on {plural(len(self.failures), 'tool result')}, first {first}. "
            "They give no reward until the function is fixed."
            for first in self.failures[:1]
        ]
