"""Tie each KPI's rows to the interactions that could have moved them. The set logic is in sql/steps/credit_*.sql.

Sessions and users match within a tenant; a system-wide KPI whose rows name none covers all tenants. Rows of another
grain than most, and rows that match no interaction, are left out and counted.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import numpy as np
import polars as pl

from afterword.core.summary import plural
from afterword.settings.batch import KpiSettings
from afterword.sql import sql_step
from afterword.tasks.credit.kpi.panel import Grain, Panel, period_panel, session_panel
from afterword.tasks.warehouse.connection import Connection, records
from afterword.tasks.warehouse.kpi_names import fold_kpi_names

_HOURS = {"hour": 1, "day": 24, "week": 168, "month": 730}
# How many periods back a decomposition looks for a delayed effect when no window is declared.
_LAGS = {"hour": 6, "day": 7, "week": 1, "month": 1}
_SUBJECTS = {"session": "session", "user": "user and time", "system": "time"}
_MOST_LAGS = 366
_MOST_PERIOD_ROWS = 20_000


@dataclass(frozen=True)
class Kpi:
    """`rows` has every row with its status; `panel` has those that are used, in the same order."""

    name: str
    settings: KpiSettings | None
    grain: Grain | None = None
    rows: pl.DataFrame | None = None
    panel: Panel | None = None
    period: str | None = None
    notes: Sequence[str] = ()

    @property
    def unit(self) -> str:
        return self.period or self.grain or "row"


def link_kpis(db: Connection, declared: dict[str, KpiSettings]) -> list[Kpi]:
    """Leaves the temporary table `turns` on the connection, if any declared KPI has rows."""
    fold_kpi_names(db, declared)
    found = {name: (grain, others) for name, grain, others in db.execute(sql_step("credit_kpi_inventory")).fetchall()}
    if found.keys() & declared.keys():
        db.execute(sql_step("credit_number_turns"))
    kpis = []
    for name in sorted({*found, *declared}):
        grain, others = found.get(name, (None, 0))
        settings = declared.get(name)
        kpis.append(_link(db, name, settings, grain, others) if settings and grain else Kpi(name, settings, grain))
    return kpis


def _link(db: Connection, name: str, settings: KpiSettings, grain: Grain, other_grains: int) -> Kpi:
    is_total, period = settings.kind == "total", None
    known: dict[str, Any] = {
        "name": name,
        "grain": grain,
        "by": settings.by and "/" + settings.by.replace("~", "~0").replace("/", "~1"),
        "timezone": settings.timezone,
        "window": settings.window,
        "excluded": list(settings.exclude_days),
        "when_absent": settings.when_absent,
        "period": f"1 {settings.period or 'day'}",
        "is_total": is_total,
        "adds_up": is_total and settings.period is None,
    }
    db.execute(*_bound(db, "credit_kpi_values", known))
    [(restated,)] = db.execute("select sum(restated) from kpi_values").fetchall()
    notes = [_restated_note(grain, restated, is_total=is_total)] if restated else []
    if grain == "system":
        [spacing] = records(db, sql_step("credit_period_spacing"))
        period = settings.period or _nearest_period(spacing["hours"] or 24)
        known |= {"origin": spacing["origin"], "hours": None if period == "month" else _HOURS[period]}
        rows = _period_rows(db, known | {"lags": _lags(settings, period)})
        notes += _period_notes(settings, period, spacing, rows)
    else:
        rows = _select(db, f"credit_{grain}_rows", known)
    if other_grains:
        notes.append(
            f"Left out: {plural(other_grains, 'row')} not at {grain} grain. Give each grain a name of its own."
        )
    rows = rows.with_row_index("kpi_row")
    panel = _panel(db, grain, rows.filter(status="used"), is_total=is_total)
    return Kpi(name, settings, grain, rows.drop("turns", "ages", "cells", "lags", strict=False), panel, period, notes)


def _period_rows(db: Connection, known: dict[str, Any]) -> pl.DataFrame:
    db.execute(*_bound(db, "credit_period_cells", known))
    is_used = pl.col("status") == "used"
    is_old = is_used & (is_used.cum_sum(reverse=True) > _MOST_PERIOD_ROWS)
    status = pl.when(is_old).then(pl.lit("old")).otherwise("status")
    return _select(db, "credit_period_rows", known).with_columns(status=status)


def _panel(db: Connection, grain: Grain, used: pl.DataFrame, *, is_total: bool) -> Panel | None:
    if used.is_empty():
        return None
    [(turns,)] = db.execute("select count(*) from turns").fetchall()
    if grain != "system":
        return session_panel(grain, used, turns, is_total=is_total)
    members = db.execute("select turn, cell from turn_cells").fetchnumpy()
    cells = np.full(turns, -1)
    cells[members["turn"]] = members["cell"]
    return period_panel(used, cells, is_total=is_total)


def _bound(db: Connection, name: str, known: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """A step with its parameters. DuckDB refuses those that a statement does not use."""
    [statement] = db.extract_statements(sql_step(name))
    return sql_step(name), {key: known[key] for key in statement.named_parameters}


def _select(db: Connection, name: str, known: dict[str, Any]) -> pl.DataFrame:
    query, parameters = _bound(db, name, known)
    return pl.DataFrame(db.sql(query, params=parameters).to_arrow_table())


def _nearest_period(hours: float) -> str:
    """The longest period that about fits between two rows."""
    return max(
        (name for name, length in _HOURS.items() if 0.8 * length <= hours), key=_HOURS.__getitem__, default="hour"
    )


def _lags(settings: KpiSettings, period: str) -> int:
    if settings.window is None:
        return _LAGS[period] if settings.method == "decomposition" else 0
    return min(math.ceil(settings.window / timedelta(hours=_HOURS[period]) - 0.05), _MOST_LAGS)


def _restated_note(grain: Grain, count: int, *, is_total: bool) -> str:
    if not is_total:
        return f"Restated by a later row for the same {_SUBJECTS[grain]}: {plural(count, 'row')}."
    return (
        f"Restated by a later file for the same {'session and time' if grain == 'session' else _SUBJECTS[grain]}: "
        f"{plural(count, 'row')}. If they are separate amounts, give each an `id`."
    )


def _period_notes(settings: KpiSettings, period: str, spacing: dict[str, Any], rows: pl.DataFrame) -> Iterator[str]:
    if settings.by and rows["part"].is_null().all():
        yield f"None of its rows has `{settings.by}` in its metadata, so it is not broken down. Check `by`."
    elif spacing["is_split"]:
        how = "added up" if settings.kind == "total" else "averaged"
        yield f"Rows for one {period} differ in their metadata and were {how}. Set `by` to keep them apart."
    if (rows["status"] == "old").any():
        yield f"Only its newest {_MOST_PERIOD_ROWS:,} rows are used. A longer `period` would reach further back."
    clock = spacing["clock"]
    if period != "hour" and clock and clock.hour and clock.minute in (0, 30, 45) and settings.timezone == "UTC":
        yield f"Its rows are stamped {clock:%H:%M} UTC and read as UTC days. If its days begin then, set `timezone`."
