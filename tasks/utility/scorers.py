"""Measure how near a prompt brings the target to a case's good response, and to its bad one."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from afterword.errors import ModelError
from afterword.progress import log
from afterword.settings.learning import UtilitySettings
from afterword.tasks.cases.case import Case
from afterword.tasks.llm.backend import Continuation
from afterword.tasks.llm.client import Llm
from afterword.tasks.utility.replay import Replayer, Trial


@dataclass(frozen=True, slots=True)
class Pull:
    """A side is None where the case has no such response, or the call was not made."""

    good: float | None = None
    bad: float | None = None


class Scorer(Protocol):
    name: str

    def calls_for(self, case: Case) -> int: ...

    def pulls(self, trials: Sequence[Trial]) -> list[Pull]: ...


class LikelihoodScorer:
    """The log-probability per token of each known response."""

    name = "likelihood"

    def __init__(self, target: Llm) -> None:
        self._target = target

    def calls_for(self, case: Case) -> int:
        return bool(case.good) + bool(case.bad)

    def pulls(self, trials: Sequence[Trial]) -> list[Pull]:
        known = [(trial.messages, (trial.case.good, trial.case.bad)) for trial in trials]
        asked = [Continuation(messages, text) for messages, texts in known for text in texts if text]
        scores = (score.per_token if score else None for score in self._target.score(asked))
        return [Pull(*(next(scores) if text else None for text in texts)) for _, texts in known]


class ReplayScorer:
    """The grade of a fresh answer, and how far that answer repeats the bad response."""

    name = "replay"

    def __init__(self, replayer: Replayer) -> None:
        self._replayer = replayer

    def calls_for(self, case: Case) -> int:
        return self._replayer.calls_per_trial

    def pulls(self, trials: Sequence[Trial]) -> list[Pull]:
        attempts = [attempt if attempt and not attempt.invalid else None for attempt in self._replayer.run(trials)]
        answered = [
            (attempt.answer if attempt else "", t.case.bad) for t, attempt in zip(trials, attempts, strict=True)
        ]
        pulls = []
        for trial, attempt, repeats in zip(trials, attempts, self._replayer.match.likeness(answered), strict=True):
            good = attempt.grade.value if attempt and self._replayer.judge.can_verify(trial.case) else None
            pulls.append(Pull(good, repeats if attempt and trial.case.bad else None))
        return pulls


def choose_scorer(settings: UtilitySettings, replayer: Replayer) -> Scorer:
    target = replayer.llms.target
    if settings.scorer == "replay":
        return ReplayScorer(replayer)
    if target.can_score():
        return LikelihoodScorer(target)
    cause = f"{target.settings.base_url} cannot score a given response"
    if settings.scorer == "likelihood" and not replayer.llms.cap.reached:
        raise ModelError(f"{cause}.", 'Set `scorer` under [utility] to "auto" or "replay".')
    log.info("%s, so utility is measured by replay.", cause)
    return ReplayScorer(replayer)
