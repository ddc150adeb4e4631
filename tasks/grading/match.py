"""Compare an answer with the known ones, by the grader for their kind. It makes no LLM call."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import TypeVar

import numpy as np

from afterword.core.formats import format_fault
from afterword.core.steps import NO_ACTION, Action, Step
from afterword.retrieval.arrays import Rows
from afterword.retrieval.encoder import Vectors
from afterword.tasks.grading.code import CodeGrader
from afterword.tasks.grading.grader import Answered, Grade, Grader, Similarity
from afterword.tasks.grading.label import LabelGrader
from afterword.tasks.grading.structured import JsonGrader
from afterword.tasks.grading.text import TextGrader
from afterword.tasks.grading.tools import ToolsGrader
from afterword.tasks.models.embedder import Embedder

Item = TypeVar("Item")
Result = TypeVar("Result")

_NO_CALL = Grade(0.0, "It must answer the user, and call no tool.")


class MatchGrader(Grader):
    def __init__(self, embedder: Embedder) -> None:
        prose = TextGrader(embedder)
        self._kinds = [ToolsGrader(prose), JsonGrader(prose), CodeGrader(), LabelGrader(), prose]
        """An answer whose kind is not settled goes to the first that recognises it. Prose, which takes any, is last."""

    def kind_of(self, action: Action) -> Grader:
        return next(k for k in self._kinds if (k.name == action.kind if action.kind else k.recognises(action)))

    def key(self, action: Action) -> str:
        return self.kind_of(action).key(action)

    def parts(self, action: Action) -> frozenset[str]:
        return self.kind_of(action).parts(action)

    def difference(self, good: Action, given: Action) -> str | None:
        return self.kind_of(good).difference(good, given) if good and given else None

    def similarity(self, actions: Sequence[Action]) -> Similarity:
        """A label is compared with prose as prose."""
        kinds = np.array([self._kinds.index(self.kind_of(action)) for action in actions])
        structured = np.array([kind.structured for kind in self._kinds])[kinds]

        @cache
        def similarity_by(kind: int) -> Similarity:
            """A few answers of code must not cost the parsing of a whole log of prose."""
            grader = self._kinds[kind]
            wanted = kinds == kind if grader.structured else ~structured
            return grader.similarity(
                [action if own else NO_ACTION for action, own in zip(actions, wanted, strict=True)]
            )

        def compare(left: Rows, right: Rows) -> Vectors:
            mixed = np.where(structured[left, None] | structured[right], -1, len(self._kinds) - 1)
            kind_of_pair = np.where(kinds[left, None] == kinds[right], kinds[right], mixed)
            alike = np.zeros(kind_of_pair.shape, dtype=np.float32)
            for kind in range(len(self._kinds)):
                if (own := kind_of_pair == kind).any():
                    alike[own] = similarity_by(kind)(left, right)[own]
            return alike

        return compare

    def match(self, pairs: Sequence[tuple[Action, Action]]) -> list[float]:
        """0 without an answer or a reference."""
        kinds = [self.kind_of(known) if known and answer.written.strip() else None for answer, known in pairs]
        return [value or 0.0 for value in _by_kind(kinds, pairs, lambda kind, own: kind.match(own))]

    def can_verify(self, step: Step) -> bool:
        return bool(step.good or step.better)

    def grade(self, answered: Sequence[Answered]) -> list[Grade | None]:
        """Where only a bad answer is known, another one is half right at best, if it is in the requested format."""
        answered = [
            _by_move(step, answer) if step.better and not step.good else (step, answer) for step, answer in answered
        ]
        kinds = [self.kind_of(step.good) if step.good and answer.written.strip() else None for step, answer in answered]
        grades = _by_kind(kinds, answered, lambda kind, own: kind.grade(own))
        unknown = [n for n, (step, answer) in enumerate(answered) if not step.good and answer.written.strip()]
        repeats = self.match([(answered[n][1], answered[n][0].bad) for n in unknown])
        for number, repeat in zip(unknown, repeats, strict=True):
            step, answer = answered[number]
            wanted = None if answer.tool_calls else step.response_format
            fault = format_fault(answer.text, wanted) if wanted else None
            grades[number] = Grade(0.0, fault) if fault else Grade((1 - repeat) / 2)
        out_of_turn = (answer.tool_calls and step.good and not step.good.tool_calls for step, answer in answered)
        return [_NO_CALL if wrong else grade or Grade(0.0) for grade, wrong in zip(grades, out_of_turn, strict=True)]


def _by_move(step: Step, answer: Action) -> Answered:
    """Another episode's values say nothing of this one's."""
    return replace(step, good=step.better, bad=step.bad.move), answer.move


def _by_kind(
    kinds: Sequence[Grader | None], items: Sequence[Item], work: Callable[[Grader, list[Item]], Sequence[Result]]
) -> list[Result | None]:
    results = {
        kind: iter(work(kind, [item for item, own in zip(items, kinds, strict=True) if own is kind]))
        for kind in dict.fromkeys(filter(None, kinds))
    }
    return [next(results[kind]) if kind else None for kind in kinds]
