"""Play whole episodes in the user's environment, with each side's contexts."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from numbers import Real
from typing import Any, Self

from afterword.checks.user_code import load_function
from afterword.core.errors import AfterwordError, InputError
from afterword.core.messages import Message, query_of
from afterword.core.steps import Action, Step
from afterword.core.values import mapping
from afterword.tasks.grading.grader import Grade
from afterword.tasks.learn.replay import Attempt, Trial
from afterword.tasks.learn.requests import replayed_parameters
from afterword.tasks.models.backend import Request
from afterword.tasks.release.gate.comparison import Arm, Compared
from afterword.tasks.run import Run


class _Stop(BaseException):
    """Ends an episode from within a call, past any `except Exception` of the environment's."""

    def __init__(self, score: float | None, error: Exception | None = None) -> None:
        self.score, self.error = score, error


@dataclass(frozen=True)
class Environment:
    run: Run
    function: Callable[..., Any]

    @classmethod
    def of(cls, run: Run) -> Self | None:
        name = run.settings.gate.environment
        return cls(run, load_function(name, run.workspace, setting="gate.environment")) if name else None

    def compare(self, steps: Sequence[Step], serving: Arm, candidate: Arm) -> list[Compared]:
        """One episode on each side for each session of `steps`, while the calls last."""
        compared = []
        for step in {step.session: step for step in steps}.values():
            if not (before := self.play(step, serving)) or not (after := self.play(step, candidate)):
                break
            answers = before[1].answer.written, after[1].answer.written
            compared.append(Compared(step, before[1].grade.value, after[1].grade.value, answers))
        return compared

    def play(self, step: Step, arm: Arm) -> tuple[Trial, Attempt] | None:
        """The episode's last prompt, its last action and its score. None if the calls ran out."""
        played: list[tuple[Trial, Action]] = []

        def agent(messages: Sequence[Message], tools: Sequence[Any] | None = None) -> Message:
            if len(played) >= self.run.settings.gate.max_steps:
                raise _Stop(0.0)
            try:
                played.append(self._act(step, messages, tools, arm))
            except AfterwordError as error:
                raise _Stop(None, error) from None
            return played[-1][1].message(f"call_{len(played)}")

        try:
            score = self._score(step, agent)
        except _Stop as stop:
            if stop.error:
                raise stop.error from None
            if stop.score is None:
                return None
            score = stop.score
        trial, action = played[-1] if played else (arm([step])[0], Action())
        return trial, Attempt(action, Grade(score))

    def _score(self, step: Step, agent: Callable[..., Message]) -> float:
        opening = list(takewhile(lambda message: message.get("role") != "assistant", step.messages))
        episode = {"id": step.asker.session_id or step.id, "messages": opening, "metadata": step.metadata}
        name, remedy = self.run.settings.gate.environment, "It must play one episode, and return a score from 0 to 1."
        try:
            score = self.function(agent, json.loads(json.dumps(episode)))
        except Exception as error:
            raise InputError(f"{name} failed on {episode['id']}: {type(error).__name__}: {error}", remedy) from error
        if not isinstance(score, Real) or not 0 <= float(score) <= 1:
            raise InputError(f"{name} returned {score!r:.80} for {episode['id']}.", remedy)
        return float(score)

    def _act(self, step: Step, messages: Sequence[Message], tools: Any, arm: Arm) -> tuple[Trial, Action]:
        logged = mapping(step.metadata.get("request"))
        request = (
            {"api": "chat"}
            | (logged if logged.get("api", "chat") == "chat" else {})
            | {"tools": tools, "tool_choice": None}
        )
        now = replace(step, query=query_of(messages), history=list(messages), metadata={"request": request})
        [trial], target = arm([now]), self.run.models.target
        [reply] = target.complete(
            [Request(trial.messages, target.settings.max_tokens, options=replayed_parameters(now))]
        )
        if reply is None:
            raise _Stop(None)
        return trial, Action(reply.text, tuple(reply.tool_calls))
