"""Store credits, and each interaction's best signal as its reward."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from afterword.sql import sql_step
from afterword.tasks.credit.kpi.attribution import KpiCredit
from afterword.tasks.credit.kpi.linking import Kpi
from afterword.tasks.credit.kpi.panel import DRIVERS, Attribution, Panel
from afterword.tasks.credit.summary import RULES
from afterword.tasks.warehouse.statements import Connection

_LIVE = "(tenant, interaction_id) in (select (tenant, interaction_id) from live_interactions)"
_KNOWN_USER = "user_id is null or user_id in (from known_users)"


def store_rewards(
    db: Connection, keys: pl.DataFrame, graded: pl.DataFrame, steps: pl.DataFrame, kpis: Sequence[tuple[Kpi, KpiCredit]]
) -> None:
    """Add those of the slice, whose earlier ones are deleted. `keys` has each turn's tenant and interaction_id."""
    _insert(db, "store.hot_step_credits", steps, _LIVE)
    for kpi, result in kpis:
        if kpi.grain != "system":
            store_kpi_rows(db, kpi, result.attribution, _KNOWN_USER)
        if kpi.panel and result.attribution:
            _insert(db, "store.hot_credits", _credits(kpi.name, keys, kpi.panel, result.attribution), _LIVE)
        if kpi.settings and result.rewards is not None:
            _insert(db, "kpi_rewards", _rewards(kpi.name, keys, result, kpi.settings.weight))
    db.register("graded_outcomes", graded)
    db.register("credited_steps", steps)
    db.execute(sql_step("credit_rewards"))


def store_kpi_rows(db: Connection, kpi: Kpi, attribution: Attribution | None, condition: str = "true") -> None:
    if kpi.rows is not None:
        _insert(db, "store.hot_kpi_rows", _rows(kpi.name, kpi.rows, kpi.panel, attribution), condition)


def _insert(db: Connection, table: str, frame: pl.DataFrame, condition: str = "true") -> None:
    db.register("fresh_rows", frame)
    db.execute(f"insert into {table} by name from fresh_rows where {condition}")
    db.unregister("fresh_rows")


def _rows(name: str, rows: pl.DataFrame, panel: Panel | None, attribution: Attribution | None) -> pl.DataFrame:
    kept = ("tenant", "kpi_row", "timestamp", "session_id", "user_id", "part", "status", "^closes_at$")
    rows = rows.select(*kept, kpi=pl.lit(name), interactions="size", observed="value")
    if panel is None or attribution is None:
        return rows
    parts = panel.rows.select("kpi_row").with_columns(baseline=attribution.baseline, credited=attribution.credited)
    return rows.join(parts, on="kpi_row", how="left", maintain_order="left")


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


def _rewards(name: str, keys: pl.DataFrame, result: KpiCredit, weight: float) -> pl.DataFrame:
    how = f" (by {RULES[result.verdict.method]})" if result.verdict.method in RULES else ""
    better, worse = (pl.lit(f"goes with a {word} {name}{how}") for word in ("better", "worse"))
    rewards = keys.with_columns(reward=result.rewards, confidence=result.confidences, weight=pl.lit(weight))
    reason = pl.when(pl.col("reward") > 0.5).then(better).otherwise(worse)
    return rewards.filter(pl.col("confidence") > 0).with_columns(reason=reason)
