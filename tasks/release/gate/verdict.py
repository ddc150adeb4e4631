"""Compare a candidate with what is serving, and give a verdict."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Literal

from afterword.core.hashing import digest
from afterword.core.steps import Step
from afterword.core.summary import plural
from afterword.settings.batch import GateSettings
from afterword.tasks.grading.intervals import Interval, gain_interval
from afterword.tasks.learn.replay import Replayer
from afterword.tasks.release.gate.comparison import Arm, Compared, Method, Pairs, by_agreement, by_replay, compare_all

Verdict = Literal["pass", "unverified", "fail"]

_SHOWN_CHANGES = 5
_MOST_LOST = 10
_LEAST_FOR_A_PART = 5
# Fewer rejected requests may each have a fault of their own.
_LEAST_REJECTED = 3


@dataclass(frozen=True)
class Change:
    """A step whose answer differs between the two sides."""

    interaction_id: str
    before: str
    after: str
    gain: float


@dataclass(frozen=True)
class Agreement:
    """How far a step's best example has its answer, on average. It says nothing of what the model makes of that."""

    candidate: float
    similarity: float
    serving: float | None


@dataclass(frozen=True)
class GateResult:
    verdict: Verdict
    reason: str
    method: Method | None = None
    interactions: int = 0
    sessions: int = 0
    held_out: bool = True
    """If not, the candidate has learned from the steps, and each was answered without what came from it."""
    gain: Interval | None = None
    """In the grades of generated answers, as are `by_task` and `by_tenant`."""
    by_task: Mapping[str, Interval] = field(default_factory=dict)
    by_tenant: Mapping[str, Interval] = field(default_factory=dict)
    agreement: Agreement | None = None
    unreplayable: int = 0
    rejected: int = 0
    changes: Sequence[Change] = ()
    no_worse: bool = False
    """Whether `method` showed no loss, or one that is surely within the margin."""
    lost: Sequence[str] = ()
    """After a loss too clear to be chance, the marks of the steps on which it did worst."""
    pinned_by: Method | None = None
    """How the pinned steps were checked. They are not once the comparison has failed it."""
    doubted: int = 0
    episodes: bool = False
    """Whether whole episodes were played, and not single steps answered again."""

    def is_decisive(self, settings: GateSettings) -> bool:
        """Whether a holdout showed a clear loss, or had the sessions and the calls that a pass would have needed."""
        if self.verdict == "fail":
            return self.held_out and bool(self.lost)
        return self.held_out and self.method == "replay" and self.sessions >= settings.min_sessions

    def lines(self) -> Iterator[str]:
        yield f"Gate: {self.verdict}, because {self.reason}."
        for name, parts in (("task", self.by_task), ("tenant", self.by_tenant)):
            yield from (f"  {name} {part}: {gain:+.2f}" for part, gain in parts.items() if len(parts) > 1)
        if self.unreplayable:
            yield f"  {plural(self.unreplayable, 'turn')} could not be replayed (images or files)."
        if self.rejected:
            yield f"  {plural(self.rejected, 'logged request')} left out, which the endpoint rejects."
        if self.doubted:
            yield f"  {plural(self.doubted, 'good rating')} left out, which similar cases contradict."


@dataclass(frozen=True)
class Sides:
    serving: Arm
    candidate: Arm
    similarity: Arm
    held_out: bool
    first: bool
    """Whether no example is serving yet."""


def mark_of(step: Step) -> str:
    """Names a step in a record that outlasts its erasure."""
    return digest(step.key, length=16)


def run_gate(steps: Sequence[Step], sides: Sides, replayer: Replayer, settings: GateSettings) -> GateResult:
    """Replays as many steps as the budget pays for. If those are too few, the retrieved examples can fail it too."""
    if not steps:
        return GateResult("unverified", "no new interaction could be compared", held_out=False)
    pairs = list(zip(sides.serving(steps), sides.candidate(steps), strict=True))
    compared, finished = by_replay(pairs, replayer)
    answered, left_out = any(i.answers for i in compared), {step.key for step in steps} - {i.step.key for i in compared}
    rejected = len(left_out & replayer.rejected)
    if not answered and rejected >= _LEAST_REJECTED:
        raise replayer.models.target.rejection_error()
    gate = _by_answers(compared, sides, settings) if answered or (finished and not rejected) else None
    if gate is None or (gate.verdict != "fail" and not finished and gate.sessions < settings.min_sessions):
        other = _by_examples(pairs, sides, replayer, settings)
        gate = replace(gate, agreement=other.agreement) if gate and other.verdict != "fail" else other
    return replace(gate, held_out=sides.held_out, rejected=rejected)


def judge_episodes(compared: Sequence[Compared], sides: Sides, settings: GateSettings) -> GateResult:
    found = f"the gain in whole episodes is {_lead(compared):+.2f} on {plural(len(compared), 'held-out session')}"
    return replace(_by_answers(compared, sides, settings, found), episodes=True)


def check_pinned(
    gate: GateResult, pinned: Sequence[Step], serving: Arm, candidate: Arm, replayer: Replayer
) -> GateResult:
    """Fail the candidate if it gets wrong a pinned step that is right now."""
    if not pinned or gate.verdict == "fail":
        return gate
    compared, method = compare_all(list(zip(serving(pinned), candidate(pinned), strict=True)), replayer)
    gate = replace(gate, pinned_by=method)
    for item in compared:
        if item.before > 0.5 >= item.after:
            return replace(gate, verdict="fail", reason=f"it breaks the pinned example {item.step.id}", no_worse=False)
    if gate.verdict == "pass" and method != "replay":
        return replace(gate, verdict="unverified", reason="the budget did not reach to the pinned examples")
    return gate


