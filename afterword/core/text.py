"""Text at the edges: as files hold it, as the warehouse can store it, and as a prompt or a line has room for it."""

import json
import re

from charset_normalizer import from_bytes
from pydantic_core import to_jsonable_python

UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
"""Thai, Japanese and Chinese, which put no spaces between words, as a range for a character class."""
MARKS = "\u0300-\u036f\u0483-\u0489\u0591-\u05c7\u0610-\u061a\u064b-\u065f\u0900-\u0963\u0971-\u0dff"
"""The vowel signs and accents that Python's \\w leaves out, likewise."""
WORD = rf"[{UNSPACED}]|(?:[^\W{UNSPACED}]|[{MARKS}])+"
"""A pattern for a word, or for one character of a script without spaces."""

_UNICODE = ["utf_8", "utf_16", "utf_32"]
# Latin-1 fits any bytes.
_WESTERN = ["cp1252", "latin_1"]
_UNSTORABLE = re.compile(r"[\x00\ud800-\udfff]")
_UNSPACED_SENTENCE = re.compile(rf"[{UNSPACED}]{{13}}|[\u3002\uff01\uff0c\uff1f]")
_LABEL_WORDS = 3
_STRICT = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":"))


def strict_json(value: object) -> str:
    """Compact JSON that can be written as UTF-8, whatever the value holds."""
    try:
        text = _STRICT.encode(value)
    except (TypeError, ValueError):
        loose = json.dumps(
            value, skipkeys=True, default=lambda v: to_jsonable_python(v, fallback=str, bytes_mode="hex")
        )
        text = _STRICT.encode(json.loads(loose, parse_constant=lambda _: None))
    return text if text.isascii() else text.encode(errors="replace").decode()


def decode(data: bytes, declared: str | None = None) -> str:
    """Read the first encoding that fits: Unicode, then the `declared` one or else Windows-1252.

    No sample is scored for plausibility: by that measure, short UTF-8 such as "5 €" is Japanese.
    """
    others = _WESTERN if declared in (None, "ascii", "utf_8", "latin_1", "cp1252") else [str(declared)]
    match = from_bytes(data, steps=1, chunk_size=0, cp_isolation=_UNICODE + others, preemptive_behaviour=False).best()
    if match is None:
        raise UnicodeError(f"it declares the encoding {declared}, but is in another")
    return str(match)


def storable(text: str) -> str:
    """NUL and half a surrogate pair become the replacement character."""
    return text if text.isascii() and "\0" not in text else _UNSTORABLE.sub("\ufffd", text)


def one_line(text: str, width: int) -> str:
    """At most `width` characters, with single spaces."""
    line = " ".join(text.split())
    return line if len(line) <= width else line[: width - 1] + "…"


def estimate_tokens(text: str) -> int:
    """Estimate without the target's tokenizer: four ASCII characters, or one other character, to a token."""
    ascii_length = len(text.encode("ascii", errors="ignore"))
    return -(-ascii_length // 4) + len(text) - ascii_length


def folded(text: str) -> str:
    """Without case, and with single spaces."""
    return " ".join(text.casefold().split())


def canonical(text: str) -> str:
    """Drop the case, spacing and surrounding punctuation that do not change an answer."""
    return folded(text).strip(" .!;\"'`*") or text


def is_phrase(text: str) -> bool:
    """Whether it has enough words to be worded in another way."""
    return len(text.split()) > _LABEL_WORDS or bool(_UNSPACED_SENTENCE.search(text))


def is_label(text: str) -> bool:
    return len(text) <= 64 and not is_phrase(text)
