"""What a candidate must show after an earlier one failed the gate, since it may have learned the same lessons."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile

from afterword.settings.batch import GateSettings
from afterword.tasks.learn.candidate import Candidate
from afterword.tasks.learn.replay import Replayer, Trial
from afterword.tasks.release.gate.comparison import Arm, Method, compare_all
from afterword.tasks.release.gate.verdict import GateResult, mark_of
from afterword.tasks.warehouse.versions import VersionRecord

_LEAST_LOST = 3
# The steps were picked for being lost, so a sound candidate loses many of them again.
_STILL_LOST = 0.8


@dataclass(frozen=True)
class Retry:
    lost_again: bool = False
    method: Method | None = None


@dataclass(frozen=True)
class Failures:
    """Those since the gate last let a version through, or a person served one against it."""

    on_holdout: set[Method]
    on_pinned: set[Method]
    lost: set[str]
    """The marks of the steps that the latest clear failure lost."""
    sessions: int
    """The most that a failure was measured on."""

    @classmethod
    def among(cls, versions: Sequence[VersionRecord]) -> "Failures":
        refused = takewhile(_is_refused, reversed(versions))
        gates = [version.gate for version in refused if version.verdict == "fail"]
        compared = [gate for gate in gates if not gate.get("pinned_by")]
        return cls(
            {gate["method"] for gate in compared},
            {gate["pinned_by"] for gate in gates if gate.get("pinned_by")},
            set(next((gate["lost"] for gate in compared if gate.get("lost")), ())),
            max((gate["sessions"] for gate in compared), default=0),
        )

    def try_again(self, serving: Arm, candidate: Candidate, replayer: Replayer) -> Retry:
        """Answer the lost steps with `candidate`, without the examples that it has since made of them."""
        data, retriever, reliable = candidate.data, candidate.retriever, candidate.data.reliable
        rows = [row for row, step in enumerate(data.steps) if self.lost and mark_of(step) in self.lost]
        rows = [row for row in rows if reliable[row]]
        if len(rows) < _LEAST_LOST:
            return Retry()
        steps = [data.steps[row] for row in rows]
        contexts = (retriever.retrieve(candidate.query_without_own(row)) for row in rows)
        trials = [Trial(step, shown, retriever.layout) for step, shown in zip(steps, contexts, strict=True)]
        compared, method = compare_all(list(zip(serving(steps), trials, strict=True)), replayer)
        return Retry(sum(item.gain < 0 for item in compared) >= _STILL_LOST * len(rows), method)

    def objection(self, gate: GateResult, retry: Retry, settings: GateSettings) -> str | None:
        """Retrieved examples cannot clear a fault that generated answers showed."""
        if retry.lost_again:
            return "it loses the same cases as an earlier candidate that failed the gate"
        if self.on_holdout and not (gate.no_worse and gate.sessions >= min(self.sessions, settings.min_sessions)):
            return "an earlier candidate failed the gate, and this one has not been shown to be no worse"
        checks = (self.on_holdout, gate.method), (self.on_holdout, retry.method), (self.on_pinned, gate.pinned_by)
        if any("replay" in before and now == "retrieval agreement" for before, now in checks):
            return "an earlier candidate's answers failed the gate, and this run had too few calls to try this one's"
        return None


def _is_refused(version: VersionRecord) -> bool:
    """An outdated one was compared with a version that is no more."""
    return not version.outdated and (not version.version or (version.forced and not version.served))
