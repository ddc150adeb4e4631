"""What is common to following a KPI through a partitioned warehouse, where no run reads all of its interactions."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from afterword.core.hashing import digest
from afterword.tasks.credit.backlog import Source
from afterword.tasks.credit.kpi.attribution import KpiCredit, Verdict
from afterword.tasks.credit.kpi.linking import Kpi
from afterword.tasks.credit.kpi.turns import Turns
from afterword.tasks.credit.summary import Tally
from afterword.tasks.run import Run
from afterword.tasks.warehouse.statements import Connection

GROWTH = 0.1
"""A KPI is fitted and tested again once its usable rows differ by this share from those of its last fit."""


@dataclass(frozen=True)
class Stretch:
    """A run's rows: those with a rowid above `since`, up to `until`."""

    run: Run
    folder: Path
    since: int
    until: int


class Tracker(ABC):
    """Built from the stored model, which it brings up to date."""

    kpi: Kpi
    verdict: Verdict
    touched: Sequence[Source] = ()
    """The rows to credit again, besides those that are new or changed."""

    @property
    def setup(self) -> str:
        """If this changes, every earlier credit of the KPI is out of date."""
        status = self.verdict.status
        return digest(basis_of(self.kpi), status, self.verdict.profile if status == "explained" else None)

    @abstractmethod
    def credit(self, linked: Kpi, turns: Turns) -> KpiCredit:
        """`linked` is the KPI, linked to a part."""

    @abstractmethod
    def finish(self, db: Connection) -> Tally:
        """Call in the transaction that ends the run."""

    @abstractmethod
    def model(self) -> tuple[object, Sequence[int] | None]:
        """As `keep_models` takes it."""


def model_basis(kpi: Kpi, stretch: Stretch) -> str:
    """A stored model is good only for this KPI and this encoder."""
    return digest(basis_of(kpi), stretch.run.settings.encoder.model_dump_json())


def basis_of(kpi: Kpi) -> str:
    """How its rows are read."""
    read = {name: kpi.parameters.get(name) for name in ("is_date", "origin", "hours", "by", "by_tenant")}
    return digest(kpi.name, kpi.grain, kpi.settings and kpi.settings.model_dump_json(), str(read))
