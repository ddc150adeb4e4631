"""Answer logged steps again with other contexts, through the real composer, and have the answers graded."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from afterword.core.contexts import Context
from afterword.core.messages import Message
from afterword.core.steps import Action, Key, Step
from afterword.core.text import canonical, estimate_tokens
from afterword.retrieval.composer import render
from afterword.retrieval.decoding.guide import Guide
from afterword.settings.layout import Layout
from afterword.tasks.grading.choosing import open_grader
from afterword.tasks.grading.grader import Grade, Grader
from afterword.tasks.grading.match import MatchGrader
from afterword.tasks.learn.requests import replayed_parameters
from afterword.tasks.models.backend import Reply, Request
from afterword.tasks.models.client import Models
from afterword.tasks.run import Run

# Reply limits are rounded up to this, so that a local model can batch them.
_TOKEN_STEP = 32
# With this many steps rejected and none answered, the rest are not tried.
_PATIENCE = 50
_PROBES = 3
_ECHOED = Grade(0.0, "It repeats the instruction instead of following it.")


@dataclass(frozen=True, slots=True)
class Trial:
    step: Step
    contexts: Sequence[Context]
    layout: Layout
    guide: Guide | None = None

    @property
    def messages(self) -> list[Message]:
        return render(self.step.messages, self.contexts, self.layout)


@dataclass(frozen=True, slots=True)
class Attempt:
    answer: Action
    grade: Grade
    invalid: bool = False
    """The model would not take the request as it was logged."""
    failed: bool = False
    """The reason was a fault of the endpoint's, and not of the prompt."""


@dataclass(frozen=True)
class Replayer:
    """Keeps the logged history and parameters. It never runs a tool: the call is the answer."""

    models: Models
    grader: Grader
    matcher: MatchGrader
    """Compares answers with no call, whatever `grader` is."""
    answered: set[Key] = field(default_factory=set)
    rejected: set[Key] = field(default_factory=set)
    """The steps whose every request so far the endpoint has rejected."""

    @property
    def calls_per_trial(self) -> int:
        return 1 + self.grader.calls_per_answer

    def run(self, trials: Sequence[Trial]) -> list[Attempt | None]:
        """None where the budget ran out. A prompt too long for the model is a wrong answer."""
        requests = [self._request(trial.step, trial.messages, trial.guide) for trial in trials]
        replies = {n: reply for n, reply in enumerate(self.models.target.complete(requests)) if reply is not None}
        self.answered.update(trials[number].step.key for number, reply in replies.items() if not reply.error)
        self.rejected.update(trials[number].step.key for number in replies)
        self.rejected.difference_update(self.answered)
        if len(self.rejected) >= _PATIENCE:
            self.models.target.check_rejections()
        answers = {number: _answer(reply, trials[number].step) for number, reply in replies.items()}
        grades = self.grader.grade([(trials[number].step, answer) for number, answer in answers.items()])
        attempts: list[Attempt | None] = [None] * len(trials)
        for (number, reply), grade in zip(replies.items(), grades, strict=True):
            if grade:
                grade = _ECHOED if _echoes(reply.text, trials[number]) else grade
                attempts[number] = Attempt(answers[number], grade, bool(reply.error), reply.finish == "failed")
        return attempts

    def check_rejections(self, log: Sequence[Step] = ()) -> None:
        """Raise if a model has rejected all its requests. A few more of the `log` show if those were just odd."""
        others = [step for step in log if step.key not in self.rejected and step.replayable] if self.rejected else []
        spread = others[:: max(1, len(others) // _PROBES)][:_PROBES]
        self.models.target.check_rejections([self._request(step, step.messages) for step in spread])
        self.models.writer.check_rejections()
        self.models.judge.check_rejections()

    def _request(self, step: Step, messages: Sequence[Message], guide: Guide | None = None) -> Request:
        return Request(messages, self._max_tokens(step), options=replayed_parameters(step), guide=guide)

    def _max_tokens(self, step: Step) -> int:
        limit = self.models.target.settings.max_tokens
        if self.grader.reads_whole_answers or not step.good or step.tools:
            return limit
        # Punctuation takes more tokens than words of the same length do.
        tokens = estimate_tokens(step.good.text) * (1 + self.matcher.kind_of(step.good).structured)
        return min(limit, -(-(tokens * 3 // 2 + 8) // _TOKEN_STEP) * _TOKEN_STEP)


def _answer(reply: Reply, step: Step) -> Action:
    """In a task of code, an answer that looks like a label is code too."""
    if reply.tool_calls:
        return Action(reply.text, tuple(reply.tool_calls))
    return Action(reply.text, kind="code" if (step.good or step.bad).kind == "code" else None)


def _echoes(answer: str, trial: Trial) -> bool:
    """An instruction quotes the right words, so a copy of it would otherwise pass for a right answer."""
    given, known = canonical(answer), canonical(trial.step.good.text)
    quoted = (canonical(context.text) for context in trial.contexts if context.kind == "instruction")
    return any(text in given and text not in known for text in quoted)


@contextmanager
def open_replayer(run: Run) -> Iterator[Replayer]:
    with open_grader(run) as grader:
        yield Replayer(run.models, grader, MatchGrader(run.embedder))
