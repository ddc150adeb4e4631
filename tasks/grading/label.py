"""Labels: answers of a few words, which are right or wrong as a whole."""

import re
from collections.abc import Sequence

from afterword.core.steps import Action
from afterword.core.text import canonical, is_label
from afterword.tasks.grading.grader import Grader


class LabelGrader(Grader):
    name = "label"
    closed = True

    def recognises(self, action: Action) -> bool:
        return is_label(action.text)

    def parts(self, action: Action) -> frozenset[str]:
        return frozenset([canonical(action.text)])

    def match(self, pairs: Sequence[tuple[Action, Action]]) -> list[float]:
        return [_names(canonical(answer.text), canonical(label.text)) for answer, label in pairs]


def _names(answer: str, label: str) -> float:
    """A label within other words is half right: the app may not be able to read it."""
    return 1.0 if answer == label else 0.5 * bool(re.search(rf"(?<!\w){re.escape(label)}(?!\w)", answer))
