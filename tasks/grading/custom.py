"""Grade answers by running a checker on them: the user's own, or the one for SQL."""

from collections.abc import Sequence

from afterword.checks.checker import Checker, interaction_of
from afterword.core.progress import log
from afterword.core.steps import Action, Step
from afterword.tasks.grading.grader import Answered, Grade
from afterword.tasks.grading.match import MatchGrader
from afterword.tasks.models.embedder import Embedder


class CustomGrader(MatchGrader):
    reads_whole_answers = True

    def __init__(self, embedder: Embedder, checker: Checker) -> None:
        super().__init__(embedder)
        self._checker = checker

    def checks(self, step: Step) -> bool:
        """The others are graded by match."""
        return True

    def can_verify(self, step: Step) -> bool:
        return self.checks(step) or super().can_verify(step)

    def grade(self, answered: Sequence[Answered]) -> list[Grade | None]:
        matched = iter(super().grade([(step, answer) for step, answer in answered if not self.checks(step)]))
        return [self._checked(step, answer) if self.checks(step) else next(matched) for step, answer in answered]

    def _checked(self, step: Step, answer: Action) -> Grade:
        result = self._checker.check(answer.stored, interaction_of(step))
        return Grade(result.value, result.feedback)


class SqlGrader(CustomGrader):
    """Not every answer of a log need be a query. An interaction that names a missing database is an error."""

    _warned = False

    def checks(self, step: Step) -> bool:
        return bool(step.metadata.get("database"))

    def grade(self, answered: Sequence[Answered]) -> list[Grade | None]:
        if not self._warned and (other := next((step for step, _ in answered if not self.checks(step)), None)):
            self._warned = True
            log.warning("Interactions with no `metadata.database`, such as %s, are graded by match.", other.id)
        return super().grade(answered)
