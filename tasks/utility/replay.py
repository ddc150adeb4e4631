"""Answer logged cases again with other contexts, through the real composer, and have the answers graded."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field

from afterword.composer import render
from afterword.contexts import Context
from afterword.messages import Message
from afterword.settings.layout import Layout
from afterword.tasks.cases.answers import canonical
from afterword.tasks.cases.case import Case, Key
from afterword.tasks.embedding.embedder import Embedder
from afterword.tasks.llm.backend import Request
from afterword.tasks.llm.client import Llms
from afterword.tasks.utility.checker import CheckerJudge
from afterword.tasks.utility.judges import Grade, Judge, LlmJudge, MatchJudge
from afterword.tasks.utility.requests import replayed_parameters
from afterword.tasks.utility.sql_judge import SqlJudge
from afterword.tasks.warehouse.runs import Run
from afterword.text import estimate_tokens

# Reply limits are rounded up to this, so that a local model can batch them.
_TOKEN_STEP = 32
# With this many cases rejected and none answered, the rest are not tried.
_PATIENCE = 50
_PROBES = 3
_ECHOED = Grade(0.0, "It repeats the instruction instead of following it.")


@dataclass(frozen=True, slots=True)
class Trial:
    case: Case
    contexts: Sequence[Context]
    layout: Layout

    @property
    def messages(self) -> list[Message]:
        return render(self.case.messages, self.contexts, self.layout)


@dataclass(frozen=True, slots=True)
class Attempt:
    answer: str
    grade: Grade
    invalid: bool = False
    """The model would not take the request as it was logged."""
    failed: bool = False
    """The reason was a fault of the endpoint's, and not of the prompt."""


@dataclass(frozen=True)
class Replayer:
    """Keeps the logged history and parameters. It never runs a tool: a call to one is no answer."""

    llms: Llms
    judge: Judge
    match: MatchJudge
    answered: set[Key] = field(default_factory=set)
    rejected: set[Key] = field(default_factory=set)
    """The cases whose every request so far the endpoint has rejected."""

    @property
    def calls_per_trial(self) -> int:
        return 1 + self.judge.calls_per_answer

    def run(self, trials: Sequence[Trial]) -> list[Attempt | None]:
        """None where the budget ran out. A prompt too long for the model is a wrong answer."""
        requests = [self._request(trial.case, trial.messages) for trial in trials]
        replies = {n: reply for n, reply in enumerate(self.llms.target.complete(requests)) if reply is not None}
        self.answered.update(trials[number].case.key for number, reply in replies.items() if not reply.error)
        self.rejected.update(trials[number].case.key for number in replies)
        self.rejected.difference_update(self.answered)
        if len(self.rejected) >= _PATIENCE:
            self.llms.target.check_rejections()
        grades = self.judge.grade([(trials[number].case, reply.text) for number, reply in replies.items()])
        attempts: list[Attempt | None] = [None] * len(trials)
        for (number, reply), grade in zip(replies.items(), grades, strict=True):
            grade = _ECHOED if grade and _echoes(reply.text, trials[number]) else grade
            attempts[number] = (
                Attempt(reply.text, grade, bool(reply.error), reply.finish == "failed") if grade else None
            )
        return attempts

    def check_rejections(self, log: Sequence[Case] = ()) -> None:
        """Raise if a model has rejected all its requests. A few more of the `log` show if those were just odd."""
        others = [case for case in log if case.key not in self.rejected and case.replayable] if self.rejected else []
        spread = others[:: max(1, len(others) // _PROBES)][:_PROBES]
        self.llms.target.check_rejections([self._request(case, case.messages) for case in spread])
        self.llms.writer.check_rejections()
        self.llms.judge.check_rejections()

    def _request(self, case: Case, messages: Sequence[Message]) -> Request:
        return Request(messages, self._max_tokens(case), options=replayed_parameters(case))

    def _max_tokens(self, case: Case) -> int:
        limit = self.llms.target.settings.max_tokens
        if self.judge.reads_whole_answers or not case.good:
            return limit
        return min(limit, -(-(estimate_tokens(case.good) * 3 // 2 + 8) // _TOKEN_STEP) * _TOKEN_STEP)


def _echoes(answer: str, trial: Trial) -> bool:
    """An instruction quotes the right words, so a copy of it would otherwise pass for a right answer."""
    given, known = canonical(answer), canonical(trial.case.good or "")
    quoted = (canonical(context.text) for context in trial.contexts if context.kind == "instruction")
    return any(text in given and text not in known for text in quoted)


@contextmanager
def open_replayer(run: Run, llms: Llms, embedder: Embedder) -> Iterator[Replayer]:
    settings, match = run.settings, MatchJudge(embedder)
    name = settings.utility.judge
    if name == "llm":
        yield Replayer(llms, LlmJudge(llms.judge, match), match)
    elif name == "match":
        # A judge model that was chosen on purpose also grades the failures that have only a complaint.
        chosen = settings.models.judge is not None
        yield Replayer(llms, LlmJudge(llms.judge, match, only_without_reference=True) if chosen else match, match)
    else:
        workspace, timeout = run.workspace, settings.utility.checker_timeout
        checker = SqlJudge(workspace, timeout, match) if name == "sql" else CheckerJudge(name, workspace, timeout)
        with closing(checker):
            checker.start()
            yield Replayer(llms, checker, match)
