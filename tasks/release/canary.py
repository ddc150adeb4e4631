"""Promote a version to all users, or to a share of them as a canary, and judge that canary."""

import math
import uuid
from collections.abc import Iterator
from dataclasses import dataclass

from afterword.core.errors import InputError
from afterword.retrieval.artifact import CANARY, verify
from afterword.serving.experiments import Canary
from afterword.storage.files import write_text
from afterword.tasks.grading.intervals import Interval
from afterword.tasks.release.object_store import try_to_update_store
from afterword.tasks.release.publish import record_serving
from afterword.tasks.release.versions import artifacts_lock, pointed_to, serve_version, stored_version
from afterword.tasks.run import Run
from afterword.tasks.warehouse.statements import records

_FEWEST_USERS = 20
_VERDICTS = {
    "undecided": "It is too early to tell.",
    "better": "It is clearly better: `afterword promote {}` serves it to all.",
    "rolled back": "It is clearly worse, and has been rolled back.",
}

# The confidence sequence is narrowest at about this many users.
_TUNED_FOR = 500


@dataclass(frozen=True)
class Promotion:
    version: str
    share: float
    baseline: str | None
    """What was serving."""

    def lines(self) -> Iterator[str]:
        if self.share == 1:
            yield f"{self.version} serves everybody."
        elif self.share == 0:
            yield f"The canary of {self.version} has ended; {self.baseline} serves everybody."
        else:
            yield f"{self.version} serves {100 * self.share:g}% of users, and {self.baseline} the rest."
            yield "`afterword watch` and the nightly flow roll it back if it is clearly worse."


@dataclass(frozen=True)
class CanaryCheck:
    canary: Canary | None = None
    verdict: str | None = None
    users: int = 0
    lift: Interval | None = None

    def lines(self) -> Iterator[str]:
        if self.canary and self.verdict:
            evidence = f"lift {self.lift:+.3f} over {self.users:,} users" if self.lift else "too few rewards so far"
            verdict = _VERDICTS[self.verdict].format(self.canary.version)
            yield f"Canary {self.canary.version} against {self.canary.baseline}: {evidence}. {verdict}"


def promote(run: Run, version: str, share: float = 1.0) -> Promotion:
    """Serve `version` to a share of users. A share of 0 ends its canary."""
    workspace, version = run.workspace, stored_version(run.workspace, version)
    with artifacts_lock(workspace, run.holder):
        if share and verify(workspace.artifacts / version).gate == "fail":
            raise InputError(
                f"{version} failed the gate, so it is not served.",
                'For the reason: afterword sql "select version, reason from versions"',
            )
        current = pointed_to(workspace)
        if share == 1:
            _serve(run, version, current)
        elif share == 0:
            _stop(run, version, current)
        else:
            _start(run, version, current, share)
    return Promotion(version, share, current)


def check_canary(run: Run) -> CanaryCheck:
    """Roll back a canary that is clearly worse than its baseline. Call it after rewards have been assigned."""
    check = _judge_canary(run)
    try_to_update_store(run)
    return check


def _judge_canary(run: Run) -> CanaryCheck:
    with artifacts_lock(run.workspace, run.holder):
        canary = Canary.read(run.workspace, pointed_to(run.workspace))
        if canary is None:
            _close_record(run, "replaced")
            return CanaryCheck()
        with run.warehouse() as db:
            found = records(db, "select * from main.lift where subject = 'canary' and trial = ?", [canary.id])
        if not found or min(found[0]["users"], found[0]["users_against"]) < _FEWEST_USERS:
            return CanaryCheck(canary, "undecided")
        [row] = found
        users = row["users"] + row["users_against"]
        radius = confidence_sequence_radius(row["standard_error"], users)
        lift = Interval(row["lift"], row["lift"] - radius, row["lift"] + radius)
        if lift.high < 0:
            _end(run, canary, "rolled back", f"lift {lift:+.3f} over {users:,} users")
            return CanaryCheck(canary, "rolled back", users, lift)
    return CanaryCheck(canary, "better" if lift.low > 0 else "undecided", users, lift)


def _serve(run: Run, version: str, current: str | None) -> None:
    serve_version(run.workspace, version)
    if version != current:
        record_serving(run, version, current, "promote")
    with run.warehouse() as db:
        db.execute(
            "update store.canaries set ended_at = now(), outcome = if(version = ?, 'promoted', 'replaced')"
            " where ended_at is null",
            [version],
        )


def _start(run: Run, version: str, baseline: str | None, share: float) -> None:
    """A new share for the same version continues its trial."""
    if baseline is None:
        raise InputError("A canary needs a serving version to compare with.", "Leave out --share.")
    if baseline == version:
        raise InputError(
            f"{version} already serves everybody.", "`afterword optimize --no-publish` stores a candidate."
        )
    running = Canary.read(run.workspace, baseline)
    trial = running.id if running and running.version == version else None
    canary = Canary(id=trial or uuid.uuid4().hex[:12], version=version, baseline=baseline, share=share)
    write_text(run.workspace.artifacts / CANARY, canary.model_dump_json())
    _close_record(run, "resized" if trial else "replaced")
    with run.warehouse() as db:
        db.execute(
            "insert into store.canaries (id, version, baseline, share, run_id) values (?, ?, ?, ?, ?)",
            [canary.id, version, baseline, share, run.id],
        )


def _stop(run: Run, version: str, baseline: str | None) -> None:
    running = Canary.read(run.workspace, baseline)
    if running is None or running.version != version:
        raise InputError(f"{version} is not a canary.", "To leave the serving version, use `afterword rollback`.")
    _end(run, running, "stopped")


def _end(run: Run, canary: Canary, outcome: str, reason: str | None = None) -> None:
    """It counts as a rollback, so that no later run publishes that version."""
    record_serving(run, canary.baseline, canary.version, "rollback")
    (run.workspace.artifacts / CANARY).unlink(missing_ok=True)
    _close_record(run, outcome, reason)


def _close_record(run: Run, outcome: str, reason: str | None = None) -> None:
    with run.warehouse() as db:
        db.execute(
            "update store.canaries set ended_at = now(), outcome = ?, reason = ? where ended_at is null",
            [outcome, reason],
        )


def confidence_sequence_radius(standard_error: float, users: int, *, alpha: float = 0.05) -> float:
    """The half-width of a normal-mixture confidence sequence: about three standard errors.

    An ordinary interval, checked every few minutes, would sooner or later condemn a canary that is no worse.
    """
    spread = users * (-2 * math.log(alpha) + math.log(1 - 2 * math.log(alpha))) / _TUNED_FOR
    return standard_error * math.sqrt(2 * (1 + 1 / spread) * math.log(math.sqrt(spread + 1) / alpha))
