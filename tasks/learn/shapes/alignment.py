"""Find the values that answers copy from their queries. What is left of an answer is its shape."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from afterword.core.steps import Action
from afterword.retrieval.shapes import words_of
from afterword.tasks.grading.grader import Field
from afterword.tasks.grading.match import MatchGrader

# A value that answers give this often without finding it in the query is one of a fixed set, or a keyword.
_UNCOPIED_SHARE = 0.2


@dataclass(frozen=True, slots=True)
class Aligned:
    shape: frozenset[str]
    tags: Sequence[str]
    """For each word of the query, the place in the answer that it fills, or ""."""


class Aligner:
    def __init__(self, log: Sequence[tuple[str, Action]], grader: MatchGrader) -> None:
        """`log` holds one task's queries and answers."""
        self._grader = grader
        uses, uncopied = Counter[str](), Counter[str]()
        for query, answer in log:
            fields = grader.kind_of(answer).fields(answer)
            values, found = {field.value for field in fields}, _spans(_keys(query), fields)
            uses.update(values)
            uncopied.update(values - {field.value for field in found})
        fixed = (value for value, count in uncopied.items() if count >= max(2, _UNCOPIED_SHARE * uses[value]))
        self._fixed = {value for value in fixed if not value.isdecimal()}

    def __call__(self, query: str, answer: Action) -> Aligned:
        kind, words = self._grader.kind_of(answer), _keys(query)
        spans, tags = _spans(words, kind.fields(answer)), [""] * len(words)
        for field, span in spans.items():
            tags[span] = [field.place] * len(tags[span])
        copied = {field.value for field in spans} - self._fixed
        return Aligned(kind.shape(answer, copied.__contains__), tags)


def _keys(text: str) -> list[str]:
    return [word.casefold() for word in words_of(text)]


def _spans(words: Sequence[str], fields: Sequence[Field]) -> dict[Field, slice]:
    """The longest value first, so that a shorter one inside it keeps its own words."""
    spans, text = {}, "\0".join(["", *words, ""])
    for field in sorted(set(fields), key=lambda field: (-len(field.value), field)):
        wanted = _keys(field.value)
        if field.value.strip() and (found := text.find("\0".join(["", *wanted, ""]))) >= 0:
            start = text.count("\0", 0, found)
            spans[field] = slice(start, start + len(wanted))
    return spans
