"""Tell an answer for a program from prose, and find its values."""

import json
import re
from collections.abc import Callable

from afterword.core.sharing.tokens import Token

_SQL = re.compile(
    r"\W*(?:sql\s+)?(?:select|with|insert|update|delete)\b.*\b(?:from|into|set)\b", re.IGNORECASE | re.DOTALL
)
_SYMBOLS = re.compile(r"[][{}()=<>|\\*;$]|(?<= )--?\w")
_PROSE_END = re.compile(r"[\w)][.!?]\W*\Z")
_STRING = re.compile(r""""(?:[^"\\]|\\.)*+"(\s*:)?|'[^']*+'""")
_ESCAPE = re.compile(r"(?<!\\)\\u(?![dD][89a-fA-F]|00[0-7])([\da-fA-F]{4})")
_LEAST_SYMBOLS = 0.05


def is_code(text: str) -> bool:
    if _is_json(text) or text.lstrip().startswith("```"):
        return True
    return not _PROSE_END.search(text[-80:]) and (
        is_sql(text) or len(_SYMBOLS.findall(text)) > _LEAST_SYMBOLS * len(text)
    )


def is_sql(text: str) -> bool:
    return bool(_SQL.match(text))


def unescaped(text: str) -> str:
    """The same JSON with its letters written out, so that they can be read."""
    return _ESCAPE.sub(lambda match: chr(int(match[1], 16)), text) if "\\u" in text and _is_json(text) else text


def values_in(code: str) -> Callable[[Token], bool]:
    """Whether a token is data. A key of JSON or a name in SQL is not, and the code would break with another."""
    if not (_is_json(code) or is_sql(code)):
        return lambda token: True
    quoted = {place for found in _STRING.finditer(code) if not found[1] for place in range(*found.span())}
    return lambda token: token.start in quoted or (token.key[0].isdigit() and code[token.start - 1] != '"')


def _is_json(text: str) -> bool:
    bare = text.strip().strip("`").removeprefix("json")
    try:
        return bare.lstrip().startswith(("{", "[")) and isinstance(json.loads(bare), dict | list)
    except (ValueError, RecursionError):
        return False
