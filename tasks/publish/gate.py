"""Compare a candidate with what is serving, on sessions that neither has learned from."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from afterword.settings.learning import GateSettings
from afterword.summary import plural
from afterword.tasks.cases.case import Case
from afterword.tasks.intervals import Interval, mean_interval
from afterword.tasks.utility.replay import Attempt, Replayer, Trial

Verdict = Literal["pass", "unverified", "fail"]
Method = Literal["replay", "retrieval agreement"]
Arm = Callable[[Sequence[Case]], list[Trial]]
"""Composes the prompts of one side of the comparison."""

_LEAST_TO_COMPARE = 5
_SHOWN_CHANGES = 5


@dataclass(frozen=True)
class Change:
    """A held-out case whose answer differs between the two sides."""

    interaction_id: str
    before: str
    after: str
    gain: float


@dataclass(frozen=True)
class Gate:
    verdict: Verdict
    reason: str
    method: Method | None = None
    interactions: int = 0
    sessions: int = 0
    gain: Interval | None = None
    by_task: Mapping[str, Interval] = field(default_factory=dict)
    by_tenant: Mapping[str, Interval] = field(default_factory=dict)
    unreplayable: int = 0
    changes: Sequence[Change] = ()
    no_worse: bool = False
    """Whether enough sessions showed, by either method, that the candidate is within the margin."""

    def is_decisive(self, settings: GateSettings) -> bool:
        """Whether it failed the candidate, or had the sessions and the calls that a pass would have needed."""
        return self.verdict == "fail" or (self.method == "replay" and self.sessions >= settings.min_sessions)

    def lines(self) -> Iterator[str]:
        yield f"Gate: {self.verdict}, because {self.reason}."
        for name, parts in (("task", self.by_task), ("tenant", self.by_tenant)):
            yield from (f"  {name} {part}: {gain:+.2f}" for part, gain in parts.items() if len(parts) > 1)
        if self.unreplayable:
            yield f"  {plural(self.unreplayable, 'held-out turn')} could not be replayed (tool calls or images)."


@dataclass(frozen=True)
class _Compared:
    case: Case
    before: float
    after: float
    answers: tuple[str, str] | None = None


def run_gate(holdout: Sequence[Case], serving: Arm, candidate: Arm, replayer: Replayer, settings: GateSettings) -> Gate:
    """Replays as many cases as the budget pays for. If those are too few, compares the retrieved examples instead."""
    cases = [case for case in holdout if case.replayable]
    pairs = list(zip(serving(cases), candidate(cases), strict=True)) if cases else []
    sessions = len({case.session for case in cases})
    if sessions < _LEAST_TO_COMPARE:
        reason = (
            f"only {plural(sessions, 'new session')} could be held out, and a verdict needs {settings.min_sessions}"
        )
        return Gate("unverified", reason, unreplayable=len(holdout) - len(cases))
    compared = _replayed(pairs, replayer)
    method: Method = "replay"
    if len({item.case.session for item in compared}) < min(sessions, settings.min_sessions):
        compared, method = _by_agreement(pairs, replayer), "retrieval agreement"
    return replace(_decide(compared, method, settings), unreplayable=len(holdout) - len(cases))


def check_pinned(gate: Gate, pinned: Sequence[Case], serving: Arm, candidate: Arm, replayer: Replayer) -> Gate:
    """Fail the candidate if it gets wrong a pinned case that is right now."""
    if not pinned or gate.verdict == "fail":
        return gate
    pairs = list(zip(serving(pinned), candidate(pinned), strict=True))
    compared = _replayed(pairs, replayer)
    replayed = len(compared) == len(pairs)
    for item in compared if replayed else _by_agreement(pairs, replayer):
        if item.before > 0.5 >= item.after:
            return replace(gate, verdict="fail", reason=f"it breaks the pinned case {item.case.id}", no_worse=False)
    if gate.verdict == "pass" and not replayed:
        return replace(gate, verdict="unverified", reason="the budget did not reach to the pinned cases")
    return gate


def _replayed(pairs: Sequence[tuple[Trial, Trial]], replayer: Replayer) -> list[_Compared]:
    """The same prompt on both sides is a tie and costs nothing. Stop where calls run out, so ties are not favoured."""
    differing = [number for number, pair in enumerate(pairs) if pair[0].messages != pair[1].messages]
    results: dict[int, Sequence[Attempt | None]] = {}
    size = max(1, replayer.llms.budget.left // (2 * replayer.calls_per_trial))
    for start in range(0, len(differing), size):
        block = differing[start : start + size]
        attempts = replayer.run([trial for number in block for trial in pairs[number]])
        results |= {number: attempts[2 * place : 2 * place + 2] for place, number in enumerate(block)}
        if None in attempts:
            break
    compared = []
    for number, pair in enumerate(pairs):
        if pair[0].messages == pair[1].messages:
            compared.append(_Compared(pair[0].case, 0, 0))
            continue
        before, after = results.get(number, (None, None))
        if not before or not after:
            break
        if before.invalid and after.invalid:
            continue
        compared.append(_Compared(pair[0].case, before.grade.value, after.grade.value, (before.answer, after.answer)))
    return compared


def _by_agreement(pairs: Sequence[tuple[Trial, Trial]], replayer: Replayer) -> list[_Compared]:
    """Grade each side's best example as if it were the answer."""
    answered = [
        (trial.case, next((context.response or "" for context in trial.contexts if context.kind == "example"), ""))
        for pair in pairs
        for trial in pair
    ]
    grades = [grade.value if grade else 0.0 for grade in replayer.match.grade(answered)]
    return [_Compared(pair[0].case, old, new) for pair, old, new in zip(pairs, grades[::2], grades[1::2], strict=True)]


