"""Cut text of any script into sentences and tokens, in linear time.

People type without capitals, and prompts hold a record a line, so every stop and line break ends a sentence here.
`core.sentences` is for edited prose, in which many do not.
"""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from afterword.core.text import MARKS, UNSPACED

Shape = Literal["word", "character", "number", "email", "link"]

_LETTER = rf"(?:[^\W\d_{UNSPACED}]|[{MARKS}])"
_ALNUM = rf"(?:[^\W_{UNSPACED}]|[{MARKS}])"
_TOKEN = re.compile(
    # Most tokens are plain words, and need not be tried as anything else.
    r"[A-Za-z]++(?=[\s,?!]|\.?\Z|\.\s)"
    r"|(?P<escape>\\[nrt])"
    rf"|(?P<character>[{UNSPACED}])"
    r"|(?P<email>[A-Za-z\d][A-Za-z\d._%+-]{0,63}@[A-Za-z\d-]{1,63}(?:\.[A-Za-z\d-]{1,63}){0,8})"
    rf"""|(?P<link>(?i:https?://|www\.)[^\s"'<>{UNSPACED}]*[A-Za-z\d/]"""
    r"|(?:[A-Za-z\d][A-Za-z\d-]{0,62}\.){1,8}(?i:com|net|org|edu|gov|info|biz|io|co|ai|app|dev|xyz|me|ly|example"
    r"""|uk|us|de|fr|es|it|nl|eu|ru|cn|jp|in|br|ca|au|ch)\b(?:/[^\s"'<>]*[A-Za-z\d/])?)"""
    rf"|(?P<number>\+?\d++(?:(?:[ .,:/-]|\) ?| ?\()\d++)*+(?![-_]?{_LETTER})"
    rf"|(?=[\w-]{{0,40}}\d)(?:{_LETTER}++[-_]){{0,4}}{_LETTER}*+\d{_ALNUM}*+(?:[-_]{_ALNUM}++)*+)"
    rf"|(?P<word>{_LETTER}++(?:_{_LETTER}++)*+)"
)
_SENTENCE_END = re.compile(r"[.!?]\S{0,2}\s|[\n\u3002\uff01\uff1f\u0964]")


class Token(NamedTuple):
    text: str
    key: str
    """The text without its case."""
    shape: Shape
    start: int
    end: int


def sentences(text: str) -> list[list[Token]]:
    return list(_sentences(text))


def tokens_of(text: str) -> list[Token]:
    return [token for tokens in sentences(text) for token in tokens]


def sentence_texts(text: str) -> Iterator[str]:
    return (text[tokens[0].start : tokens[-1].end] for tokens in _sentences(text))


def _sentences(text: str) -> Iterator[list[Token]]:
    tokens: list[Token] = []
    last_end = 0
    for match in _TOKEN.finditer(text):
        found, shape, (start, end) = match[0], match.lastgroup or "word", match.span()
        if shape == "escape":
            continue
        if tokens and text[last_end:start] != " " and _SENTENCE_END.search(text, last_end, start):
            yield tokens
            tokens = []
        tokens.append(Token(found, found.casefold(), shape, start, end))  # type: ignore[arg-type]
        last_end = end
    if tokens:
        yield tokens


def forms(tokens: list[Token], place: int) -> tuple[str, ...]:
    """What a token is counted as. A character of a script without spaces counts with each of its neighbours."""
    token = tokens[place]
    if token.shape != "character":
        return (token.key,)
    before, after = tokens[place - 1 : place], tokens[place + 1 : place + 2]
    pairs = [other.key + token.key for other in before if other.shape == "character" and other.end == token.start]
    pairs += [token.key + other.key for other in after if other.shape == "character" and other.start == token.end]
    return tuple(pairs) or (token.key,)
