"""What sets two answers apart although they embed alike: a figure, its unit, or a negation."""

import re
from typing import NamedTuple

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
_VERDICT = re.compile(r"\W*(yes|no)\s*[,.!:;\u2013\u2014-]", re.IGNORECASE)
_NEGATION = re.compile(r"\b(?:not|no|never|cannot)\b|\b\w*n['\u2019]t\b")
_HELPERS = frozenset({"can", "will", "do", "does", "is", "are", "a", "an", "any", "longer"})


class AnswerFacts(NamedTuple):
    figures: frozenset[str]
    units: frozenset[str]
    """Those of time and size that follow a figure."""
    verdict: str
    """An opening yes or no."""
    claim: str
    """The first sentence, without what negates it."""
    negated: bool


def answer_facts(text: str) -> AnswerFacts:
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
