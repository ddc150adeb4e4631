"""Show of a text only what is general, with placeholders or made-up values for the rest.

Rare combinations of common words identify people too. At most two pairs of neighbouring words in a sentence, and four
in a query, may be new; past that, only a few fragments are shown.
"""

import random
import re
import string
from collections.abc import Container, Mapping, Sequence, Set
from itertools import pairwise

from afterword.core.sharing.lexicon import Lexicon
from afterword.core.sharing.marking import GENERAL, Mark, Sentence, Word, marked, words_of
from afterword.core.sharing.tokens import tokens_of

OMITTED = "…"
PLACEHOLDER = re.compile(r"\[(?:[A-Z]{3,7}\d*)\]|…")

# Everyday words identify somebody once enough of them stand together.
_NEW_IN_A_SENTENCE, _NEW_IN_A_TEXT = 2, 4
_FRAGMENTS = 3
_MANY_RARE = 3
_CONSONANTS, _VOWELS = "bdfklmnprstvz", "aeiou"
_DATE = re.compile(r"(?:\d{4}|\d\d?)(?:[-/:.](?:\d{4}|\d\d?)){1,2}(?:T\d\d(?::\d\d){0,2}Z?)?")
_DATE_PARTS = {1: (1, 9), 2: (10, 12), 4: (2011, 2039)}
_CHARACTERS = "甲乙丙丁戊己庚辛壬癸"


def scrub(text: str, lexicon: Lexicon, stand_ins: Mapping[str, str] | None = None) -> str:
    found = marked(text, lexicon)
    return render(text, found, hidden_in(found), stand_ins or {})


def stand_ins_of(text: str, shown: str) -> dict[str, str]:
    """By word of `text`, what took its place where it was `shown`."""
    before, after = tokens_of(text), tokens_of(shown)
    pairs = zip(before, after, strict=True) if len(before) == len(after) else ()
    return {old.key: new.text for old, new in pairs if old.key != new.key}


def hidden_in(found: Sequence[Sentence], *, strictly: bool = False) -> set[Word]:
    """The words that must not be shown. `strictly` leaves only known words and phrases, which can give no order."""
    hidden: set[Word] = set()
    allowance = 0 if strictly else _NEW_IN_A_TEXT
    for sentence in found:
        shown = _shown(sentence, min(allowance, _NEW_IN_A_SENTENCE), strictly)
        allowance -= min(allowance, len(sentence.new_phrases(shown)))
        if len(shown) < len(sentence.content):
            hidden.update(set(sentence.content).difference(shown))
    return hidden


def render(text: str, found: Sequence[Sentence], hidden: Set[Word], stand_ins: Mapping[str, str]) -> str:
    """A sentence with nothing left to show goes whole, since even its function words may tell something."""
    if not (hidden or stand_ins):
        return text
    parts, end, last = [], 0, ""
    for sentence in found:
        empty = bool(sentence.content) and all(w in hidden and w.key not in stand_ins for w in sentence.content)
        for word in sentence.words:
            token = word.token
            gap, end = text[end : token.start], token.end
            if word.key in stand_ins and word.mark is not Mark.FUNCTION:
                shown = stand_ins[word.key]
            else:
                shown = OMITTED if empty else _placeholder(word) if word in hidden else token.text
            if shown != last or not PLACEHOLDER.fullmatch(shown):
                parts += [gap, shown]
            last = shown
    return "".join(parts) + text[end:]


def rare_words(texts: Sequence[str], lexicon: Lexicon) -> set[str]:
    return {word.key for text in texts for word in words_of(marked(text, lexicon)) if word.mark not in GENERAL}


def pseudonymised(texts: Sequence[str], private: Container[str]) -> list[str]:
    """The same private word gets the same placeholder in all the texts, so that they can still be compared."""
    numbers: dict[str, int] = {}
    results = []
    for text in texts:
        parts, end = [], 0
        for token in (token for token in tokens_of(text) if token.key in private):
            parts += [text[end : token.start], f"[WORD{numbers.setdefault(token.key, len(numbers) + 1)}]"]
            end = token.end
        results.append("".join(parts) + text[end:])
    return results


def _shown(sentence: Sentence, allowance: int, strictly: bool) -> list[Word]:
    """Its general words, unless they make a rare combination. Beside a sensitive word, everyday ones tell too much."""
    rare = sum(word.mark is Mark.RARE for word in sentence.words)
    if rare >= _MANY_RARE and 2 * rare >= len(sentence.content):
        # What is left of such a sentence teaches nothing, and may be the rest of a name or an address.
        return _in_known_phrases(sentence)
    telling = {word.clause for word in sentence.words if strictly or word.mark is Mark.SENSITIVE}
    general = [w for w in sentence.content if w.mark is Mark.KNOWN or (w.mark in GENERAL and w.clause not in telling)]
    return general if len(sentence.new_phrases(general)) <= allowance else _fragments(sentence, general)


def _in_known_phrases(sentence: Sentence) -> list[Word]:
    pairs = (pair for pair in pairwise(sentence.content) if {word.mark for word in pair} == {Mark.KNOWN})
    return list(dict.fromkeys(word for pair in pairs if sentence.is_known(*pair) for word in pair))


def _fragments(sentence: Sentence, words: Sequence[Word]) -> list[Word]:
    """A few words and known phrases that stand apart, the most widely used first."""
    askers, kept, fragments = sentence.lexicon.askers, set[int](), 0
    for place in sorted(range(len(words)), key=lambda place: -askers.get(words[place].key, 0)):
        beside = [sorted((place, other)) for other in (place - 1, place + 1) if other in kept]
        if all(sentence.is_known(words[a], words[b]) for a, b in beside) and (beside or fragments < _FRAGMENTS):
            kept.add(place)
            fragments += 1 - len(beside)
    return [words[place] for place in sorted(kept)]


def _placeholder(word: Word) -> str:
    if word.token.shape in ("email", "link", "number"):
        return f"[{word.token.shape.upper()}]"
    return "[NAME]" if word.mark is Mark.NAME else OMITTED


def stand_in(word: Word, chance: random.Random) -> str:
    """A made-up value. Only the word's shape goes into it, so nothing can be worked back from it."""
    text, shape = word.token.text, word.token.shape
    while True:
        made_up = "".join(chance.choice(letters) for letters in (_CONSONANTS, _VOWELS) * 3)
        if shape == "character":
            made_up = chance.choice(_CHARACTERS)
        elif shape in ("email", "link"):
            made_up = f"{made_up}@example.com" if shape == "email" else f"https://example.com/{made_up}"
        elif _DATE.fullmatch(text):
            made_up = re.sub(r"\d+", lambda part: str(chance.randint(*_DATE_PARTS[len(part[0])])), text)
        elif shape == "number":
            made_up = "".join(_like(character, chance) for character in text)
        elif text.isupper():
            made_up = made_up.upper()
        elif text.istitle() or word.mark is Mark.NAME:
            made_up = made_up.title()
        if made_up.casefold() != word.key:
            return made_up


def _like(character: str, chance: random.Random) -> str:
    """No zero, which could not lead a number in JSON."""
    if character.isdecimal():
        return chance.choice(string.digits[1:])
    if character.isalpha():
        return chance.choice(string.ascii_uppercase if character.isupper() else string.ascii_lowercase)
    return character
