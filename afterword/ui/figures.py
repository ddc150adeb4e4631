"""The figures that take a pass over the whole log."""

from collections.abc import Hashable
from dataclasses import dataclass

import polars as pl
from markupsafe import Markup

from afterword.sql import sql_step
from afterword.storage.workspace import Workspace
from afterword.tasks.release.report import charts
from afterword.tasks.release.report.facts import Row, read_lists
from afterword.tasks.warehouse.connection import open_latest_snapshot
from afterword.tasks.warehouse.statements import Connection, records

_SERVED = "select context_id, count(*) as times from main.exposures group by context_id"
_STAMP = """
    select count(*), max(loaded_at), (select max(started_at) from store.credit_runs),
        (select count(*) from store.rewards),
        (select count(*) from store.versions), (select count(*) from store.tombstones)
    from store.interactions
"""


@dataclass(frozen=True)
class Figures:
    times_served: pl.DataFrame
    lift: list[Row]
    suspects: list[Row]
    reward_chart: Markup | None
    kpi_charts: dict[str, Markup]


def stamp_of(db: Connection) -> Hashable:
    """It changes when the figures may have, and not with a decision."""
    return db.execute(_STAMP).fetchall()[0]


def count_figures(workspace: Workspace) -> Figures:
    with open_latest_snapshot(workspace) as db:
        db.execute("set threads = 1")  # The other cores are for the pages.
        served = pl.DataFrame(db.sql(_SERVED).to_arrow_table())
        days = records(db, sql_step("review_daily_rewards"))
        lists = read_lists(db, "lift", "suspects", "kpi_points")
    drawn = charts.reward_trend(days), charts.kpi_charts(lists["kpi_points"])
    return Figures(served, lists["lift"], lists["suspects"], *drawn)
