"""Find the sentences of a response, and the sources that each cites."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from afterword.core.sentences import sentence_spans

_MARK = re.compile(
    r" ?(?:[\[\u3010]\^?(?:sources? ?)?\d{1,3}(?: ?[-,;\u2013] ?(?:source ?)?\d{1,3})*[\]\u3011]"
    r"|\(sources? \d{1,3}(?:(?:,| and) (?:source )?\d{1,3})*\))",
    re.IGNORECASE,
)
_CODE = re.compile(r"```.*?```|`[^`\n]+`", re.DOTALL)
_LIST_NUMBER = re.compile(r"^(?:\d{1,2}[.)](?:\s|$)|(?:sources?|references?):\s*$)", re.IGNORECASE)


class Claim(NamedTuple):
    """A sentence of a response."""

    start: int
    end: int
    words: str
    """Without its citation marks and list number."""
    cited: tuple[int, ...]


def claims_in(response: str) -> list[Claim]:
    """Marks on a line of their own belong to the sentence before them. An index in code, as in `a[0]`, is no mark."""
    prose = _CODE.sub(lambda code: re.sub(r"[\[\]]", " ", code[0]), response)
    claims: list[Claim] = []
    for start, end in sentence_spans(response):
        cited = tuple(number for mark in _MARK.findall(prose[start:end]) for number in _numbers(mark))
        words = _LIST_NUMBER.sub("", _MARK.sub("", prose[start:end])).strip()
        if re.search(r"\w", words) or (cited and not claims):
            claims.append(Claim(start, end, words, cited))
        elif cited:
            claims[-1] = claims[-1]._replace(end=end, cited=claims[-1].cited + cited)
    return claims


def _numbers(mark: str) -> Iterator[int]:
    for first, last in re.findall(r"(\d+)(?: ?[-\u2013] ?(\d+))?", mark):
        yield from range(int(first), int(last or first) + 1) or (int(first), int(last))
