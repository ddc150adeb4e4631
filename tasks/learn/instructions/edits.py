"""Instructions that spell out what the corrections of different answers have in common."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import groupby

from afterword.core.steps import Step
from afterword.core.text import WORD
from afterword.tasks.learn.instructions.writer import is_usable

_TOKEN = re.compile(rf'"[^"\n]*"|\d+(?:[-/.:,]\d+)+|{WORD}|[^\w\s",]')
_FIGURE = re.compile(r"\d")
_MOST_TOKENS, _MOST_CHARACTERS = 400, 300
_SHARED_BY = 0.6

Tokens = Sequence[re.Match[str]]


def plain_rules(failures: Sequence[Step]) -> list[str]:
    """The shared edit, and the form that it leads to. `failures` are as the writer may see them."""
    pairs = [(_tokens(step.bad.written), _tokens(step.good.written)) for step in failures]
    pairs = [(bad, good) for bad, good in pairs if good]
    edits = Counter(edit for bad, good in pairs for edit in dict.fromkeys(_edits(bad, good)))
    shared = [edit for edit, count in edits.items() if count >= max(2, _SHARED_BY * len(failures))]
    if not shared or len({step.good.written for step in failures}) < 2:
        return []
    rules = [
        " ".join(["Keep everything else as it is.", *(_worded(old, new) for old, new in shared)]),
        f"Reply in exactly this format: {_form([good for _, good in pairs])}",
    ]
    return [rule for rule in rules if len(rule) <= _MOST_CHARACTERS and is_usable(rule, failures)]


def _tokens(text: str) -> Tokens:
    return list(_TOKEN.finditer(text))[:_MOST_TOKENS]


def _matcher(first: Tokens, second: Tokens) -> SequenceMatcher[str]:
    return SequenceMatcher(None, [token[0] for token in first], [token[0] for token in second], autojunk=False)


def _span(tokens: Tokens) -> str:
    return tokens[0].string[tokens[0].start() : tokens[-1].end()] if tokens else ""


def _edits(bad: Tokens, good: Tokens) -> Iterator[tuple[str, str]]:
    for action, *ends in _matcher(bad, good).get_opcodes():
        if action != "equal":
            old, new = _span(bad[ends[0] : ends[1]]), _span(good[ends[2] : ends[3]])
            # The same figures in another arrangement, as in a date, have their pattern in common.
            rearranged = sorted(_FIGURE.findall(old)) == sorted(_FIGURE.findall(new)) and _FIGURE.search(old)
            yield (_FIGURE.sub("N", old), _FIGURE.sub("N", new)) if rearranged else (old, new)


def _worded(old: str, new: str) -> str:
    return f"Write {new} in place of {old}." if old and new else f"Add {new}." if new else f"Leave out {old}."


def _form(answers: Sequence[Tokens]) -> str:
    """The shortest answer, with a gap for each run of tokens that some other lacks."""
    first, *others = sorted(answers, key=len)
    kept = set(range(len(first)))
    for other in others:
        blocks = _matcher(first, other).get_matching_blocks()
        kept &= {place for start, _, size in blocks for place in range(start, start + size)}
    text, gaps = first[0].string, [list(run) for same, run in groupby(range(len(first)), kept.__contains__) if not same]
    for gap in reversed(gaps):
        text = f"{text[: first[gap[0]].start()]}...{text[first[gap[-1]].end() :]}"
    return text
