"""Tie each KPI's rows to the interactions that could have moved them. The set logic is in sql/steps/credit_*.sql.

Sessions and users match within a tenant; a system-wide KPI whose rows name none covers all tenants. Rows of another
grain than most, and rows that match no interaction, are left out and counted.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import timedelta
from typing import Any

import numpy as np
import polars as pl

from afterword.core.summary import plural
from afterword.settings.batch import KpiSettings
from afterword.sql import sql_step
from afterword.tasks.credit.kpi.panel import Grain, Panel, period_panel, session_panel
from afterword.tasks.warehouse.partitions.slices import take_slice
from afterword.tasks.warehouse.partitions.summaries import by_file
from afterword.tasks.warehouse.partitions.tables import LOGGED
from afterword.tasks.warehouse.statements import Connection, count, literal, records

_HOURS = {"hour": 1, "day": 24, "week": 168, "month": 730}
# How many periods back a decomposition looks for a delayed effect when no window is declared.
_LAGS = {"hour": 6, "day": 7, "week": 1, "month": 1}
_MOST_LAGS = 366
_MOST_PERIOD_ROWS = 20_000
_CELLS = """
    select tenant, part, step, expired, sum(size)::bigint as size, min(timestamp) as start, max(timestamp) as "end"
    from ({placed}) group by tenant, part, step, expired order by tenant, part, step
"""
CELL = ["tenant", "part", "step"]


@dataclass(frozen=True)
class Kpi:
    """Once it is linked, `rows` has every row with its status, and `panel` those that are used, in the same order."""

    name: str
    settings: KpiSettings | None
    grain: Grain | None = None
    parameters: Mapping[str, Any] = field(default_factory=dict)
    """For the statements that link it. They hold for the whole warehouse."""
    notes: Sequence[str] = ()
    volumes: pl.DataFrame | None = None
    rows: pl.DataFrame | None = None
    panel: Panel | None = None
    restated: int = 0
    period: str | None = None
    cells: pl.DataFrame | None = None
    """A system-wide KPI's, each with its `size` and the `start` and `end` of its interactions."""
    means: Mapping[str, float] = field(default_factory=dict)
    """By tenant, where `rows` are only some of the KPI's."""

    @property
    def unit(self) -> str:
        return self.period or self.grain or "row"

    @property
    def is_linkable(self) -> bool:
        return bool(self.settings and self.grain)


def link_kpis(db: Connection, declared: dict[str, KpiSettings]) -> list[Kpi]:
    """To the whole warehouse, which is then the slice."""
    kpis = survey_kpis(db, declared)
    take_slice(db, LOGGED, None)
    if any(kpi.is_linkable for kpi in kpis):
        db.execute(sql_step("credit_number_turns"))
    timed = sql_step("credit_period_turns")
    return [link_slice(db, link_periods(db, kpi, timed) if kpi.grain == "system" else kpi) for kpi in kpis]


def survey_kpis(db: Connection, declared: dict[str, KpiSettings]) -> list[Kpi]:
    """Every KPI that is declared or has rows, not yet linked."""
    counted = by_file(db, "kpis", sql_step("credit_kpi_counts"))
    found = {row["name"]: row for row in records(db, sql_step("credit_kpi_inventory").replace("{counted}", counted))}
    kpis = [Kpi(name, declared.get(name), found.get(name, {}).get("grain")) for name in sorted({*found, *declared})]
    return [_surveyed(db, kpi, kpi.settings, found[kpi.name]) if kpi.settings and kpi.grain else kpi for kpi in kpis]


def _surveyed(db: Connection, kpi: Kpi, settings: KpiSettings, facts: dict[str, Any]) -> Kpi:
    parameters = facts | {
        "by": settings.by and "/" + settings.by.replace("~", "~0").replace("/", "~1"),
        "timezone": settings.timezone,
        "window": settings.window,
        "excluded": list(settings.exclude_days),
        "when_absent": settings.when_absent,
        "period": f"1 {settings.period or 'day'}",
        "is_total": settings.kind == "total",
        "adds_up": settings.kind == "total" and settings.period is None,
    }
    others = plural(facts["other_rows"], "row")
    note = f"Left out: {others} not at {kpi.grain} grain. Give each grain a name of its own."
    kpi = replace(kpi, parameters=parameters, notes=[note] if facts["other_rows"] else [])
    if kpi.grain != "session":
        return kpi
    days = "select tenant, timezone($timezone, timestamp)::date as day, sum(in_sessions)::bigint as size"
    return replace(kpi, volumes=_select(db, f"{days} from ({_traffic(db, None)}) group by all", parameters))


def _traffic(db: Connection, by: str | None, *, hourly: bool = False) -> str:
    """A query that counts the whole warehouse's interactions, without reading them again."""
    part = f"json_extract_string(metadata, {literal(by)})" if by else "null::varchar"
    query = sql_step("credit_traffic").replace("{hours}", "0" if hourly else "6").replace("{part}", part)
    return by_file(db, "interactions", query)


