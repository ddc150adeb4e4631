"""What a candidate must show after an earlier one failed the gate, since it may have learned the same lessons."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile

from afterword.settings.learning import GateSettings
from afterword.tasks.model import Model
from afterword.tasks.publish.comparison import Arm, Method, compare_all
from afterword.tasks.publish.gate import Gate, mark_of
from afterword.tasks.publish.history import Candidate
from afterword.tasks.utility.replay import Replayer, Trial

_LEAST_LOST = 3
# The cases were picked for being lost, so a sound candidate loses many of them again.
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
    """The marks of the cases that the latest clear failure lost."""
    sessions: int
    """The most that a failure was measured on."""

    @classmethod
    def among(cls, candidates: Sequence[Candidate]) -> "Failures":
        refused = takewhile(_is_refused, reversed(candidates))
        gates = [candidate.gate for candidate in refused if candidate.verdict == "fail"]
        compared = [gate for gate in gates if not gate.get("pinned_by")]
        return cls(
            {gate["method"] for gate in compared},
            {gate["pinned_by"] for gate in gates if gate.get("pinned_by")},
            set(next((gate["lost"] for gate in compared if gate.get("lost")), ())),
            max((gate["sessions"] for gate in compared), default=0),
        )

    def try_again(self, serving: Arm, model: Model, replayer: Replayer) -> Retry:
        """Answer the lost cases with `model`, without the examples that it has since made of them."""
        corpus, retriever, reliable = model.evidence.corpus, model.retriever, model.evidence.reliable
        rows = [row for row, case in enumerate(corpus.cases) if self.lost and mark_of(case) in self.lost]
        rows = [row for row in rows if reliable[row]]
        if len(rows) < _LEAST_LOST:
            return Retry()
        cases = [corpus.cases[row] for row in rows]
        contexts = (retriever.retrieve(model.query_without_own(row)) for row in rows)
        trials = [Trial(case, shown, retriever.layout) for case, shown in zip(cases, contexts, strict=True)]
        compared, method = compare_all(list(zip(serving(cases), trials, strict=True)), replayer)
        return Retry(sum(item.gain < 0 for item in compared) >= _STILL_LOST * len(rows), method)

    def objection(self, gate: Gate, retry: Retry, settings: GateSettings) -> str | None:
        """Retrieved examples cannot clear a fault that generated answers showed."""
        if retry.lost_again:
            return "it loses the same cases as an earlier candidate that failed the gate"
        if self.on_holdout and not (gate.no_worse and gate.sessions >= min(self.sessions, settings.min_sessions)):
            return "an earlier candidate failed the gate, and this one has not been shown to be no worse"
        checks = (self.on_holdout, gate.method), (self.on_holdout, retry.method), (self.on_pinned, gate.pinned_by)
        if any("replay" in before and now == "retrieval agreement" for before, now in checks):
            return "an earlier candidate's answers failed the gate, and this run had too few calls to try this one's"
        return None


def _is_refused(candidate: Candidate) -> bool:
    """An outdated one was compared with a version that is no more."""
    return not candidate.outdated and (not candidate.version or (candidate.forced and not candidate.served))