def _decide(compared: Sequence[_Compared], method: Method, settings: GateSettings) -> Gate:
    gain, sessions = _gain(compared), len({item.case.session for item in compared})
    by_task, by_tenant = (_gains_by(compared, name) for name in ("task", "tenant"))
    found = f"the gain by {method} is {gain:+.2f} on {plural(len(compared), 'held-out interaction')}"
    enough = sessions >= settings.min_sessions
    answered = [item for item in compared if item.answers]
    verdict: Verdict = "unverified"
    if _gain(compared, level=0.9).high < 0:
        verdict, reason = "fail", f"{found}, which is worse than what is serving"
    elif harmed := _harmed_part(compared, settings):
        verdict, reason = "fail", f"{found}, but it is worse for {harmed}"
    elif method != "replay":
        reason = f"{found}, with too few calls left to generate answers"
    elif not enough:
        reason = f"{found}, but those are {sessions} sessions and a pass needs {settings.min_sessions}"
    elif gain.low < -settings.margin:
        reason = f"{found}, which does not rule out a loss of more than {settings.margin:g}"
    elif answered and not any(item.after for item in answered):
        reason = f"{found}, but no answer was graded right"
    else:
        verdict, reason = "pass", found
    answered.sort(key=lambda item: -abs(item.after - item.before))
    changes = [Change(i.case.id, *i.answers, i.after - i.before) for i in answered if i.answers and i.after != i.before]
    no_worse = enough and verdict != "fail" and gain.low >= -settings.margin
    return Gate(
        verdict,
        reason,
        method,
        len(compared),
        sessions,
        gain,
        by_task,
        by_tenant,
        0,
        changes[:_SHOWN_CHANGES],
        no_worse,
    )


def _gain(compared: Sequence[_Compared], level: float = 0.95) -> Interval:
    gains = np.array([item.after - item.before for item in compared])
    gain = mean_interval(gains, [item.case.session for item in compared], level=level)
    return Interval(gain.mean, max(gain.low, -1.0), min(gain.high, 1.0))


def _parts(compared: Sequence[_Compared], name: str) -> dict[str, list[_Compared]]:
    parts = defaultdict(list)
    for item in compared:
        parts[getattr(item.case.asker, name) or "(none)"].append(item)
    return parts


def _gains_by(compared: Sequence[_Compared], name: str) -> dict[str, Interval]:
    return {part: _gain(items) for part, items in sorted(_parts(compared, name).items())}


def _harmed_part(compared: Sequence[_Compared], settings: GateSettings) -> str | None:
    """A gain elsewhere does not excuse a clear loss for one task or tenant that has enough sessions of its own."""
    for name in ("task", "tenant"):
        for part, items in _parts(compared, name).items():
            if len({item.case.session for item in items}) >= settings.min_sessions and _gain(items, 0.99).high < 0:
                return f"{name} {part}"
    return None
