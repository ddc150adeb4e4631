"""What sets two answers apart although they embed alike: a figure, its unit, a field of JSON, or a negation."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from afterword.core.sharing.tokens import sentence_texts
from afterword.core.text import UNSPACED
from afterword.retrieval.documents.numbering import without_numbering

# A figure may run into its unit, but not into any letters: "2FA" has none.
_ATTACHED = r"(?:[ap]m|[kmgt]b(?:ps)?|[kmc]?[gm]|m?l|lbs?|oz|ft|mph|m?s|secs?|mins?|h(?:rs?)?|[kpx]|bn|st|nd|rd|th)\b"
_FIGURES = re.compile(rf"(?<![^\W{UNSPACED}])\d(?:[\d.,]*\d)?(?:(?={_ATTACHED})|(?![^\W{UNSPACED}]))", re.IGNORECASE)
_MEASURES = re.compile(
    r"(\d) ?(?:working |business |calendar |-)?"
    r"(?:([ap])\.?m|(sec)(?:ond)?s?|(min)(?:ute)?s?|(h)(?:ou)?rs?|(day|week|month|year|[kmgt]b)s?)\b"
)
# `canonical` has taken a fence's backticks, and left its language.
_JSON = re.compile(r"[\s`]*(?:json)?\s*([{\[].*[}\]])[\s`]*", re.DOTALL)
_FIELD_WORDS = 3
_VERDICT = re.compile(r"\W*(yes|no)\s*[,.!:;\u2013\u2014-]", re.IGNORECASE)
_NEGATION = re.compile(r"\b(?:not|no|never|cannot)\b|\b\w*n['\u2019]t\b")
_HELPERS = frozenset({"can", "will", "do", "does", "is", "are", "a", "an", "any", "longer"})


class AnswerFacts(NamedTuple):
    figures: frozenset[str]
    """Of JSON, its short fields."""
    units: frozenset[str]
    """Those of time and size that follow a figure."""
    verdict: str
    """An opening yes or no."""
    claim: str
    """The first sentence, without what negates it."""
    negated: bool


def answer_facts(text: str) -> AnswerFacts:
    if (fields := _fields(text)) is not None:
        return AnswerFacts(fields, frozenset(), "", "", False)
    text = text.casefold()
    verdict = _VERDICT.match(text)
    sentence = next(sentence_texts(text[verdict.end() if verdict else 0 :]), "")
    claim = (
        word.removesuffix("s") for word in re.findall(r"\w+", _NEGATION.sub(" ", sentence)) if word not in _HELPERS
    )
    units, negated = frozenset(map("".join, _MEASURES.findall(text))), bool(_NEGATION.search(sentence))
    return AnswerFacts(figures(text), units, verdict[1] if verdict else "", " ".join(claim), negated)


def figures(text: str) -> frozenset[str]:
    return frozenset(_FIGURES.findall(without_numbering(text)))


def _fields(text: str) -> frozenset[str] | None:
    try:
        return frozenset(_leaves(json.loads(found[1]), "")) if (found := _JSON.fullmatch(text)) else None
    except (ValueError, RecursionError):
        return None


def _leaves(value: Any, path: str) -> Iterator[str]:
    """A longer text may be worded freely, so only its figures count."""
    if isinstance(value, dict | list):
        for key, inner in value.items() if isinstance(value, dict) else (("", item) for item in value):
            yield from _leaves(inner, f"{path}/{key}")
    elif isinstance(value, str) and len(value.split()) > _FIELD_WORDS:
        yield from (f"{path}~{figure}" for figure in figures(value))
    else:
        yield f"{path}={value}"
