"""Follow a KPI with a row per session or user: fit it on a sample, and credit each part with that model.

The sample is the sessions or users with the lowest hashes, so it barely changes as the log grows.
"""

from collections import Counter
from dataclasses import dataclass, field, replace

import polars as pl

from afterword.core.progress import log
from afterword.sql import sql_step
from afterword.tasks.credit.backlog import Source
from afterword.tasks.credit.kpi import sessions
from afterword.tasks.credit.kpi.attribution import KpiCredit, Rule, Scoring, choose_method, scale_for, tested
from afterword.tasks.credit.kpi.linking import Kpi, link_slice
from afterword.tasks.credit.kpi.session_model import SessionModel
from afterword.tasks.credit.kpi.turns import Turns
from afterword.tasks.credit.summary import SHOWN, Tally
from afterword.tasks.credit.tracking import GROWTH, Stretch, Tracker, model_basis
from afterword.tasks.warehouse.partitions.keys import Reach, hashed
from afterword.tasks.warehouse.partitions.slices import take_slice
from afterword.tasks.warehouse.partitions.summaries import by_file
from afterword.tasks.warehouse.partitions.tables import LOGGED, count_rows
from afterword.tasks.warehouse.progress import START
from afterword.tasks.warehouse.statements import Connection, count, literal

_STATUSES = "select kpi, status, count(*) as rows from {rows} group by kpi, status"
_UNMATCHED = f"""
    select session_id, user_id, part, null::timestamp as local_time from store.kpi_rows
    where kpi = ? and status = 'unmatched' order by rowid limit {SHOWN}
"""


@dataclass(frozen=True)
class SubjectModel:
    basis: str
    scoring: Scoring
    fit: Rule | SessionModel | None = None
    means: dict[str, float] = field(default_factory=dict)
    rows: int | None = None
    """How many of the KPI's rows were used in the run that fitted it."""


class SubjectTracker(Tracker):
    def __init__(self, stretch: Stretch, kpi: Kpi, stored: object) -> None:
        self.kpi, self._basis = kpi, model_basis(kpi, stretch)
        self._own = f"name = {literal(kpi.name)}"
        export_end = f"{literal(kpi.parameters['export_end'])}::timestamptz"
        closed = (
            f"closes_at <= if(observed is null and {kpi.parameters['when_absent'] is not None}, {export_end}, now())"
        )
        self._closed = Source("kpi_rows", START, f"kpi = {literal(kpi.name)} and status = 'pending' and {closed}")
        self.touched = [self._closed]
        if isinstance(stored, SubjectModel) and stored.basis == self._basis and not self._is_due(stretch, stored):
            self._model = stored
        else:
            self._model = self._fit(stretch)
        self.kpi, self.verdict = replace(kpi, means=self._model.means), self._model.scoring.verdict

    def credit(self, linked: Kpi, turns: Turns) -> KpiCredit:
        self.kpi = replace(self.kpi, restated=self.kpi.restated + linked.restated)
        scoring, fit, panel = self._model.scoring, self._model.fit, linked.panel
        if not (fit and panel):
            return KpiCredit(self.verdict)
        values = scoring.scale(panel.values)
        return scoring.credit(
            fit.attribute(panel, values) if isinstance(fit, Rule) else fit.attribute(panel, values, turns)[1]
        )

    def finish(self, db: Connection) -> Tally:
        counts = self._counts(db)
        if self._model.rows is None:
            self._model = replace(self._model, rows=counts["used"])
        unmatched = db.sql(_UNMATCHED, params=[self.kpi.name]).to_arrow_table() if counts["unmatched"] else None
        return Tally(counts, None if unmatched is None else pl.DataFrame(unmatched), counts["used"])

    def model(self) -> tuple[SubjectModel, None]:
        return self._model, None

    def _counts(self, db: Connection) -> Counter[str]:
        query = f"select status, sum(rows) from ({by_file(db, 'kpi_rows', _STATUSES)}) where kpi = ? group by status"
        return Counter(dict(db.execute(query, [self.kpi.name]).fetchall()))

    def _is_due(self, stretch: Stretch, model: SubjectModel) -> bool:
        """By the rows that are used, and those that this run may add."""
        with stretch.run.warehouse() as db:
            used = self._counts(db)["used"]
            added = count(db, f"select count(*) from store.kpis where rowid > {stretch.since} and {self._own}")
            closed = count(db, f"select count(*) from store.kpi_rows where {self._closed.condition}")
            new = count(db, f"select count(*) from store.interactions where rowid > {stretch.since}")
            earlier = count_rows(db, "interactions") - new
        coming = max(added, closed, used * new / max(earlier, 1))
        changed = abs(used + coming - (model.rows or 0))
        return changed >= GROWTH * (model.rows or 0) and bool(changed or new)

    def _fit(self, stretch: Stretch) -> SubjectModel:
        log.info("Fitting %r to a sample of its rows", self.kpi.name)
        everyone, grain = self.kpi.parameters["when_absent"] is not None, str(self.kpi.grain)
        drawn = {"name": self.kpi.name, "everyone": everyone, "limit": sessions.MOST_ROWS}
        with stretch.run.warehouse() as db:
            sample = sql_step("credit_sample").replace("{grain}", grain)
            db.execute(f"create or replace temp table sampled as {sample}", drawn)
            # A KPI that fits in the sample is cheap to credit again as a whole.
            if count(db, "select count(*) from sampled") < sessions.MOST_ROWS:
                whole = Source("interactions", START, f"{grain}_id is not null")
                self.touched = [self._closed, whole if everyone else Source("kpis", START, self._own)]
            take_slice(db, LOGGED, hashed("from sampled"), Reach.USER if grain == "user" else Reach.SESSION)
            db.execute(sql_step("credit_number_turns"))
            kpi, turns = link_slice(db, self.kpi), Turns.copy(stretch.run, db, stretch.folder)
        verdict, panel = choose_method(kpi), kpi.panel
        means = dict(panel.rows.group_by("tenant").agg(pl.col("value").mean()).iter_rows()) if panel else {}
        if not (verdict.method and panel):
            return SubjectModel(self._basis, Scoring(verdict), None, means)
        scale = scale_for(verdict, panel)
        values = scale(panel.values)
        fit: Rule | SessionModel
        if verdict.method == "decomposition":
            decomposition = sessions.SessionDecomposition(panel, turns)
            verdict, (fit, attribution) = tested(decomposition.test(values)), decomposition.fit(values)
        else:
            fit = Rule.fit(str(verdict.method), panel, values)
            attribution = fit.attribute(panel, values)
        return SubjectModel(self._basis, Scoring.fit(kpi, verdict, scale, attribution), fit, means)
