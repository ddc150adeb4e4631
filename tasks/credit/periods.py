"""Follow a system-wide KPI. Its regression needs only each cell's count and sums, to which a run adds its new rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import timedelta

import numpy as np
import polars as pl

from afterword.sql import sql_step
from afterword.tasks.credit.backlog import Backlog, Source
from afterword.tasks.credit.kpi.attribution import KpiCredit, Rule, Scoring, choose_method, scale_for, tested
from afterword.tasks.credit.kpi.cohorts import CohortDecomposition, CohortFeatures, CohortModel
from afterword.tasks.credit.kpi.linking import CELL, Kpi, cells_of_turns, link_periods, link_slice
from afterword.tasks.credit.kpi.panel import Attribution, Floats, Panel
from afterword.tasks.credit.kpi.turns import Turns
from afterword.tasks.credit.rewards import store_kpi_rows
from afterword.tasks.credit.scratch import ScratchTable
from afterword.tasks.credit.summary import Tally
from afterword.tasks.credit.tracking import GROWTH, Stretch, Tracker, model_basis
from afterword.tasks.warehouse.partitions.keys import Reach, hashed
from afterword.tasks.warehouse.partitions.slices import take_slice
from afterword.tasks.warehouse.partitions.tables import LOGGED
from afterword.tasks.warehouse.progress import START
from afterword.tasks.warehouse.statements import Connection, literal

Cell = tuple[str, str | None, int]

_SAMPLE = """
    select tenant, id from store.interactions
    where not expired and epoch(timestamp) between {start} and {end}
    order by store.key_of(tenant, id) limit 4096
"""
_NEW_TURNS = """
    select t.turn from turns as t join slice_interactions as i using (tenant, id) where i.rowid > ? and i.rowid <= ?
"""
# A cell is credited again once its weight in the rows has changed by this share.
_CHANGE = 0.02
# A session counts on the day that it ends, and `traffic` knows times to a quarter of an hour.
_BEFORE, _AFTER = timedelta(hours=6), timedelta(minutes=15)


@dataclass(frozen=True)
class PeriodModel:
    basis: str
    scoring: Scoring | None = None
    periods: int = 0
    """How many it was tested and calibrated on."""
    features: CohortFeatures | None = None
    sums: dict[Cell, Floats] = field(default_factory=dict)
    """An interaction stays in them as it was first credited, so they give a cell's mean, and `traffic` its size."""
    credited: dict[Cell, Floats] = field(default_factory=dict)
    """Each cell's weight, whether a row covered it and its effect under a rule, when it was last credited."""


