"""Publish or roll back a version, and record which served when."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import inf
from typing import Literal

from afterword.core.errors import AfterwordError, DamagedArtifactError, InputError
from afterword.retrieval.artifact import CANARY, CURRENT, PREVIOUS
from afterword.tasks.release.holds import hold_additions
from afterword.tasks.release.versions import (
    artifacts_lock,
    is_whole,
    pointed_to,
    serve_version,
    stored_version,
    stored_versions,
    versions_named_by,
)
from afterword.tasks.run import Run
from afterword.tasks.warehouse.versions import read_versions

Move = Literal["publish", "promote", "rollback"]


@dataclass(frozen=True)
class Switch:
    serving: str | None
    replaced: str | None

    def lines(self) -> Iterator[str]:
        if self.serving == self.replaced:
            yield f"No newer version is waiting; {self.serving or 'none'} is serving."
        else:
            yield f"Now serving {self.serving}" + (f", in place of {self.replaced}." if self.replaced else ".")


def record_serving(run: Run, version: str, replaced: str | None, action: Move) -> None:
    with run.warehouse() as db:
        values = [version, replaced, action, run.id]
        db.execute("insert into store.servings (version, replaced, action, run_id) values (?, ?, ?, ?)", values)
    if action != "publish":
        hold_additions(run, version, replaced if action == "rollback" else None)


def publish_waiting(run: Run, *, even_withheld: bool = True) -> Switch:
    """Serve the newest stored version, unless it has served, been rolled back or overtaken, or is the canary.

    Without `even_withheld`, this only finishes what a run set out to do.
    """
    workspace = run.workspace
    with artifacts_lock(workspace, run.holder):
        with run.warehouse() as db:
            newest = next((candidate for candidate in reversed(read_versions(db)) if candidate.version), None)
        serving = pointed_to(workspace)
        if newest and newest.version and newest.version == serving and not newest.served:
            # A run was killed between moving the pointer and recording it.
            record_serving(run, newest.version, pointed_to(workspace, PREVIOUS), "publish")
        if not newest or not newest.version or newest.version == serving or newest.served or newest.rolled_back:
            return Switch(serving, serving)
        on_trial = newest.version in versions_named_by(workspace, CANARY)
        if newest.overtaken or newest.outdated or on_trial or (newest.withheld and not even_withheld):
            return Switch(serving, serving)
        return _switch(run, newest.version, "publish")


def roll_back(run: Run, version: str | None = None) -> Switch:
    """Without `version`, go to the newest earlier one that has served, is whole and was not itself rolled back."""
    workspace = run.workspace
    with artifacts_lock(workspace, run.holder):
        serving = pointed_to(workspace)
        if version is not None:
            version = stored_version(workspace, version)
            if version == serving:
                raise InputError(f"{version} is serving already.", "`afterword versions` lists the ones that are kept.")
            with run.warehouse() as db:
                if any(c.version == version and not c.served for c in read_versions(db)):
                    raise InputError(f"{version} has never served everybody.", f"Use `afterword promote {version}`.")
        version = version or _earlier_version(run, serving)
        if version is None:
            raise AfterwordError(
                f"There is no earlier version to go back to from {serving}." if serving else "No version is serving.",
                "Name one from `afterword versions`, or withdraw single contexts with `afterword review reject`.",
            )
        return _switch(run, version, "rollback")


def leave_damaged(run: Run) -> str | None:
    """Roll back from a damaged version, and say so; raise if there is no other. None if no version is damaged."""
    workspace = run.workspace
    with artifacts_lock(workspace, run.holder):
        serving = pointed_to(workspace)
        if not (workspace.artifacts / CURRENT).exists() or (serving and is_whole(workspace, serving)):
            return None
        if version := _earlier_version(run, serving):
            _switch(run, version, "rollback")
            return f"{serving or CURRENT} is damaged, so {version} serves in its place."
    raise DamagedArtifactError(
        f"{serving or CURRENT} is damaged, no earlier version is whole, and this run has none to publish.",
        "Run `afterword optimize --force` to publish what has been learned.",
    )


def _earlier_version(run: Run, serving: str | None) -> str | None:
    """A damaged pointer may name no version at all, and then any stored one is earlier."""
    with run.warehouse() as db:
        known = {candidate.version: candidate for candidate in read_versions(db)}
    limit = int(serving[1:]) if serving and serving[1:].isdecimal() else inf
    earlier = [name for name in stored_versions(run.workspace) if int(name[1:]) < limit]
    usable = [name for name in earlier if name not in known or (known[name].served and not known[name].rolled_back)]
    return next((name for name in reversed(usable) if is_whole(run.workspace, name)), None)


def _switch(run: Run, version: str, action: Move) -> Switch:
    replaced = pointed_to(run.workspace)
    serve_version(run.workspace, version)
    record_serving(run, version, replaced, action)
    return Switch(version, replaced)