def allowing_for_mended(gate: GateResult, left_out: int) -> GateResult:
    """Only the ratings that a dispute check set aside could show it wrong, so a pass says nothing of it."""
    if gate.verdict != "pass" or not left_out:
        return gate
    disputed = f"{plural(left_out, 'held-out rating')} that only a dispute check had ruled against"
    return replace(gate, verdict="unverified", reason=f"it left out {disputed}; on the others, {gate.reason}")


def _by_answers(compared: Sequence[Compared], sides: Sides, settings: GateSettings, found: str = "") -> GateResult:
    gain, answered = _lead(compared), [item for item in compared if item.answers]
    found = found or f"the gain by replay is {gain:+.2f} on {_counted(compared, sides)}"
    gate = _judged(compared, "replay", found, "what is serving", settings)
    if gate.verdict != "fail":
        if not sides.held_out:
            doubt = f"and a pass needs {settings.min_sessions} new sessions to hold out"
        elif gate.sessions < settings.min_sessions:
            doubt = f"but those are {plural(gate.sessions, 'session')} and a pass needs {settings.min_sessions}"
        elif gain.low < -settings.margin:
            doubt = f"which does not rule out a loss of more than {settings.margin:g}"
        else:
            doubt = "but no answer was graded right" if answered and not any(i.after for i in answered) else ""
        gate = replace(gate, reason=f"{found}, {doubt}") if doubt else replace(gate, verdict="pass")
    answered.sort(key=lambda item: -abs(item.gain))
    changes = [Change(i.step.id, *i.answers, i.gain) for i in answered if i.answers and i.gain][:_SHOWN_CHANGES]
    by_task, by_tenant = (_gains_by(compared, name) for name in ("task", "tenant"))
    return replace(gate, gain=gain, by_task=by_task, by_tenant=by_tenant, changes=changes)


def _by_examples(pairs: Pairs, sides: Sides, replayer: Replayer, settings: GateSettings) -> GateResult:
    """Any example agrees better than an empty prompt, so a first version is held against plain similarity."""
    similar = sides.similarity([ours.step for _, ours in pairs])
    plain = by_agreement([(theirs, ours) for theirs, (_, ours) in zip(similar, pairs, strict=True)], replayer)
    served = [] if sides.first else by_agreement(pairs, replayer)
    agreement = Agreement(
        fmean(item.after for item in plain),
        fmean(item.before for item in plain),
        fmean(item.before for item in served) if served else None,
    )
    found = (
        f"retrieval agreement is {agreement.candidate:.2f} ({agreement.similarity:.2f} by plain similarity"
        + (f", {agreement.serving:.2f} by what is serving" if served else "")
        + f") on {_counted(plain, sides)}"
    )
    if served:
        gate = _judged(served, "retrieval agreement", found, "what is serving", settings)
    else:
        # A refusal would serve nothing at all, and not plain similarity, so only a clear loss is one.
        lenient = settings.model_copy(update={"margin": 1})
        gate = _judged(plain, "retrieval agreement", found, "plain similarity", lenient)
    reason = gate.reason if gate.verdict == "fail" else f"no answers were generated; {found}"
    return replace(gate, reason=reason, agreement=agreement)


def _judged(compared: Sequence[Compared], method: Method, found: str, rival: str, settings: GateSettings) -> GateResult:
    """Fails a loss that is clear, however small, and one beyond the margin, however uncertain."""
    lead, harmed = _lead(compared), _harmed_part(compared)
    gate = GateResult("unverified", found, method, len(compared), len({item.step.session for item in compared}))
    worst = sorted((item for item in compared if item.gain < 0), key=lambda item: item.gain)[:_MOST_LOST]
    lost = [mark_of(item.step) for item in worst]
    if _lead(compared, level=0.9).high < 0:
        return replace(gate, verdict="fail", reason=f"{found}, which is worse than {rival}", lost=lost)
    if harmed:
        return replace(gate, verdict="fail", reason=f"{found}, but it is worse for {harmed}", lost=lost)
    if lead.mean < -settings.margin:
        return replace(gate, verdict="fail", reason=f"{found}, which is worse than {rival}, though perhaps by chance")
    return replace(gate, no_worse=lead.mean >= 0 or lead.low >= -settings.margin)


def _counted(compared: Sequence[Compared], sides: Sides) -> str:
    if sides.held_out:
        return plural(len(compared), "held-out interaction")
    return f"{plural(len(compared), 'interaction')}, each without its own example"


def _lead(compared: Sequence[Compared], level: float = 0.95) -> Interval:
    return gain_interval([item.gain for item in compared], [item.step.session for item in compared], level=level)


def _parts(compared: Sequence[Compared], name: str) -> dict[str, list[Compared]]:
    parts = defaultdict(list)
    for item in compared:
        parts[getattr(item.step.asker, name) or "(none)"].append(item)
    return parts


def _gains_by(compared: Sequence[Compared], name: str) -> dict[str, Interval]:
    return {part: _lead(items) for part, items in sorted(_parts(compared, name).items())}


def _harmed_part(compared: Sequence[Compared]) -> str | None:
    """A gain elsewhere does not excuse a clear loss for one task or tenant."""
    for name in ("task", "tenant"):
        for part, items in _parts(compared, name).items():
            if len({item.step.session for item in items}) >= _LEAST_FOR_A_PART and _lead(items, 0.99).high < 0:
                return f"{name} {part}"
    return None
