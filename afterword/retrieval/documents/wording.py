"""Compare what two texts state, by their terms, figures and negations."""

import re
from dataclasses import dataclass
from functools import lru_cache

from afterword.retrieval.documents.numbering import unit_of, without_labels
from afterword.retrieval.documents.terms import is_figure, terms

_NEGATION = re.compile(r"\b(?:not(?! only)|no|never|cannot|none|neither|nor)\b|n['\u2019]t\b", re.IGNORECASE)
_CONTRACTED = re.compile(r"\b\w+n['\u2019]t\b", re.IGNORECASE)
_INNER_CAPITAL = re.compile(r"(?<=[\w,] )[A-Z][\w-]+")
_WORD = re.compile(r"\w+(?:[.,]\d+)*")
_OPENING_VERDICT = re.compile(r"^\W*(?:yes|no|sure|certainly|of course)\s*[,.!]", re.IGNORECASE)


@dataclass(frozen=True)
class Wording:
    words: frozenset[str]
    figures: frozenset[str]
    negated: bool

    @property
    def terms(self) -> frozenset[str]:
        return self.words | self.figures


@lru_cache(maxsize=4096)
def wording_of(text: str) -> Wording:
    text = _OPENING_VERDICT.sub("", text)
    found = frozenset(terms(_NEGATION.sub(" ", _CONTRACTED.sub(" ", text))))
    figures = frozenset(filter(is_figure, found))
    return Wording(found - figures, figures, bool(_NEGATION.search(text)))


@lru_cache(maxsize=4096)
def claim_of(sentence: str) -> Wording:
    """What a sentence states, without the numbers of rules, sections, steps, pages and versions."""
    return wording_of(without_labels(sentence))


def units_of(sentence: str, figures: frozenset[str]) -> frozenset[str | None]:
    """What these figures of the sentence measure; None where it does not say, or in a unit that is not known."""
    text = without_labels(sentence)
    places = (word for word in _WORD.finditer(text) if figures.intersection(terms(word[0])))
    return frozenset(unit_of(text[: word.start()], text[word.end() :]) for word in places) or frozenset([None])


def share(wanted: frozenset[str], present: frozenset[str]) -> float:
    return len(wanted & present) / len(wanted) if wanted else 0.0


def names_in(sentence: str) -> frozenset[str]:
    """The terms of the words that are capitalised although they do not begin the sentence."""
    return wording_of(" ".join(_INNER_CAPITAL.findall(sentence))).words
