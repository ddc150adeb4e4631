"""The credit stage: turn outcomes and KPIs into one reward per interaction."""

from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

import polars as pl

from afterword.checks.user_code import load_function
from afterword.sql import sql_step
from afterword.tasks.credit.episodes import credit_steps, read_episodes
from afterword.tasks.credit.follow_ups import FollowUpGrader
from afterword.tasks.credit.kpi.attribution import credit_kpi
from afterword.tasks.credit.kpi.fits import FitCache
from afterword.tasks.credit.kpi.linking import Kpi, link_kpis
from afterword.tasks.credit.rewards import grade_outcomes, store_rewards
from afterword.tasks.credit.scratch import ScratchTable, scratch_folder
from afterword.tasks.credit.summary import CreditSummary, summarise
from afterword.tasks.models.client import Llm
from afterword.tasks.run import Run
from afterword.tasks.warehouse.connection import Connection, transaction

_REWARDS_BY_SOURCE = "select source, count(*) from store.rewards group by all order by all"


def assign_credit(run: Run, judge: Llm | None = None) -> CreditSummary:
    """Rebuild every credit and reward from what the warehouse holds now. The judge is used only if the settings ask.

    The warehouse is locked while it is read and written, not while models run.
    """
    settings = run.settings.rewards
    named = settings.tool_function
    tool_function = load_function(named, run.workspace, setting="rewards.tool_function") if named else None
    follow_ups = FollowUpGrader(run.embedder, judge if settings.judge else None)
    with scratch_folder(run) as folder:
        with run.warehouse() as db:
            started_at = datetime.now(UTC)
            options = {"next_query": settings.next_query_is_follow_up}
            texts = ScratchTable.write(db, sql_step("credit_outcome_texts"), folder / "outcomes.parquet", options)
            kpis = link_kpis(db, run.settings.kpis)
            keys, turns = _copy_turns(db, kpis, folder / "turns.parquet")
            episodes = read_episodes(db, kpis, run.settings.optimize.max_interactions)
        graded, warnings = grade_outcomes(texts, tool_function, follow_ups)
        failed_calls = set(graded.filter(source="tool", reward=0).select("tenant", "interaction_id").iter_rows())
        steps = credit_steps(episodes, failed_calls, run.embedder)
        fits = FitCache(run.workspace.cache / "fits", run.embedder, turns)
        fits.keep_only(run.settings.kpis)
        credits = [credit_kpi(kpi, fits) for kpi in kpis]
        summaries = list(map(summarise, kpis, credits))
        with run.warehouse() as db, transaction(db):
            store_rewards(db, keys, graded, steps, list(zip(kpis, credits, summaries, strict=True)))
            db.execute("delete from store.credit_runs")
            db.execute("insert into store.credit_runs values (?, ?)", [run.id, started_at])
            by_source = dict(db.execute(_REWARDS_BY_SOURCE).fetchall())
            [(interactions,)] = db.execute("select count(*) from store.interactions").fetchall()
    return CreditSummary(interactions, sum(by_source.values()), by_source, summaries, warnings)


def _copy_turns(db: Connection, kpis: Sequence[Kpi], path: Path) -> tuple[pl.DataFrame, ScratchTable]:
    """Each turn's key, and its texts. Both are empty unless a KPI has rows to share out."""
    if not any(kpi.panel for kpi in kpis):
        return pl.DataFrame(), ScratchTable(path, 0)
    keys = pl.DataFrame(db.sql("select tenant, id as interaction_id from turns order by turn").to_arrow_table())
    return keys, ScratchTable.write(db, sql_step("credit_turn_texts"), path)
