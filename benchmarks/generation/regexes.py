"""NL-RX-Turk's regular expressions, which have `&` and `~`: match and compare them by Brzozowski's derivatives."""

import random
import re
import string
from collections import deque
from functools import cache, reduce
from typing import Any

Regex = tuple[Any, ...]

_ALPHABET = string.ascii_letters + string.digits + string.punctuation + " "
_TOKEN = re.compile(r"\[[^]]+\]|\{\d(?:,\d?)?\}|\\?.", re.DOTALL)
_REPEATS = {"*": ("0", ",", ""), "+": ("1", ",", ""), "?": ("0", ",", "1")}
_PIECES = ("dog", "truck", "ring", "lake", "a", "b", "E", "X", "5", " ")
_MOST_STATES = 2000
_NOTHING: Regex = ("|", frozenset())
_EMPTY: Regex = ("*", _NOTHING)


def parse(text: str) -> Regex:
    """Raises ValueError, with the reason."""
    tokens = deque(_TOKEN.findall(text))
    regex = _alternatives(tokens, "|")
    if tokens:
        raise ValueError("a ) is not opened")
    return regex


def matches(regex: Regex, line: str) -> bool:
    in_word = False
    for character in line:
        regex, in_word = _after(regex, character, in_word != _is_word(character)), _is_word(character)
    return _may_end(regex, in_word)


def are_equivalent(first: Regex, second: Regex) -> bool:
    """Raises ValueError where they are too large to compare."""
    return all(_shortest(_joined("&", one, ("~", other))) is None for one, other in ((first, second), (second, first)))


def sample_lines(regex: Regex, each: int) -> dict[str, bool]:
    """Up to `each` lines that match and as many that do not. Empty if all lines match, or none."""
    chance, shortest = random.Random(0), (_shortest(regex), _shortest(("~", regex)))
    if None in shortest:
        return {}
    drawn = ("".join(chance.choices(_PIECES, k=chance.randint(1, 3))) * chance.choice([1, 1, 4]) for _ in range(100))
    lines = {line: matches(regex, line) for line in (*shortest, *drawn)}
    return {line: wanted for wanted in (True, False) for line in [x for x in lines if lines[x] == wanted][:each]}


def _alternatives(tokens: deque[str], operator: str) -> Regex:
    parts = []
    while not parts or (tokens and tokens[0] == operator and tokens.popleft()):
        parts.append(_alternatives(tokens, "&") if operator == "|" else _sequence(tokens))
    return _joined(operator, *parts)


def _sequence(tokens: deque[str]) -> Regex:
    if not tokens or tokens[0] in "|&)":
        return _EMPTY
    regex = _atom(tokens)
    while tokens and (found := re.fullmatch(r"[*+?]|\{(\d)(,?)(\d?)\}", tokens[0])):
        least, comma, most = _REPEATS.get(tokens.popleft(), found.groups())
        optional = [_joined("|", regex, _EMPTY)] * (int(most or least) - int(least))
        regex = reduce(_then, [regex] * int(least) + ([("*", regex)] if comma and not most else optional), _EMPTY)
    return _then(regex, _sequence(tokens))


def _atom(tokens: deque[str]) -> Regex:
    token = tokens.popleft() if tokens else "\\"
    if token == "~":
        return "~", _atom(tokens)
    if token == "(":
        inner = _alternatives(tokens, "|")
        if not tokens:
            raise ValueError("a ( is not closed")
        tokens.popleft()
        return inner
    if token == r"\b":
        return ("boundary",)
    try:
        return "one of", frozenset(filter(re.compile(token).fullmatch, _ALPHABET))
    except re.error as error:
        raise ValueError(error.msg) from None


def _joined(operator: str, *parts: Regex) -> Regex:
    flat = frozenset(inner for part in parts for inner in (part[1] if part[0] == operator else [part]))
    if operator == "&" and _NOTHING in flat:
        return _NOTHING
    return next(iter(flat)) if len(flat) == 1 else (operator, flat)


def _then(first: Regex, second: Regex) -> Regex:
    if _NOTHING in (first, second):
        return _NOTHING
    return second if first == _EMPTY else first if second == _EMPTY else ("then", first, second)


def _is_word(character: str) -> bool:
    return character.isalnum() or character == "_"


@cache
def _may_end(regex: Regex, at_boundary: bool) -> bool:
    kind, *parts = regex
    if kind in ("|", "&", "then"):
        return (any if kind == "|" else all)(_may_end(p, at_boundary) for p in (parts if kind == "then" else parts[0]))
    return not _may_end(parts[0], at_boundary) if kind == "~" else kind == "*" or (kind == "boundary" and at_boundary)


@cache
def _after(regex: Regex, character: str, at_boundary: bool) -> Regex:
    """What the rest of a line must match."""
    kind, *parts = regex
    if kind in ("one of", "boundary"):
        return _EMPTY if parts and character in parts[0] else _NOTHING
    if kind in ("|", "&"):
        return _joined(kind, *(_after(part, character, at_boundary) for part in parts[0]))
    rest = _after(parts[0], character, at_boundary)
    if kind == "then":
        skipped = _after(parts[1], character, at_boundary) if _may_end(parts[0], at_boundary) else _NOTHING
        return _joined("|", _then(rest, parts[1]), skipped)
    return ("~", rest) if kind == "~" else _then(rest, regex)


def _shortest(regex: Regex) -> str | None:
    lines = {(regex, False): ""}
    waiting = deque(lines)
    while waiting:
        regex, in_word = state = waiting.popleft()
        if _may_end(regex, in_word):
            return lines[state]
        if len(lines) > _MOST_STATES:
            raise ValueError("it is too large to compare")
        for character in _ALPHABET:
            following = _after(regex, character, in_word != _is_word(character)), _is_word(character)
            if following not in lines:
                lines[following] = lines[state] + character
                waiting.append(following)
    return None
