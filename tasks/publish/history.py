"""What the warehouse remembers of candidates and of which version served when, and the moves between versions."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from afterword.artifact import CANARY, PREVIOUS
from afterword.errors import AfterwordError, InputError
from afterword.tasks.publish.versions import (
    artifacts_lock,
    is_whole,
    pointed_to,
    require_version,
    serve_version,
    stored_versions,
    versions_named_by,
)
from afterword.tasks.warehouse.connection import Connection, records
from afterword.tasks.warehouse.runs import Run

Action = Literal["publish", "promote", "rollback"]


@dataclass(frozen=True)
class Candidate:
    """What later runs need of a row of `store.versions`."""

    version: str | None
    inputs: str
    budget: int
    verdict: str
    tuning: dict[str, Any]
    served: bool
    rolled_back: bool


@dataclass(frozen=True)
class Switch:
    serving: str | None
    replaced: str | None

    def lines(self) -> Iterator[str]:
        if self.serving == self.replaced:
            yield f"No newer version is waiting; {self.serving or 'none'} is serving."
        else:
            yield f"Now serving {self.serving}" + (f", in place of {self.replaced}." if self.replaced else ".")


def read_candidates(db: Connection) -> list[Candidate]:
    """Oldest first."""
    query = """
        select
            version, inputs, budget, verdict, tuning,
            version in (select version from store.servings) as served,
            version in (select replaced from store.servings where action = 'rollback' and replaced <> '') as rolled_back
        from store.versions order by rowid
    """
    return [Candidate(**{**row, "tuning": json.loads(row["tuning"])}) for row in records(db, query)]


def needs_proof(candidates: Sequence[Candidate]) -> bool:
    """After a failure, a run with too little new data to compare must not bring the same lessons in unverified."""
    for candidate in reversed(candidates):
        if candidate.version or candidate.verdict == "fail":
            return not candidate.version
    return False


def record_serving(run: Run, version: str, replaced: str | None, action: Action) -> None:
    with run.warehouse() as db:
        values = [version, replaced, action, run.id]
        db.execute("insert into store.servings (version, replaced, action, run_id) values (?, ?, ?, ?)", values)


def publish_waiting(run: Run) -> Switch:
    """Serve the newest stored version, unless it has served, been rolled back, or is on trial as the canary."""
    workspace = run.workspace
    with artifacts_lock(workspace, f"{run.command} run {run.id}"):
        with run.warehouse() as db:
            newest = next((candidate for candidate in reversed(read_candidates(db)) if candidate.version), None)
        serving = pointed_to(workspace)
        if newest and newest.version and newest.version == serving and not newest.served:
            # A run was killed between moving the pointer and recording it.
            record_serving(run, newest.version, pointed_to(workspace, PREVIOUS), "publish")
        if not newest or not newest.version or newest.version == serving or newest.served or newest.rolled_back:
            return Switch(serving, serving)
        if newest.version in versions_named_by(workspace, CANARY):
            return Switch(serving, serving)
        return _switch(run, newest.version, "publish")


def roll_back(run: Run, version: str | None = None) -> Switch:
    """Without `version`, go to the newest earlier one that has served, is whole and was not itself rolled back."""
    workspace = run.workspace
    with artifacts_lock(workspace, f"rollback run {run.id}"):
        serving, stored = pointed_to(workspace), stored_versions(workspace)
        with run.warehouse() as db:
            known = {candidate.version: candidate for candidate in read_candidates(db)}
        if version is not None:
            if version == serving:
                raise InputError(f"{version} is serving already.", "`afterword versions` lists the ones that are kept.")
            require_version(workspace, version)
        earlier = [name for name in stored if not serving or int(name[1:]) < int(serving[1:])]
        usable = [name for name in earlier if name not in known or (known[name].served and not known[name].rolled_back)]
        version = version or next((name for name in reversed(usable) if is_whole(workspace, name)), None)
        if version is None:
            raise AfterwordError(
                f"There is no earlier version to go back to from {serving}." if serving else "No version is serving.",
                "Name one from `afterword versions`, or withdraw single contexts with `afterword review reject`.",
            )
        return _switch(run, version, "rollback")


def _switch(run: Run, version: str, action: Action) -> Switch:
    replaced = pointed_to(run.workspace)
    serve_version(run.workspace, version)
    record_serving(run, version, replaced, action)
    return Switch(version, replaced)
