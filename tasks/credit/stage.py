"""The credit stage: turn outcomes and KPIs into one reward per interaction."""

from datetime import UTC, datetime

from afterword.sql import sql_step
from afterword.tasks.credit.graders import Graders
from afterword.tasks.credit.incremental import credit_changes
from afterword.tasks.credit.kpi.attribution import credit_kpi
from afterword.tasks.credit.kpi.fits import FitCache
from afterword.tasks.credit.kpi.linking import link_kpis
from afterword.tasks.credit.parts import Part
from afterword.tasks.credit.rewards import store_kpi_rows, store_rewards
from afterword.tasks.credit.scratch import scratch_folder
from afterword.tasks.credit.summary import CreditSummary, KpiSummary, Tally, summarise
from afterword.tasks.models.client import Llm
from afterword.tasks.run import Run
from afterword.tasks.warehouse.kpi_names import fold_kpi_names
from afterword.tasks.warehouse.partitions.flushing import flush
from afterword.tasks.warehouse.partitions.recalling import delete_where
from afterword.tasks.warehouse.partitions.slices import take_slice
from afterword.tasks.warehouse.partitions.summaries import by_file
from afterword.tasks.warehouse.partitions.tables import CREDITED, LOGGED, count_rows, is_partitioned
from afterword.tasks.warehouse.statements import transaction

_SOURCES = "select source, count(*) as rows from {rows} group by source"
_REPLACED = "(tenant, interaction_id) not in (select (tenant, id) from expired_interactions)"


def assign_credit(run: Run, judge: Llm | None = None, *, full: bool = False) -> CreditSummary:
    """Bring credits and rewards up to date: all in a small warehouse or with `full`, else those that changed."""
    graders = Graders(run, judge)
    with scratch_folder(run) as folder:
        with run.warehouse() as db:
            started_at = datetime.now(UTC)
            with transaction(db):
                fold_kpi_names(db, run.settings.kpis)
            flush(db)
            part = None if is_partitioned(db) else Part.read(run, db, folder, link_kpis(db, run.settings.kpis))
        kpis = _credit_whole(run, part, graders) if part else credit_changes(run, folder, graders, full=full)
        with run.warehouse() as db:
            flush(db)
            with transaction(db):
                db.execute("delete from store.kpi_fits; delete from store.credit_runs")
                db.execute("insert into store.credit_runs values (?, ?)", [run.id, started_at])
                for kpi in kpis:
                    fit = [kpi.name, kpi.grain, kpi.status, kpi.method, kpi.timing, kpi.p_value, kpi.message]
                    db.execute("insert into store.kpi_fits values (?, ?, ?, ?, ?, ?, ?)", fit)
            sources = f"select source, sum(rows) from ({by_file(db, 'rewards', _SOURCES)}) group by all order by all"
            by_source, interactions = dict(db.execute(sources).fetchall()), count_rows(db, "interactions")
    return CreditSummary(interactions, sum(by_source.values()), by_source, kpis, graders.warnings())


def _credit_whole(run: Run, part: Part, graders: Graders) -> list[KpiSummary]:
    graded, steps = graders.grade(part)
    fits = FitCache(run.workspace.cache / "fits", part.turns)
    fits.keep_only(run.settings.kpis)
    credits = [(kpi, credit_kpi(kpi, fits)) for kpi in part.kpis]
    with run.warehouse() as db, transaction(db):
        take_slice(db, LOGGED, None)
        db.execute(sql_step("credit_begin_storing"))
        db.execute("delete from store.progress; delete from store.changes")
        for kind in CREDITED:
            delete_where(db, kind, "true" if kind == "kpi_rows" else _REPLACED)
        store_rewards(db, part.keys, graded, steps, credits)
        for kpi, credit in (pair for pair in credits if pair[0].grain == "system"):
            store_kpi_rows(db, kpi, credit.attribution)
    return [summarise(kpi, credit.verdict, Tally.of(kpi)) for kpi, credit in credits]
