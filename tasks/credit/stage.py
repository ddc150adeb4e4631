"""The credit stage: turn outcomes and KPIs into one reward per interaction."""

from datetime import UTC, datetime
from functools import partial

import polars as pl

from afterword.sql import sql_step
from afterword.tasks.credit.assessment import assess
from afterword.tasks.credit.fits import Fits
from afterword.tasks.credit.follow_ups import FollowUpReader
from afterword.tasks.credit.linking import link_kpis
from afterword.tasks.credit.readings import ToolReader, read_outcomes
from afterword.tasks.credit.results import store_results
from afterword.tasks.credit.spool import Spool, spool_folder
from afterword.tasks.credit.summary import CreditSummary, summarise
from afterword.tasks.grading.user_code import load_function
from afterword.tasks.models.client import Llm
from afterword.tasks.run import Run
from afterword.tasks.warehouse.connection import transaction


def assign_credit(run: Run, judge: Llm | None = None) -> CreditSummary:
    """Rebuild every credit and reward from what the warehouse holds now. The judge is used only if the settings ask.

    The warehouse is locked while it is read and written, not while models run.
    """
    settings = run.settings.rewards
    named = settings.tool_function
    tools = ToolReader(load_function(named, run.workspace, setting="rewards.tool_function") if named else None)
    embedder = run.embedder
    with spool_folder(run) as folder:
        with run.warehouse() as db:
            started_at = datetime.now(UTC)
            options = {"next_query": settings.next_query_is_follow_up}
            texts = Spool.write(db, sql_step("credit_outcome_texts"), folder / "outcomes.parquet", options)
            kpis = link_kpis(db, run.settings.kpis)
            keys, turns = pl.DataFrame(), Spool(folder / "turns.parquet", 0)
            if any(kpi.panel for kpi in kpis):
                keys = pl.DataFrame(
                    db.sql("select tenant, id as interaction_id from turns order by turn").to_arrow_table()
                )
                turns = Spool.write(db, sql_step("credit_turn_texts"), turns.path)
        readings = read_outcomes(texts, tools, FollowUpReader(embedder, judge if settings.judge else None))
        results, fits = [], Fits(run.workspace.cache / "fits", embedder, turns)
        fits.keep_only(run.settings.kpis)
        for kpi in kpis:
            result = assess(kpi, partial(fits.fit, kpi.name))
            results.append((kpi, result, summarise(kpi, result)))
        with run.warehouse() as db, transaction(db):
            store_results(db, keys, readings, results)
            db.execute(
                "delete from store.credit_runs; insert into store.credit_runs values (?, ?)", [run.id, started_at]
            )
            by_source = dict(
                db.execute("select source, count(*) from store.rewards group by all order by all").fetchall()
            )
            [(interactions,)] = db.execute("select count(*) from store.interactions").fetchall()
    summaries = [summary for *_, summary in results]
    return CreditSummary(interactions, sum(by_source.values()), by_source, summaries, list(tools.warnings()))
