"""Free text: compared by meaning, by the facts that it states, and by what a correction changed."""

import re
from collections.abc import Hashable, Sequence

import numpy as np

from afterword.core.steps import Action, Step
from afterword.core.text import WORD, canonical
from afterword.retrieval.arrays import Mask, Rows
from afterword.retrieval.encoder import Vectors
from afterword.tasks.grading.answer_facts import answer_facts
from afterword.tasks.grading.grader import Answered, Field, Grade, Grader, Similarity, numbered
from afterword.tasks.models.embedder import Embedder

_WORDS = re.compile(WORD)
# Two answers agree not at all at the first cosine, and fully at the second.
_UNRELATED, _SAME = 0.5, 0.95
_WITH_OTHER_FACTS = 0.25


class TextGrader(Grader):
    name = "prose"

    def __init__(self, embedder: Embedder) -> None:
        self._embedder = embedder

    def parts(self, action: Action) -> frozenset[str]:
        return frozenset(_WORDS.findall(action.text.casefold()))

    def fields(self, action: Action) -> list[Field]:
        return [Field("", word) for word in self.parts(action)]

    def similarity(self, actions: Sequence[Action]) -> Similarity:
        texts = [canonical(action.text) for action in actions]
        vectors, facts = self._embedder.queries(texts), _numbered_facts(texts)
        wordings = numbered(texts)

        def compare(left: Rows, right: Rows) -> Vectors:
            alike = np.clip((_cosines(vectors, left, right) - _UNRELATED) / (_SAME - _UNRELATED), 0, 1)
            alike[_conflict(facts, left[:, None], right)] *= _WITH_OTHER_FACTS
            alike[wordings[left, None] == wordings[right]] = 1
            return alike.astype(np.float32)

        return compare

    def grade(self, answered: Sequence[Answered]) -> list[Grade]:
        to_good = self.match([(answer, step.good) for step, answer in answered])
        to_bad = self.match([(answer, step.bad or step.good) for step, answer in answered])
        return [
            Grade(self._as_corrected(step, answer, good, bad) if step.bad else good)
            for (step, answer), good, bad in zip(answered, to_good, to_bad, strict=True)
        ]

    def _as_corrected(self, step: Step, answer: Action, to_good: float, to_bad: float) -> float:
        """A correction often changes a few words only, and those are what matters."""
        if canonical(answer.text) == canonical(step.good.text):
            return to_good
        good, bad, given = map(self.parts, (step.good, step.bad, answer))
        added, removed = good - bad, bad - good
        if not added and not removed:
            return 0.0 if to_bad >= to_good else to_good
        fixed = len(added & given) / len(added) if added else 1 - len(removed & given) / len(removed)
        return float((to_good * fixed) ** 0.5)


def _cosines(vectors: Vectors, left: Rows, right: Rows) -> Vectors:
    if len(right) == 1:
        return np.asarray(vectors[left] @ vectors[right[0]].T)
    cosines = np.empty(right.shape, dtype=np.float32)
    for start in range(0, len(left), 1024):
        block = slice(start, start + 1024)
        cosines[block] = np.einsum("ad,abd->ab", vectors[left[block]], vectors[right[block]])
    return cosines


def _numbered_facts(texts: Sequence[str]) -> Rows:
    """One row for each field of `AnswerFacts`; 0 where an answer has none."""
    seen: dict[Hashable, int] = {frozenset(): 0, "": 0, False: 0}
    return np.array([[seen.setdefault(fact, len(seen)) for fact in answer_facts(text)] for text in texts]).T


def _conflict(facts: Rows, left: Rows, right: Rows) -> Mask:
    """An answer that says "5 days" embeds almost like one with "10 days", and "you can" like "you cannot"."""
    figures, units, verdicts, claims, negated = facts
    conflict = (claims[left] == claims[right]) & (claims[left] > 0) & (negated[left] != negated[right])
    for stated in (figures, units, verdicts):
        conflict |= (stated[left] != stated[right]) & (stated[left] > 0) & (stated[right] > 0)
    return np.asarray(conflict)
