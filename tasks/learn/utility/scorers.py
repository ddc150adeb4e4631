"""Measure how near a prompt brings the target to a step's good response, and to its bad one."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from afterword.core.errors import ModelError
from afterword.core.progress import log
from afterword.core.steps import NO_ACTION, Step
from afterword.settings.batch import UtilitySettings
from afterword.tasks.learn.replay import Replayer, Trial
from afterword.tasks.models.backend import Continuation
from afterword.tasks.models.client import Llm


@dataclass(frozen=True, slots=True)
class Scores:
    """A side is None where the step has no such response, or the call was not made."""

    good: float | None = None
    bad: float | None = None


class Scorer(Protocol):
    name: str

    def calls_for(self, step: Step) -> int: ...

    def scores(self, trials: Sequence[Trial]) -> list[Scores]: ...


class LikelihoodScorer:
    """The log-probability per token of each known response."""

    name = "likelihood"

    def __init__(self, target: Llm) -> None:
        self._target = target

    def calls_for(self, step: Step) -> int:
        return bool(step.good) + bool(step.bad)

    def scores(self, trials: Sequence[Trial]) -> list[Scores]:
        known = [(trial.messages, (trial.step.good.written, trial.step.bad.written)) for trial in trials]
        asked = [Continuation(messages, text) for messages, texts in known for text in texts if text]
        per_token = (score.per_token if score else None for score in self._target.score(asked))
        return [Scores(*(next(per_token) if text else None for text in texts)) for _, texts in known]


class ReplayScorer:
    """The grade of a fresh answer, and how far that answer repeats the bad response."""

    name = "replay"

    def __init__(self, replayer: Replayer) -> None:
        self._replayer = replayer

    def calls_for(self, step: Step) -> int:
        return self._replayer.calls_per_trial

    def scores(self, trials: Sequence[Trial]) -> list[Scores]:
        attempts = [attempt if attempt and not attempt.invalid else None for attempt in self._replayer.run(trials)]
        answered = [
            (attempt.answer if attempt else NO_ACTION, t.step.bad) for t, attempt in zip(trials, attempts, strict=True)
        ]
        scores = []
        for trial, attempt, repeats in zip(trials, attempts, self._replayer.matcher.match(answered), strict=True):
            good = attempt.grade.value if attempt and self._replayer.grader.can_verify(trial.step) else None
            scores.append(Scores(good, repeats if attempt and trial.step.bad else None))
        return scores


def choose_scorer(settings: UtilitySettings, replayer: Replayer) -> Scorer:
    target = replayer.models.target
    if settings.scorer == "replay":
        return ReplayScorer(replayer)
    if target.can_score():
        return LikelihoodScorer(target)
    cause = f"{target.settings.base_url} cannot score a given response"
    if settings.scorer == "likelihood" and not replayer.models.cap.reached:
        raise ModelError(f"{cause}.", 'Set `scorer` under [utility] to "auto" or "replay".')
    log.info("%s, so utility is measured by replay.", cause)
    return ReplayScorer(replayer)
