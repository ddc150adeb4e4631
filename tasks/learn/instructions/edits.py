"""Instructions that name an edit which the corrections of different answers share."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher

from afterword.core.steps import Step

_TOKEN = re.compile(r'"[^"\n]*"|\w+|[^\w\s",]+')
_MOST_TOKENS, _MOST_CHARACTERS = 400, 200
_SHARED_BY = 0.6


def plain_rules(failures: Sequence[Step]) -> list[str]:
    """Two wordings, since models differ in which they follow. `failures` are as the writer may see them."""
    if len({step.good.written for step in failures}) < 2:
        return []
    edits = Counter(edit for step in failures if step.good for edit in set(_edits(step.bad.written, step.good.written)))
    shared = [edit for edit, count in sorted(edits.items()) if count >= max(2, _SHARED_BY * len(failures))]
    wordings = zip(*(_worded(old, new) for old, new in shared if re.search(r"\w", old + new) or old), strict=True)
    return [" ".join(sentences) for sentences in wordings]


def _edits(bad: str, good: str) -> Iterator[tuple[str, str]]:
    sides = [list(_TOKEN.finditer(text))[:_MOST_TOKENS] for text in (bad, good)]
    matcher = SequenceMatcher(None, *([token[0] for token in side] for side in sides), autojunk=False)
    for action, *ends in matcher.get_opcodes():
        old, new = _span(sides[0][ends[0] : ends[1]]), _span(sides[1][ends[2] : ends[3]])
        if action != "equal" and len(old + new) <= _MOST_CHARACTERS:
            yield old, new


def _span(tokens: Sequence[re.Match[str]]) -> str:
    return tokens[0].string[tokens[0].start() : tokens[-1].end()] if tokens else ""


def _worded(old: str, new: str) -> tuple[str, str]:
    if not old:
        return f"Answer as usual, and add {new}.", f"Your answer must also have {new}."
    if not new:
        return f"Answer as usual, but leave out {old}.", f"Your answer must not have {old}."
    return f"Answer as usual, but write {new} in place of {old}.", f"Your answer must use {new}."