def link_slice(db: Connection, kpi: Kpi) -> Kpi:
    """To the slice's numbered `turns`. A system-wide KPI must have its periods."""
    if not (kpi.settings and kpi.grain):
        return kpi
    turns = count(db, "select count(*) from turns")
    if kpi.grain == "system":
        if not kpi.panel or kpi.cells is None:
            return kpi
        members = cells_of_turns(db, kpi).join(kpi.cells, on=CELL, nulls_equal=True)
        cells = np.full(turns, -1)
        cells[members["turn"].to_numpy()] = members["cell"].to_numpy()
        return replace(kpi, panel=replace(kpi.panel, cells=np.where(kpi.panel.counts[cells] > 0, cells, -1)))
    restated = _read_values(db, kpi, "slice_kpis")
    if kpi.volumes is not None:
        db.register("volumes", kpi.volumes)
    rows = _select(db, sql_step(f"credit_{kpi.grain}_rows"), kpi.parameters)
    used = rows.filter(status="used")
    panel = session_panel(kpi.grain, used, turns, is_total=kpi.parameters["is_total"]) if used.height else None
    return replace(kpi, rows=rows.drop("turns", "ages"), panel=panel, restated=restated)


def link_periods(db: Connection, kpi: Kpi, timed: str | None = None) -> Kpi:
    """Tie all rows of a system-wide KPI to cells, which hold the rows of the query `timed`, or else all traffic."""
    if not (settings := kpi.settings):
        return kpi
    restated = _read_values(db, kpi, "store.kpis")
    [spacing] = records(db, sql_step("credit_period_spacing"))
    period = settings.period or _nearest_period(spacing["hours"] or 24)
    parameters = {
        **kpi.parameters,
        "origin": spacing["origin"],
        "hours": None if period == "month" else _HOURS[period],
        "lags": _lags(settings, period),
        "by_tenant": bool(spacing["by_tenant"]),
        "by": kpi.parameters["by"] if spacing["by_part"] else None,
    }
    timed = timed or _traffic(db, parameters["by"], hourly=period == "hour")
    placed = sql_step("credit_period_cells").replace("{timed}", timed)
    counted = _select(db, _CELLS.replace("{placed}", placed), parameters)
    cells = counted.filter(expired=False).with_row_index("cell")
    db.register("cells", cells)
    expired = {"expired": counted.filter(expired=True)["step"].max()}
    is_used = pl.col("status") == "used"
    is_old = is_used & (is_used.cum_sum(reverse=True) > _MOST_PERIOD_ROWS)
    rows = _select(db, sql_step("credit_period_rows"), parameters | expired)
    notes = [*_period_notes(settings, period, spacing, rows), *kpi.notes]
    rows = rows.with_columns(status=pl.when(is_old).then(pl.lit("old")).otherwise("status"))
    used = rows.filter(status="used")
    panel = period_panel(used, cells["size"].to_numpy(), is_total=parameters["is_total"]) if used.height else None
    linked = replace(kpi, parameters=parameters, notes=notes, restated=restated, period=period)
    return replace(linked, rows=rows.drop("cells", "lags"), panel=panel, cells=cells)


def cells_of_turns(db: Connection, kpi: Kpi) -> pl.DataFrame:
    """The `CELL` of each `turn` that a system-wide KPI can see."""
    placed = sql_step("credit_period_cells").replace("{timed}", sql_step("credit_period_turns"))
    return _select(db, f"select turn, tenant, part, step from ({placed}) where not expired", kpi.parameters)


def _read_values(db: Connection, kpi: Kpi, table: str) -> int:
    """Into `kpi_values`. Return how many rows were restated."""
    db.execute(*_bound(db, sql_step("credit_kpi_values").replace("{kpis}", table), kpi.parameters))
    return count(db, "select coalesce(sum(restated), 0) from kpi_values")


def _bound(db: Connection, query: str, parameters: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    """DuckDB refuses the parameters that a statement does not use."""
    [statement] = db.extract_statements(query)
    return query, {key: parameters[key] for key in statement.named_parameters}


def _select(db: Connection, query: str, parameters: Mapping[str, Any]) -> pl.DataFrame:
    query, used = _bound(db, query, parameters)
    return pl.DataFrame(db.sql(query, params=used).to_arrow_table())


def _nearest_period(hours: float) -> str:
    """The longest period that about fits between two rows."""
    return max(
        (name for name, length in _HOURS.items() if 0.8 * length <= hours), key=_HOURS.__getitem__, default="hour"
    )


def _lags(settings: KpiSettings, period: str) -> int:
    if settings.window is None:
        return _LAGS[period] if settings.method == "decomposition" else 0
    return min(math.ceil(settings.window / timedelta(hours=_HOURS[period]) - 0.05), _MOST_LAGS)


def _period_notes(settings: KpiSettings, period: str, spacing: dict[str, Any], rows: pl.DataFrame) -> Iterator[str]:
    if settings.by and rows["part"].is_null().all():
        yield f"None of its rows has `{settings.by}` in its metadata, so it is not broken down. Check `by`."
    elif spacing["is_split"]:
        how = "added up" if settings.kind == "total" else "averaged"
        yield f"Rows for one {period} differ in their metadata and were {how}. Set `by` to keep them apart."
    if (rows["status"] == "used").sum() > _MOST_PERIOD_ROWS:
        yield f"Only its newest {_MOST_PERIOD_ROWS:,} rows are used. A longer `period` would reach further back."
    clock = spacing["clock"]
    if period != "hour" and clock and clock.hour and clock.minute in (0, 30, 45) and settings.timezone == "UTC":
        yield f"Its rows are stamped {clock:%H:%M} UTC and read as UTC days. If its days begin then, set `timezone`."
