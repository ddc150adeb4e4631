"""How a learning run ends, and whether it need learn at all."""

from dataclasses import dataclass

from afterword.core.progress import log
from afterword.serving.experiments import Canary
from afterword.tasks.learn.inputs import Inputs
from afterword.tasks.release.publish import Switch
from afterword.tasks.release.summary import NOTHING_NEW, Status
from afterword.tasks.release.versions import is_whole, pointed_to
from afterword.tasks.run import Run

_NO_FEEDBACK = (
    "Nothing to learn from: no interaction has a score, a correction or KPI credit, and there are no "
    "documents. Load some with `afterword ingest`, or send feedback from your app."
)
_NO_CONTEXTS = (
    "Nothing to publish: no good response or correction can serve as an example, and no instruction was "
    "accepted. `afterword review list --status all` gives the reasons."
)


@dataclass(frozen=True)
class Outcome:
    status: Status
    message: str
    version: str | None = None
    """The version that the run stored or published."""

    @property
    def allows_publishing(self) -> bool:
        """An unchanged run finishes what an interrupted one had stored."""
        return self.status in ("stored", "unchanged")

    def after(self, switch: Switch) -> "Outcome":
        if switch.serving == switch.replaced:
            return self
        in_place = f", in place of {switch.replaced}" if switch.replaced else ""
        return Outcome("published", f"Published {switch.serving}{in_place}.", switch.serving)


NO_CONTEXTS = Outcome("nothing to learn", _NO_CONTEXTS)


def stored(version: str, verdict: str) -> Outcome:
    return Outcome("stored", f"Stored {version}. To serve it: {_serving_command(version, verdict)}", version)


def refused(refusal: str | None, inputs: Inputs) -> Outcome:
    kept = f"{inputs.serving.manifest.version} keeps serving" if inputs.serving else "Nothing new is serving"
    return Outcome("refused", f"Not published, because {refusal}. {kept}; `--force` overrides the gate.")


def canary_on_trial(run: Run) -> bool:
    """A candidate holds what the canary added, and publishing it would give that to everybody, untried."""
    if canary := Canary.read(run.workspace, pointed_to(run.workspace)):
        log.info("%s is on trial as a canary, so a new version is only stored.", canary.version)
    return bool(canary)


def without_learning(run: Run, inputs: Inputs, *, force: bool, withhold: bool) -> Outcome | None:
    """How the run ends if it has nothing to learn. None if it has."""
    if not (inputs.steps or inputs.catalogue or inputs.documents.index or inputs.versions):
        return Outcome("nothing to learn", _NO_FEEDBACK)
    last = inputs.versions[-1] if inputs.versions else None
    if last is None or force or last.outdated or last.inputs != inputs.fingerprint(run):
        return None
    unchanged = Outcome("unchanged", NOTHING_NEW)
    if last.version and last.withheld and not (last.served or last.rolled_back):
        hint = f"To serve {last.version}: {_serving_command(last.version, last.verdict)}"
        unchanged = Outcome("unchanged", f"{NOTHING_NEW} {hint}")
        # Learning again, even with more calls, would publish the same under another name.
        if not withhold:
            return unchanged
    if last.budget < run.models.budget.total:
        return None
    if last.version and not last.rolled_back:
        serving = inputs.serving.manifest.version if inputs.serving else None
        if (last.served and serving is None) or (last.version != serving and not is_whole(run.workspace, last.version)):
            return None
    return unchanged


def _serving_command(version: str, verdict: str) -> str:
    """`promote` takes no version that failed the gate, even a forced one."""
    return "afterword optimize --force" if verdict == "fail" else f"afterword promote {version}"
