"""Reduce text to the terms that are matched: folded, stemmed and without the commonest English words.

The stemmer is part of the artifact format, since an index stores hashes of its stems.
"""

import re
import unicodedata
from functools import lru_cache

from afterword.core.text import UNSPACED

# Scripts written without spaces give a term per character. Indic vowel signs are not letters to `re`.
_LETTERS = rf"(?:[^\W_{UNSPACED}]+|[\u0300-\u036f\u0900-\u0963\u0970-\u0dff]+)+"
_NUMBER = r"\d{1,3}(?:,\d{3})+\b(?:\.\d+)?|\d+\.\d+"
_WORD = re.compile(rf"[{UNSPACED}]|{_NUMBER}|{_LETTERS}")
_ASCII_WORD = re.compile(rf"{_NUMBER}|[A-Za-z0-9]+")
NUMERALS = "two three four five six seven eight nine ten eleven twelve"
_DIGITS = {word: str(number) for number, word in enumerate(NUMERALS.split(), start=2)}
_HUMP = re.compile(r"(?<=[a-z]{2})(?=[A-Z][a-z])")
_ACCENT = re.compile("[\u0300-\u036f]")
_COMMON = """
a about after all also am an and any are as at be because been before being between both but by can could did do does
doing during each for from had has have having he her here him his how i if in into is it its just many may me might
more most much must my of on or other our out over please s shall she should so some such t than that the their them
then there these they this those through to too up us very was we were what when where whether which while who whom
whose why will with would you your
"""
_STOP_WORDS = frozenset(_COMMON.split())
_PLURAL = re.compile(r"(?<=..)(?:(?<=[^aeiou]i)es|(?<![sui])s)$")
_ENDING = re.compile(
    r"(?<=.{4})(?:i[sz]ation|i[sz](?:ing|ed|e)|at(?:ion|ing|ed|or|e)|ically|ical|ally|ment|ness|ity|ion|ive|ous|al|ly|ic)$"
    r"|(?<=...)(?:ing|ed|e)$"
)
_DOUBLED = re.compile(r"(?<=..([bdglmnprt]))\1$")


def terms(text: str) -> list[str]:
    words = (_ASCII_WORD if text.isascii() else _WORD).findall(text)
    return [term for word in words for term in _terms_of(word)]


def is_figure(term: str) -> bool:
    return term[0].isdigit()


@lru_cache(maxsize=1 << 16)
def _terms_of(word: str) -> tuple[str, ...]:
    """An identifier such as `retryLimit` gives its parts."""
    parts = (_ACCENT.sub("", unicodedata.normalize("NFKD", part)).casefold() for part in _HUMP.split(word))
    return tuple(_stem(part) for part in parts if part and part not in _STOP_WORDS)


def _stem(word: str) -> str:
    """Published indexes hold hashes of these stems, so another stemmer would need another artifact format."""
    if word in _DIGITS or not (word.isascii() and word.isalpha()):
        return _DIGITS.get(word) or re.sub(r",|\.0+$", "", word)
    stem = _DOUBLED.sub("", _ENDING.sub("", _PLURAL.sub("", word), count=1))
    return stem[:-1] + "i" if len(stem) > 3 and stem.endswith("y") else stem
