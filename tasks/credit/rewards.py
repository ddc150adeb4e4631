"""Grade the outcomes that are text, and store each interaction's best signal as its reward."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from afterword.core.summary import plural
from afterword.sql import sql_step
from afterword.tasks.credit.follow_ups import FollowUpGrader
from afterword.tasks.credit.kpi.attribution import KpiCredit
from afterword.tasks.credit.kpi.linking import Kpi
from afterword.tasks.credit.kpi.panel import DRIVERS, Attribution, Panel
from afterword.tasks.credit.scratch import ScratchTable
from afterword.tasks.credit.summary import RULES, KpiSummary
from afterword.tasks.credit.tool_results import RAN, RewardSignal, ToolFunction, grade_tool_call
from afterword.tasks.warehouse.connection import Connection

_KEPT = ("tenant", "interaction_id", "trusted", "given_at", "position", "source")
_SIGNAL = {"reward": pl.Float64, "confidence": pl.Float64, "reason": pl.String, "is_weak": pl.Boolean}

_CLEAR = """
delete from store.credits;
delete from store.step_credits;
delete from store.kpi_rows;
delete from store.kpi_fits;
create or replace temp table kpi_rewards (
    tenant varchar, interaction_id varchar, reward double, confidence double, weight double, reason varchar
)
"""


def grade_outcomes(
    texts: ScratchTable, tool_function: ToolFunction | None, follow_ups: FollowUpGrader
) -> tuple[pl.DataFrame, list[str]]:
    """Return a row for each text that says something about its interaction, and warnings.

    A tool result that the user's function fails on does not stop the run.
    """
    frames, failures, first = [_with_signals(texts.empty(), [])], 0, ""
    for block in texts.blocks("reading outcomes"):
        results, said = block.filter(source="tool"), block.filter(source="follow_up")
        signals: list[RewardSignal | None] = []
        for name, query, response, output in results.select("interaction_id", "query", "response", "text").iter_rows():
            try:
                signals.append(grade_tool_call(tool_function, query, response or "", output))
            except Exception as error:
                signals.append(None)
                failures, first = failures + 1, first or f"on {name} with {type(error).__name__}: {error}"
        frames.append(_with_signals(results, signals))
        if said.height:
            columns = (said[name].fill_null("").to_list() for name in ("query", "response", "text"))
            frames.append(_with_signals(said, follow_ups.grade(*columns)))
    warning = (
        f"`rewards.tool_function` failed on {plural(failures, 'tool result')}, first {first}. "
        "They give no reward until the function is fixed."
    )
    return pl.concat(frames), [warning] if failures else []


def _with_signals(block: pl.DataFrame, signals: Sequence[RewardSignal | None]) -> pl.DataFrame:
    known = pl.Series([signal is not None for signal in signals], dtype=pl.Boolean)
    rows = [(*signal, signal is RAN) for signal in signals if signal]
    return block.select(_KEPT).filter(known).hstack(pl.DataFrame(rows, schema=_SIGNAL, orient="row"))


def store_rewards(
    db: Connection,
    keys: pl.DataFrame,
    graded: pl.DataFrame,
    steps: pl.DataFrame,
    kpis: Sequence[tuple[Kpi, KpiCredit, KpiSummary]],
) -> None:
    """Replace every credit and reward. `keys` has each turn's tenant and interaction_id. Call in a transaction."""
    db.execute(_CLEAR)
    _insert(db, "store.step_credits", steps)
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
    db.register("graded_outcomes", graded)
    db.execute(sql_step("credit_rewards"))
    db.unregister("graded_outcomes")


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


def _rewards(name: str, keys: pl.DataFrame, result: KpiCredit, weight: float) -> pl.DataFrame:
    how = f" (by {RULES[result.method]})" if result.method in RULES else ""
    better, worse = (pl.lit(f"goes with a {word} {name}{how}") for word in ("better", "worse"))
    rewards = keys.with_columns(reward=result.rewards, confidence=result.confidences, weight=pl.lit(weight))
    reason = pl.when(pl.col("reward") > 0.5).then(better).otherwise(worse)
    return rewards.filter(pl.col("confidence") > 0).with_columns(reason=reason)
