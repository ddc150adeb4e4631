"""Credit what has changed in a partitioned warehouse since the last run, a part at a time.

Each part is stored as it ends, and the run's progress only with the last, so a run that is killed is simply done again.
"""

from collections.abc import Sequence
from pathlib import Path

import polars as pl

from afterword.checks.user_code import code_of
from afterword.core.hashing import digest
from afterword.core.progress import log
from afterword.sql import sql_step
from afterword.tasks.credit.backlog import Backlog, Source, take_part
from afterword.tasks.credit.graders import Graders
from afterword.tasks.credit.kpi.attribution import choose_method
from afterword.tasks.credit.kpi.linking import link_slice, survey_kpis
from afterword.tasks.credit.kpi.stored import keep_models, read_models
from afterword.tasks.credit.parts import Part
from afterword.tasks.credit.periods import PeriodTracker
from afterword.tasks.credit.rewards import store_rewards
from afterword.tasks.credit.subjects import SubjectTracker
from afterword.tasks.credit.summary import KpiSummary, Tally, summarise
from afterword.tasks.credit.tracking import Stretch, Tracker
from afterword.tasks.run import Run
from afterword.tasks.warehouse.partitions.flushing import flush, flush_if_due
from afterword.tasks.warehouse.partitions.keys import Reach, hashed
from afterword.tasks.warehouse.partitions.recalling import delete, delete_where
from afterword.tasks.warehouse.partitions.tables import CREDITED
from afterword.tasks.warehouse.progress import START, keep_progress, last_rowid, read_progress
from afterword.tasks.warehouse.statements import Connection, count, transaction

_STAGE = "credit"
_NAMES = {"tenant": pl.String, "id": pl.String}
_ORPHANED = "(tenant, interaction_id) not in (select (tenant, id) from store.interactions)"
# New episodes are contrasted with these too.
_EARLIER_STEPS = (
    "select coalesce(min(rowid) - 1, -1) from (select rowid from store.step_credits order by rowid desc limit 10000)"
)
_REPLACED = f"from wanted except {hashed('from expired_interactions')}"


def credit_changes(run: Run, folder: Path, graders: Graders, *, full: bool) -> list[KpiSummary]:
    """With `full`, every KPI is fitted anew and every interaction credited again."""
    with run.warehouse() as db:
        flush(db)
        stretch = Stretch(run, folder, START if full else read_progress(db, _STAGE), last_rowid(db))
        kpis, stored = survey_kpis(db, run.settings.kpis), {} if stretch.since == START else read_models(db)
    trackers: dict[str, Tracker] = {
        kpi.name: (PeriodTracker if kpi.grain == "system" else SubjectTracker)(stretch, kpi, stored.get(kpi.name))
        for kpi in kpis
        if kpi.is_linkable
    }
    setup = _setup(run, list(trackers.values()))
    with run.warehouse() as db:
        backlog = _backlog(db, START if full else read_progress(db, _STAGE, setup), stretch, list(trackers.values()))
    while _credit_part(stretch, backlog, graders, list(trackers.values())):
        pass
    with run.warehouse() as db:
        flush(db)
        with transaction(db):
            delete_where(db, "kpi_rows", "session_id is null and user_id is null")
            tallies = {name: tracker.finish(db) for name, tracker in trackers.items()}
            keep_models(db, {name: tracker.model() for name, tracker in trackers.items()})
            keep_progress(db, _STAGE, setup, stretch.until)
            db.execute("delete from store.changes where rowid < ?", [stretch.until])
            db.register("unsettled", pl.DataFrame(list(graders.unsettled), _NAMES, orient="row"))
            db.execute(f"insert into store.changes by name select *, 1 as reach from ({hashed('from unsettled')})")
    return [
        summarise(tracker.kpi, tracker.verdict, tallies[kpi.name])
        if (tracker := trackers.get(kpi.name))
        else summarise(kpi, choose_method(kpi), Tally.of(kpi))
        for kpi in kpis
    ]


def _setup(run: Run, trackers: Sequence[Tracker]) -> str:
    """What every reward rests on."""
    rewards = run.settings.rewards
    code = code_of(rewards.tool_function, run.workspace), rewards.judge and run.settings.models.of("judge").identity
    return digest(rewards.model_dump_json(), code, run.settings.encoder.model_dump_json(), [t.setup for t in trackers])


def _backlog(db: Connection, since: int, stretch: Stretch, trackers: Sequence[Tracker]) -> Backlog:
    sources = [*(Source(kind, since) for kind in ("interactions", "outcomes", "kpis")), Source("changes", START)]
    if since == START:
        log.info("Crediting every interaction")
        with transaction(db):
            # So that a killed run does not leave the next to trust a mixture.
            keep_progress(db, _STAGE, "", START)
            # Rows that went before there were partitions have left no mark.
            for kind in CREDITED:
                delete_where(db, kind, "true" if kind == "kpi_rows" else _ORPHANED)
    else:
        sources += [source for tracker in trackers for source in tracker.touched]
        if any(count(db, f"select count(*) from store.{kind} where rowid > {since}") for kind in ("outcomes", "kpis")):
            sources.insert(0, Source("step_credits", count(db, _EARLIER_STEPS)))
    by_user = any(tracker.kpi.grain == "user" for tracker in trackers)
    return Backlog(sources, stretch.until, Reach.USER if by_user else Reach.SESSION)


def _credit_part(stretch: Stretch, backlog: Backlog, graders: Graders, trackers: Sequence[Tracker]) -> bool:
    """Return whether there was one."""
    run = stretch.run
    with run.warehouse() as db:
        if (keys := backlog.next_slice(db)) is None:
            return False
        if trackers:
            db.execute(sql_step("credit_number_turns"))
        part = Part.read(run, db, stretch.folder, [link_slice(db, tracker.kpi) for tracker in trackers])
    graded, steps = graders.grade(part)
    credits = [(kpi, tracker.credit(kpi, part.turns)) for tracker, kpi in zip(trackers, part.kpis, strict=True)]
    with run.warehouse() as db:
        with transaction(db):
            take_part(db, keys, backlog.reach)
            db.execute(sql_step("credit_begin_storing"))
            delete(db, _REPLACED, CREDITED)
            store_rewards(db, part.keys, graded, steps, credits)
        flush_if_due(db)
    return True