class PeriodTracker(Tracker):
    def __init__(self, stretch: Stretch, kpi: Kpi, stored: object) -> None:
        with stretch.run.warehouse() as db:
            self.kpi = link_periods(db, kpi)
        basis = model_basis(self.kpi, stretch)
        self._stretch = stretch
        self._fit: Rule | CohortModel | None = None
        self._model = stored if isinstance(stored, PeriodModel) and stored.basis == basis else PeriodModel(basis)
        self.verdict = choose_method(self.kpi)
        if self.verdict.method and self.kpi.panel and self.kpi.cells is not None:
            self._refit(self.verdict.method, self.kpi.panel, self.kpi.cells)
        else:
            self._model = PeriodModel(basis)

    def credit(self, linked: Kpi, turns: Turns) -> KpiCredit:
        if not (self._fit and linked.panel and self._model.scoring):
            return KpiCredit(self.verdict)
        return self._model.scoring.credit(self._attribute(linked.panel, turns))

    def finish(self, db: Connection) -> Tally:
        no_turns = Turns(self._stretch.run, ScratchTable(self._stretch.folder, 0))
        store_kpi_rows(db, self.kpi, self.credit(self.kpi, no_turns).attribution)
        return Tally.of(self.kpi)

    def model(self) -> tuple[PeriodModel, Sequence[int]]:
        return self._model, self._model.features.references.tolist() if self._model.features else []

    def _attribute(self, panel: Panel, turns: Turns) -> Attribution:
        assert self._fit
        if isinstance(self._fit, Rule):
            return self._fit.attribute(panel, self._scale(panel.values))
        return self._fit.attribute(panel, turns)

    def _refit(self, method: str, panel: Panel, cells: pl.DataFrame) -> None:
        """Between tests, the units, the timing and the calibration stay as they were."""
        scale, before = scale_for(self.verdict, panel), self._model.scoring
        is_due = not before or abs(panel.observations - self._model.periods) >= GROWTH * self._model.periods
        if before and not is_due:
            is_due = not math.isclose(scale.unit, before.scale.unit, rel_tol=GROWTH)
        self._scale = before.scale if before and not is_due else scale
        values, names = self._scale(panel.values), list(cells.select(CELL).iter_rows())
        if method == "decomposition":
            features = self._add_new_rows(cells)
            empty = np.zeros_like(next(iter(self._model.sums.values())))
            decomposition = CohortDecomposition(
                panel, features, np.array([self._model.sums.get(n, empty) for n in names])
            )
            self.verdict = before.verdict if before and not is_due else tested(decomposition.test(values))
            # The timing of an unexplained KPI is chance, and a new one would have every interaction credited again.
            kept = before and (not is_due or before.verdict.status == self.verdict.status == "unexplained")
            self._fit = decomposition.fit(values, before.verdict.profile if before and kept else None)
        else:
            self._fit = Rule.fit(method, panel, values)
        if is_due:
            scoring = Scoring.fit(self.kpi, self.verdict, scale, self._attribute(*self._sample(cells)))
            self._model = replace(self._model, scoring=scoring, periods=panel.observations)
        assert self._model.scoring
        self.verdict = self._model.scoring.verdict
        self._note_touched(panel, cells, names)

    def _sample(self, cells: pl.DataFrame) -> tuple[Panel, Turns]:
        """Of the stretch of time that the rows cover."""
        assert self.kpi.panel
        covered = cells.filter(self.kpi.panel.counts > 0)
        start, end = covered.select(pl.col("start").min(), pl.col("end").max() + _AFTER).row(0)
        with self._stretch.run.warehouse() as db:
            take_slice(db, LOGGED, hashed(_SAMPLE.format(start=start.timestamp(), end=end.timestamp())))
            db.execute(sql_step("credit_number_turns"))
            panel = link_slice(db, self.kpi).panel
            assert panel
            return panel, Turns.copy(self._stretch.run, db, self._stretch.folder)

    def _add_new_rows(self, cells: pl.DataFrame) -> CohortFeatures:
        """New features, after a change of settings or the erasure of one of their references, need every row."""
        stretch, features, sums = self._stretch, self._model.features, dict(self._model.sums)
        since = stretch.since if features else START
        if not features:
            sampled, turns = self._sample(cells)
            features = CohortFeatures(turns, sampled.cells >= 0)
        backlog = Backlog([Source("interactions", since)], stretch.until, Reach.SESSION)
        while True:
            with stretch.run.warehouse() as db:
                if backlog.next_slice(db) is None:
                    break
                db.execute(sql_step("credit_number_turns"))
                new = db.execute(_NEW_TURNS, [since, stretch.until]).fetchnumpy()["turn"]
                members = cells_of_turns(db, self.kpi).filter(pl.col("turn").is_in(new))
                turns = Turns.copy(stretch.run, db, stretch.folder)
            own = members.select(CELL).unique().sort(CELL).with_row_index("cell")
            placed, numbers = members.join(own, on=CELL, nulls_equal=True), np.full(turns.table.rows, -1)
            numbers[placed["turn"].to_numpy()] = placed["cell"].to_numpy()
            for name, added in zip(
                own.select(CELL).iter_rows(), features.sums(turns, numbers, own.height), strict=True
            ):
                sums[name] = sums.get(name, 0) + added
        self._model = replace(self._model, features=features, sums=sums)
        return features

    def _note_touched(self, panel: Panel, cells: pl.DataFrame, names: Sequence[Cell]) -> None:
        """A late row touches the cells in its window. Under a rule, so does a restated one, or a new average."""
        pull: Floats = np.zeros(len(names))
        leeway = 0.0
        if isinstance(self._fit, Rule):
            pull = self._fit.effects(panel, self._scale(panel.values)) * self._scale.unit
            leeway = GROWTH * self._fit.error * self._scale.unit
        now = np.column_stack([panel.reach(str(self.verdict.profile)), panel.counts > 0, pull])
        before = np.array([self._model.credited.get(name, np.zeros(3)) for name in names])
        changed = np.asarray(~np.isclose(now, before, rtol=_CHANGE, atol=np.array([0, 0, leeway])).all(axis=1))
        credited = dict(zip(names, np.where(changed[:, None], now, before), strict=True))
        self._model = replace(self._model, credited=credited)
        spans = cells.filter(changed).group_by("step").agg(pl.col("start").min(), pl.col("end").max()).sort("step")
        runs = spans.group_by((pl.col("step").diff() > 1).fill_null(False).cum_sum(), maintain_order=True)
        self.touched = [
            Source("interactions", START, f"timestamp between {literal(start - _BEFORE)} and {literal(end + _AFTER)}")
            for _, start, end in runs.agg(pl.col("start").min(), pl.col("end").max()).iter_rows()
        ]
