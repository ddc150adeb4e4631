"""Split a text into claims, and reduce each to what it states: its words, figures and negation."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from afterword.core.sentences import sentence_spans
from afterword.retrieval.documents.numbering import unit_of, without_labels
from afterword.retrieval.documents.terms import is_figure, terms

_CITATION_MARK = re.compile(
    r" ?(?:[\[\u3010]\^?(?:sources? ?)?\d{1,3}(?: ?[-,;\u2013] ?(?:source ?)?\d{1,3})*[\]\u3011]"
    r"|\(sources? \d{1,3}(?:(?:,| and) (?:source )?\d{1,3})*\))",
    re.IGNORECASE,
)
_CODE = re.compile(r"```.*?```|`[^`\n]+`", re.DOTALL)
_LIST_NUMBER = re.compile(r"^(?:\d{1,2}[.)](?:\s|$)|(?:sources?|references?):\s*$)", re.IGNORECASE)

_APOLOGY = r"(?:(?:i.m |i am )?(?:sorry|afraid)|unfortunately|i apologi[sz]e)\W+(?:but )?"
_IGNORANCE = (
    r"i (?:do not|don.t) (?:know|have (?:enough |any |that |the )?information)"
    r"|i(?: cannot| can.t| could not| couldn.t|(?:.m| am| was) (?:unable|not able) to) (?:find|answer|tell|say)"
    r"|the (?:provided |given )?(?:sources?|documents?|context) (?:provided )?(?:do|does)(?: not|n.t) "
    r"(?:say|contain|mention|provide|specify|state|include|cover)"
    r"|there is (?:no|not enough) information"
)
DECLINES = re.compile(rf"\W*(?:{_APOLOGY})?(?:{_IGNORANCE})(?!.*\b(?:but|however)\b)", re.IGNORECASE)
_COURTESY = re.compile(
    r"\W*(?:if you (?:have|need)\b[^,\d]{0,50},? )?(?:please |just )?"
    r"(?:(?:i )?hope th|thanks?\b|thank you|let me know|feel free to (?:ask|reach)|(?:do not|don.t) hesitate to ask"
    r"|(?:i.m |i.d be )?(?:happy|glad) to|you.re welcome|hello\b|hi\b)(?! to\b)\D{0,60}$"
    r"|\W*(?:(?:that.s a )?(?:great|good) question|sure|certainly|absolutely|of course|no problem)\W*$",
    re.IGNORECASE,
)
# One with a figure is checked all the same, as in "**5 days**".
_HEADING = re.compile(r"#{1,6} \D+$|\*\*[^*\d.!]{1,40}\*\*$")

_NEGATION = re.compile(r"\b(?:not(?! only)|no|never|cannot|none|neither|nor)\b|n['\u2019]t\b", re.IGNORECASE)
_CONTRACTED = re.compile(r"\b\w+n['\u2019]t\b", re.IGNORECASE)
_INNER_CAPITAL = re.compile(r"(?<=[\w,] )[A-Z][\w-]+")
_WORD = re.compile(r"\w+(?:[.,]\d+)*")
_OPENING_VERDICT = re.compile(r"^\W*(?:yes|no|sure|certainly|of course)\s*[,.!]", re.IGNORECASE)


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
        cited = tuple(number for mark in _CITATION_MARK.findall(prose[start:end]) for number in _numbers(mark))
        words = _LIST_NUMBER.sub("", _CITATION_MARK.sub("", prose[start:end])).strip()
        if re.search(r"\w", words) or (cited and not claims):
            claims.append(Claim(start, end, words, cited))
        elif cited:
            claims[-1] = claims[-1]._replace(end=end, cited=claims[-1].cited + cited)
    return claims


def _numbers(mark: str) -> Iterator[int]:
    for first, last in re.findall(r"(\d+)(?: ?[-\u2013] ?(\d+))?", mark):
        yield from range(int(first), int(last or first) + 1) or (int(first), int(last))


def is_aside(words: str, *, last: bool) -> bool:
    """Whether it is a question, heading, courtesy or refusal. The `last` sentence heads nothing."""
    leads_on = words.rstrip("*").endswith(("?", ":", "\uff1f")) or (not last and _HEADING.match(words))
    return bool(leads_on or _COURTESY.match(words) or DECLINES.match(words))


@dataclass(frozen=True)
class Statement:
    words: frozenset[str]
    figures: frozenset[str]
    negated: bool

    @property
    def terms(self) -> frozenset[str]:
        return self.words | self.figures


@lru_cache(maxsize=4096)
def statement_of(text: str) -> Statement:
    text = _OPENING_VERDICT.sub("", text)
    found = frozenset(terms(_NEGATION.sub(" ", _CONTRACTED.sub(" ", text))))
    figures = frozenset(filter(is_figure, found))
    return Statement(found - figures, figures, bool(_NEGATION.search(text)))


@lru_cache(maxsize=4096)
def statement_without_labels(sentence: str) -> Statement:
    """What a sentence states, without the numbers of rules, sections, steps, pages and versions."""
    return statement_of(without_labels(sentence))


def units_of(sentence: str, figures: frozenset[str]) -> frozenset[str | None]:
    """What these figures of the sentence measure; None where it does not say, or in a unit that is not known."""
    text = without_labels(sentence)
    places = (word for word in _WORD.finditer(text) if figures.intersection(terms(word[0])))
    return frozenset(unit_of(text[: word.start()], text[word.end() :]) for word in places) or frozenset([None])


def share(wanted: frozenset[str], present: frozenset[str]) -> float:
    return len(wanted & present) / len(wanted) if wanted else 0.0


def names_in(sentence: str) -> frozenset[str]:
    """The terms of the words that are capitalised although they do not begin the sentence."""
    return statement_of(" ".join(_INNER_CAPITAL.findall(sentence))).words
