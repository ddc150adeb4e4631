"""Replace the warehouse's credits and rewards with a run's results."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from afterword.sql import sql_step
from afterword.tasks.credit.assessment import Assessment
from afterword.tasks.credit.linking import Kpi
from afterword.tasks.credit.panel import DRIVERS, Attribution, Panel
from afterword.tasks.credit.summary import RULES, KpiSummary
from afterword.tasks.warehouse.connection import Connection

_CLEAR = """
delete from store.credits;
delete from store.kpi_rows;
delete from store.kpi_fits;
create or replace temp table kpi_rewards (
    tenant varchar, interaction_id varchar, reward double, confidence double, weight double, reason varchar
)
"""


def store_results(
    db: Connection, keys: pl.DataFrame, readings: pl.DataFrame, kpis: Sequence[tuple[Kpi, Assessment, KpiSummary]]
) -> None:
    """`keys` has each turn's tenant and interaction_id. The caller holds a transaction."""
    db.execute(_CLEAR)
    for kpi, result, summary in kpis:
        fit = [kpi.name, kpi.grain, summary.status, summary.method, summary.timing, summary.p_value, summary.message]
        db.execute("insert into store.kpi_fits values (?, ?, ?, ?, ?, ?, ?)", fit)
        if kpi.rows is not None:
            _insert(db, "store.kpi_rows", _rows(kpi.name, kpi.rows, kpi.panel, result.attribution))
        if kpi.panel and result.attribution:
            _insert(db, "store.credits", _credits(kpi.name, keys, kpi.panel, result.attribution))
        if kpi.settings and result.rewards is not None:
            _insert(db, "kpi_rewards", _rewards(kpi.name, keys, result, kpi.settings.weight))
    db.execute(sql_step("credit_drop_forgotten"))
    db.register("readings", readings)
    db.execute(sql_step("credit_rewards"))
    db.unregister("readings")


def _insert(db: Connection, table: str, frame: pl.DataFrame) -> None:
    db.register("fresh_rows", frame)
    db.execute(f"insert into {table} by name from fresh_rows")
    db.unregister("fresh_rows")


def _rows(name: str, rows: pl.DataFrame, panel: Panel | None, attribution: Attribution | None) -> pl.DataFrame:
    kept = ("tenant", "kpi_row", "timestamp", "session_id", "user_id", "part", "status")
    rows = rows.select(*kept, kpi=pl.lit(name), interactions="size", observed="value")
    if panel is None or attribution is None:
        return rows
    parts = panel.rows.select("kpi_row").with_columns(baseline=attribution.baseline, credited=attribution.credited)
    return rows.join(parts, on="kpi_row", how="left")


def _credits(name: str, keys: pl.DataFrame, panel: Panel, attribution: Attribution) -> pl.DataFrame:
    main_rows = panel.rows["kpi_row"].to_numpy()[panel.main_rows(attribution.profile)]
    drivers = pl.Series([*DRIVERS.values()], dtype=pl.Categorical)
    return keys.with_columns(
        kpi=pl.lit(name),
        credit=attribution.credit,
        standard_error=attribution.credit_error,
        driver=pl.lit(None, pl.String) if attribution.driver is None else drivers.gather(attribution.driver),
        kpi_row=main_rows[np.maximum(panel.cells, 0)],
    ).filter(panel.cells >= 0)


def _rewards(name: str, keys: pl.DataFrame, result: Assessment, weight: float) -> pl.DataFrame:
    how = f" (by {RULES[result.method]})" if result.method in RULES else ""
    better, worse = (pl.lit(f"goes with a {word} {name}{how}") for word in ("better", "worse"))
    rewards = keys.with_columns(reward=result.rewards, confidence=result.confidences, weight=pl.lit(weight))
    reason = pl.when(pl.col("reward") > 0.5).then(better).otherwise(worse)
    return rewards.filter(pl.col("confidence") > 0).with_columns(reason=reason)
