"""The grader that `judge` under [utility] names."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from afterword.checks.checker import Checker
from afterword.tasks.grading.custom import CustomGrader, SqlGrader
from afterword.tasks.grading.grader import Grader
from afterword.tasks.grading.llm import LlmGrader
from afterword.tasks.grading.match import MatchGrader
from afterword.tasks.run import Run


@contextmanager
def open_grader(run: Run) -> Iterator[Grader]:
    name, timeout = run.settings.utility.judge, run.settings.utility.checker_timeout
    if name == "llm":
        yield LlmGrader(run.embedder, run.models.judge)
    elif name == "match" and run.settings.models.judge:
        # A judge model that was chosen on purpose also grades the failures that have only a complaint.
        yield LlmGrader(run.embedder, run.models.judge, only_without_reference=True)
    elif name == "match":
        yield MatchGrader(run.embedder)
    else:
        checker = Checker(name, run.workspace, timeout)
        with closing(checker):
            checker.start()
            yield (SqlGrader if name == "sql" else CustomGrader)(run.embedder, checker)
