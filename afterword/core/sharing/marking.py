"""Mark each token of a text with what the evidence makes of it."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum, auto
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from afterword.core.sharing.language import Language, ends_with, holds, language_of
from afterword.core.sharing.lexicon import ENOUGH_FOR_SENSITIVE, Lexicon, phrase
from afterword.core.sharing.tokens import Token, forms, sentences

_LONGEST_FIGURE = 4
_SHORTEST_CODE = 6
_QUANTITY = re.compile(r"\d{1,3}(?:[.,:]\d\d)?-?[^\W\d]*|\D*[_-]v?\d{1,2}")
# As 2FBBAH, which would otherwise pass for a figure with its unit.
_BOOKING_CODE = re.compile(r"(?=.{6})\d+[A-Z]{3,}")
_QUESTION = re.compile(r"\W{0,3}[?\uff1f]")
_FOUR_DIGITS = re.compile(r"(?!19|20)\d\d(?!00)\d\d")
_COMMA = re.compile("[,;\uff0c\u3001]")
_STREET_WORDS = 3


class Mark(IntEnum):
    FUNCTION = auto()
    KNOWN = auto()
    """Enough askers used it, or the operator did."""
    COMMON = auto()
    """Only its being an everyday word speaks for it."""
    RARE = auto()
    SENSITIVE = auto()
    FIGURE = auto()
    """A short number or a date, in no known phrase."""
    NAME = auto()
    IDENTIFIER = auto()
    """A long number, a code, a contact detail or a secret."""


GENERAL = frozenset({Mark.FUNCTION, Mark.KNOWN, Mark.COMMON})
IDENTIFYING = frozenset({Mark.NAME, Mark.IDENTIFIER})


class Word(NamedTuple):
    token: Token
    mark: Mark
    proper: bool
    """Whether it is written like a proper noun, or in a script that cannot show this."""
    clause: int

    @property
    def key(self) -> str:
        return self.token.key


@dataclass(frozen=True)
class Sentence:
    words: Sequence[Word]
    content: Sequence[Word]
    """Without the function words."""
    language: Language
    lexicon: Lexicon
    is_question: bool

    @property
    def is_personal(self) -> bool:
        return holds([word.token for word in self.words], self.language.personal)

    def is_known(self, first: Word, second: Word) -> bool:
        return phrase(first.key, second.key) in self.lexicon or first.key + second.key in self.language.common

    def new_phrases(self, words: Iterable[Word] | None = None) -> list[tuple[str, str]]:
        """The phrases that the evidence does not hold, among these words or all."""
        pairs = pairwise(self.content if words is None else words)
        return [(first.key, second.key) for first, second in pairs if not self.is_known(first, second)]


@lru_cache(maxsize=256)  # The turns of a conversation repeat one another's messages.
def marked(text: str, lexicon: Lexicon) -> list[Sentence]:
    found = sentences(text)
    language = language_of(found)
    return [_Marker(text, tokens, language, lexicon).sentence() for tokens in found]


def words_of(found: Iterable[Sentence]) -> Iterator[Word]:
    return (word for sentence in found for word in sentence.content)


class _Marker:
    """Marks the words of one sentence."""

    def __init__(self, text: str, tokens: list[Token], language: Language, lexicon: Lexicon) -> None:
        self._text, self._tokens, self._language, self._lexicon = text, tokens, language, lexicon
        self._gaps = ["", *[text[first.end : second.start] for first, second in pairwise(tokens)]]
        content = [place for place, token in enumerate(tokens) if token.key not in language.function]
        self._in_known_phrase = {
            place for a, b in pairwise(content) if phrase(tokens[a].key, tokens[b].key) in lexicon for place in (a, b)
        }
        self._personal = holds(tokens, language.personal) if any(token.shape == "number" for token in tokens) else False
        self._alone = len(content) == 1
        self._address = {place for end in content if self._is_street(end) for place in self._address_around(end)}

    def sentence(self) -> Sentence:
        words, last = self._words(), self._tokens[-1]
        content = [word for word in words if word.mark is not Mark.FUNCTION]
        asks = bool(_QUESTION.match(self._text, last.end)) or last.key in ("吗", "か")
        return Sentence(words, content, self._language, self._lexicon, asks)

    def _words(self) -> list[Word]:
        words: list[Word] = []
        secret, clause = False, 0
        for place, (token, gap) in enumerate(zip(self._tokens, self._gaps, strict=True)):
            joined = place > 0 and gap in (" ", "-", "")
            content = token.key not in self._language.function
            secret = content and (self._is_secret(place) or (secret and joined and token.shape == "word"))
            mark = Mark.IDENTIFIER if secret else self._mark(place, joined and words[-1].mark is Mark.NAME)
            clause += gap != " " and bool(_COMMA.search(gap))
            words.append(Word(token, mark, self._is_proper(place), clause))
        return [self._beside_proper_nouns(words, at) if w.token.text.istitle() else w for at, w in enumerate(words)]

    def _beside_proper_nouns(self, words: Sequence[Word], place: int) -> Word:
        """A capitalised everyday word is none where it is part of a name, as in Andre Price."""
        word = words[place]
        if word.mark in (Mark.KNOWN, Mark.COMMON) and place not in self._in_known_phrase:
            for other in (place - 1, place + 1):
                named = 0 <= other < len(words) and words[other].mark in (Mark.RARE, Mark.NAME)
                if place and named and words[other].token.text.istitle() and self._gaps[max(place, other)] == " ":
                    return word._replace(mark=Mark.RARE)
        return word

    def _mark(self, place: int, after_name: bool) -> Mark:
        token, language, lexicon = self._tokens[place], self._language, self._lexicon
        if token.key in language.function:
            return Mark.NAME if token.text.istitle() and self._is_first_name(place) else Mark.FUNCTION
        if self._is_announced_name(place, after_name):
            return Mark.NAME
        published = token.key in lexicon.published
        if place in self._address and not (published and place in self._in_known_phrase):
            return Mark.IDENTIFIER
        if token.shape in ("email", "link") or self._is_identifier(place):
            # Many people may be given a shop's link, but also a live voucher or somebody's phone number.
            return Mark.KNOWN if published or (token.shape == "link" and token.key in lexicon) else Mark.IDENTIFIER
        if token.shape == "number" or token.key in language.figures:
            known = place in self._in_known_phrase or (self._alone and token.key in lexicon)
            return Mark.KNOWN if known else Mark.FIGURE
        return self._mark_of_word(place, published)

    def _mark_of_word(self, place: int, published: bool) -> Mark:
        key, language, lexicon = self._tokens[place].key, self._language, self._lexicon
        entity = lexicon.names.get(key) if lexicon.names and not published else None
        if entity == "person":
            return Mark.NAME
        # Many may name a country or a firm, and each still tell something of their own by it.
        widespread = lexicon.askers.get(key, 0) >= ENOUGH_FOR_SENSITIVE
        if entity and not self._alone and not (widespread and place in self._in_known_phrase):
            return Mark.RARE
        if language.is_sensitive(self._tokens, place):
            return Mark.KNOWN if lexicon.askers.get(key, 0) >= ENOUGH_FOR_SENSITIVE else Mark.SENSITIVE
        counted = forms(self._tokens, place)
        if any(map(lexicon.__contains__, counted)):
            return Mark.KNOWN
        return Mark.COMMON if any(map(language.is_common, (key, *counted))) else Mark.RARE

    def _is_identifier(self, place: int) -> bool:
        """A code, a word in capitals as vouchers have them, or the last digits of somebody's card."""
        token, language = self._tokens[place], self._language
        if token.shape == "number":
            return (
                _is_code(token.key)
                or bool(_BOOKING_CODE.fullmatch(token.text))
                or bool(_FOUR_DIGITS.fullmatch(token.key) and self._personal)
            )
        shouted = token.text.isupper() and token.text.isalpha() and len(token.text) >= _SHORTEST_CODE
        return shouted and not language.is_common(token.key)

    def _is_first_name(self, place: int) -> bool:
        """As in "This is Will Brown"."""
        pair, language = self._tokens[place : place + 2], self._language
        named = len(pair) == 2 and all(len(token.text) > 2 and token.text.istitle() for token in pair)
        cues = language.introductions, language.greetings
        return named and self._gaps[place] == " " and any(ends_with(self._tokens, place, cue) for cue in cues)

    def _is_announced_name(self, place: int, after_name: bool) -> bool:
        token, language = self._tokens[place], self._language
        if token.shape == "character":
            return any(ends_with(self._tokens, place - back, language.introductions) for back in range(3)) and not any(
                self._gaps[at] for at in range(max(place - 1, 1), place + 1)
            )
        if token.shape != "word":
            return False
        if token.key in language.titles and not (place and self._tokens[place - 1].shape == "number"):
            return True
        plain, capitalised = language.is_common(token.key), token.text.istitle()
        if after_name:
            return capitalised or not (plain or token.key in self._lexicon)
        if ends_with(self._tokens, place, language.introductions):
            return capitalised or not plain
        greeted = capitalised and ends_with(self._tokens, place, language.greetings)
        return greeted and (self._gaps[place] == " " or not (plain or token.key in self._lexicon))

    def _is_secret(self, place: int) -> bool:
        """After "my password is", only what many say there too, such as "wrong", is taken for no password."""
        token, language, gap = self._tokens[place], self._language, self._gaps[place]
        stated = place > 0 and self._tokens[place - 1].key in language.copulas
        if not ends_with(self._tokens, place - stated, language.secrets):
            return False
        if token.shape == "number" or (token.text.isupper() and not self._tokens[0].text[1:].isupper()):
            credential = ends_with(self._tokens, place - stated, language.credentials)
            return (credential or len(token.key) >= _LONGEST_FIGURE) and token.key not in self._lexicon.published
        if stated or gap.strip() in (":", "="):
            return not language.is_common(token.key) or place not in self._in_known_phrase
        return False

    def _is_street(self, place: int) -> bool:
        key, streets = self._tokens[place].key, self._language.streets
        compound = self._language.capitalises_nouns and any(len(end) > 2 and key.endswith(end) for end in streets)
        return key in streets or compound

    def _address_around(self, street: int) -> range:
        """A house number and a street's name, in either order."""
        tokens, function = self._tokens, self._language.function
        for step in (-1, 1):
            for place in range(street + step, street + step * (_STREET_WORDS + 2), step):
                if not 0 <= place < len(tokens) or tokens[place].key in function:
                    break
                if tokens[place].key[0].isdigit():
                    return range(min(place, street), max(place, street) + 1)
        return range(0)

    def _is_proper(self, place: int) -> bool:
        """At the start of a sentence, a name shows by what follows it: a comma, or a word such as "is"."""
        token = self._tokens[place]
        if place and token.text.islower() and token.text.isascii():
            return False
        after = self._tokens[place + 1 : place + 2]
        if token.text.lower() == token.text.upper():
            return token.text.isalpha()
        if token.text.isupper():
            return any(other.text.isupper() and len(other.text) > 2 for other in after)
        if not place:
            subject = any(other.key in self._language.copulas or other.key == "has" for other in after)
            return self._text.startswith(",", token.end) or (subject and token.text.istitle() and token.key[-1] != "s")
        return token.text.istitle() and not self._language.capitalises_nouns


def _is_code(number: str) -> bool:
    """Unlike a year, a price, a time or a model such as X200."""
    digits, letters = sum(map(str.isdecimal, number)), sum(map(str.isalpha, number))
    coded = digits > _LONGEST_FIGURE or (letters and digits + letters >= _SHORTEST_CODE)
    return bool(coded) and not _QUANTITY.fullmatch(number)
