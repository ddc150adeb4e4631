"""Made-up values in the shape of real ones."""

import random
import re
import string

from afterword.core.sharing.reading import Mark, Word

_CONSONANTS, _VOWELS = "bdfklmnprstvz", "aeiou"
_DATE = re.compile(r"(?:\d{4}|\d\d?)(?:[-/:.](?:\d{4}|\d\d?)){1,2}")
_DATE_PARTS = {1: (1, 9), 2: (10, 12), 4: (2011, 2039)}
_CHARACTERS = "甲乙丙丁戊己庚辛壬癸"


def stand_in(word: Word, chance: random.Random) -> str:
    """Only the word's shape goes into it, so nothing can be worked back from it."""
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
