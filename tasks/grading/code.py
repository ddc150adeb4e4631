"""Code: compared by its tokens, in which case matters. A checker that runs it is in `custom.py`."""

import re
from collections.abc import Callable, Sequence

from afterword.core.answer_keys import code_key, looks_like_code
from afterword.core.steps import Action
from afterword.tasks.grading.grader import Field, Grader

_TOKEN = re.compile(r"\\?\w+|(?<!\S)--?\w+|[^\w\s]")
_LONGEST_NGRAM = 3
_MOST_TOKENS = 400
_MASK = "…"


class CodeGrader(Grader):
    name = "code"
    structured = True

    def recognises(self, action: Action) -> bool:
        return looks_like_code(action.text)

    def key(self, action: Action) -> str:
        return code_key(action.text)

    def fields(self, action: Action) -> list[Field]:
        return [Field("", token) for token in self._tokens(action) if token[0].isalnum()]

    def parts(self, action: Action) -> frozenset[str]:
        return _ngrams(self._tokens(action))

    def shape(self, action: Action, is_copied: Callable[[str], bool]) -> frozenset[str]:
        tokens = self._tokens(action)
        return _ngrams([_MASK if t.isdecimal() or (t[0].isalnum() and is_copied(t)) else t for t in tokens])

    def _tokens(self, action: Action) -> list[str]:
        return _TOKEN.findall(self.key(action))[:_MOST_TOKENS]


def _ngrams(tokens: Sequence[str]) -> frozenset[str]:
    marked = ["", *tokens, ""]
    runs = (marked[start : start + n] for n in range(1, _LONGEST_NGRAM + 1) for start in range(len(marked) - n + 1))
    return frozenset(" ".join(run) for run in runs if any(run))
