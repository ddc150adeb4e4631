"""Grade two prompts for the same step: by generating both answers, or with no call, by their best examples."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from afterword.core.steps import NO_ACTION, Action, Step
from afterword.tasks.grading.grader import Answered
from afterword.tasks.learn.replay import Attempt, Replayer, Trial

Method = Literal["replay", "retrieval agreement"]
Arm = Callable[[Sequence[Step]], list[Trial]]
"""Composes the prompts of one side of the comparison."""
Pairs = Sequence[tuple[Trial, Trial]]
"""The serving version's prompt, and the candidate's."""


@dataclass(frozen=True)
class Compared:
    step: Step
    before: float
    after: float
    answers: tuple[str, str] | None = None

    @property
    def gain(self) -> float:
        return self.after - self.before


def compare_all(pairs: Pairs, replayer: Replayer) -> tuple[list[Compared], Method]:
    """By replay, if the budget reaches to every pair."""
    compared, finished = by_replay(pairs, replayer)
    if finished:
        return compared, "replay"
    return by_agreement(pairs, replayer), "retrieval agreement"


def by_replay(pairs: Pairs, replayer: Replayer) -> tuple[list[Compared], bool]:
    """Also returns whether the calls reached to the end. It stops where they run out, so that ties are not favoured.

    The same prompt on both sides is a tie and costs nothing. A request that the endpoint rejects as it is served
    now is left out; one that it rejects only with the candidate's contexts is a wrong answer.
    """
    differing = [number for number, pair in enumerate(pairs) if not _is_tie(*pair)]
    results: dict[int, Sequence[Attempt | None]] = {}
    size = max(1, replayer.models.budget.left // (2 * replayer.calls_per_trial))
    for start in range(0, len(differing), size):
        block = differing[start : start + size]
        attempts = replayer.run([trial for number in block for trial in pairs[number]])
        results |= {number: attempts[2 * place : 2 * place + 2] for place, number in enumerate(block)}
        if None in attempts:
            break
    compared = []
    for number, pair in enumerate(pairs):
        if _is_tie(*pair):
            compared.append(Compared(pair[0].step, 0, 0))
            continue
        before, after = results.get(number, (None, None))
        if not before or not after:
            return compared, False
        if before.invalid or after.failed:
            continue
        compared.append(
            Compared(pair[0].step, before.grade.value, after.grade.value, (before.answer.written, after.answer.written))
        )
    return compared, True


def _is_tie(before: Trial, after: Trial) -> bool:
    return before.guide is after.guide and before.messages == after.messages


def by_agreement(pairs: Pairs, replayer: Replayer) -> list[Compared]:
    """Grade each side's best example as if it were the answer."""
    answered = [_best_example(trial) for pair in pairs for trial in pair]
    grades = [grade.value if grade else 0.0 for grade in replayer.matcher.grade(answered)]
    return [Compared(pair[0].step, old, new) for pair, old, new in zip(pairs, grades[::2], grades[1::2], strict=True)]


def _best_example(trial: Trial) -> Answered:
    """An agent's example has its own episode's values, so only its move counts.

    A contrast was found by similarity, so grading by it would favour plain similarity.
    """
    step, shown = trial.step, (Action(c.response or "", c.tool_calls) for c in trial.contexts if c.kind == "example")
    best = next(shown, NO_ACTION)
    return (
        (replace(step, good=step.good.move, bad=step.bad.move, contrast=None), best.move)
        if step.of_agent
        else (step, best)
    )
