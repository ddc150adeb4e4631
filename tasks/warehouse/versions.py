"""What the warehouse remembers of each run's candidate, stored or refused."""

import json
from dataclasses import dataclass
from typing import Any

from afterword.sql import sql_step
from afterword.tasks.warehouse.statements import Connection, records


@dataclass(frozen=True)
class VersionRecord:
    """What later runs need of a row of `store.versions`."""

    version: str | None
    inputs: str
    budget: int
    verdict: str
    gate: dict[str, Any]
    tuning: dict[str, Any]
    forced: bool
    withheld: bool
    """Whether its run was told not to publish it, so that it waits for a person."""
    outdated: bool
    """Whether it was learned under earlier sharing rules."""
    served: bool
    rolled_back: bool
    overtaken: bool
    """Whether a promotion or a rollback has come since its run began, so that the gate compared it with another."""


def read_versions(db: Connection) -> list[VersionRecord]:
    """Oldest first."""
    rows = records(db, sql_step("publish_candidates"))
    return [VersionRecord(**row | {key: json.loads(row[key]) for key in ("gate", "tuning")}) for row in rows]
