"""The evidence that words and phrases are general."""

from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Literal

from afterword.core.sharing.language import language_of
from afterword.core.sharing.tokens import forms, sentences

Entity = Literal["person", "other"]

ENOUGH_ASKERS = 3
ENOUGH_FOR_SENSITIVE = 10


@dataclass(frozen=True, eq=False)
class Lexicon:
    """A term is a word, or a phrase: two words with only function words between them."""

    askers: Mapping[str, float] = field(default_factory=dict)
    """For each term that enough askers wrote or were told, how many."""
    published: Container[str] = frozenset()
    """The terms of the operator's own text."""
    prompts: Container[str] = frozenset()
    """The sentences of system prompts that many askers have in common."""
    names: Mapping[str, Entity] | None = None
    """The words that a named-entity model takes for names. None where no model has looked."""

    def __contains__(self, term: str) -> bool:
        return term in self.askers or term in self.published


NO_EVIDENCE = Lexicon()


def phrase(first: str, second: str) -> str:
    return f"{first} {second}"


def terms(text: str) -> Iterator[str]:
    found = sentences(text)
    function = language_of(found).function
    for tokens in found:
        places = [place for place, token in enumerate(tokens) if token.key not in function]
        for place in places:
            yield from forms(tokens, place)
        yield from (phrase(tokens[first].key, tokens[second].key) for first, second in pairwise(places))
