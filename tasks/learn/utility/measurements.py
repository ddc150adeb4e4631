"""Measurements of utility, kept in the warehouse from run to run."""

from collections.abc import Iterable, Sequence
from dataclasses import astuple, dataclass

import polars as pl

from afterword.checks.user_code import code_of
from afterword.core.hashing import digest
from afterword.settings import Settings
from afterword.storage.workspace import Workspace
from afterword.tasks.warehouse.statements import Connection, transaction

ONLINE, DISPUTE_CHECK = "online", "retrial"

_COLUMNS = pl.Schema(
    {
        **dict.fromkeys(("tenant", "interaction_id", "context_id", "scorer"), pl.String()),
        **dict.fromkeys(("good_gain", "bad_gain"), pl.Float64()),
        "beside": pl.List(pl.String),
    }
)
# Raise this when the composer's wording or what a replay sends changes, so that older measurements are set aside.
_TEMPLATE = 2


@dataclass(frozen=True, slots=True)
class Measurement:
    tenant: str
    interaction_id: str
    context_id: str
    scorer: str
    good_gain: float | None
    bad_gain: float | None
    beside: Sequence[str] = ()

    @property
    def pair(self) -> tuple[str, str, str]:
        return self.tenant, self.interaction_id, self.context_id


@dataclass(frozen=True)
class Utilities:
    """What one run measured."""

    measurements: Sequence[Measurement] = ()
    scorer: str | None = None


def setup_of(settings: Settings, workspace: Workspace) -> str:
    """Name what a measurement depends on. Under another target, judge or placement it no longer holds."""
    target, layout = settings.models.target, settings.composer
    placement = layout.examples_as, layout.instructions_in
    judge = settings.utility.judge, *code_of(settings.utility.judge, workspace)
    return digest(_TEMPLATE, *target.identity, *judge, placement, length=12)


def read_measurements(db: Connection, setup: str) -> list[Measurement]:
    query = f"select {', '.join(_COLUMNS)} from store.utilities where setup = ? order by rowid"
    return [Measurement(*row) for row in db.execute(query, [setup]).fetchall()]


def store_measurements(db: Connection, measurements: Iterable[Measurement], setup: str, run_id: str) -> None:
    """Online measurements are worked out afresh by each run, and so replace the earlier ones."""
    db.register("measured", pl.DataFrame([astuple(m) for m in measurements], schema=_COLUMNS, orient="row"))
    with transaction(db):
        if setup == ONLINE:
            db.execute("delete from store.utilities where setup = ?", [ONLINE])
        db.execute(
            "insert into store.utilities by name select *, ? as setup, ? as run_id from measured", [setup, run_id]
        )
