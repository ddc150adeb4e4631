"""Read numbers and yes-or-no answers in their usual spellings."""

import math
import re
import unicodedata
from collections.abc import Callable
from typing import Any

from afterword.tasks.ingest.rows import RowError

_YES = "true|t|yes|y|up|thumbs_up|thumb_up|thumbsup|like|liked|good|positive|helpful|correct|pass|passed|👍|✅|✓"
_NO = "false|f|no|n|down|thumbs_down|thumb_down|thumbsdown|dislike|disliked|bad|negative|unhelpful|not_helpful"
_ANSWERS = dict.fromkeys(_YES.split("|"), True) | dict.fromkeys(
    f"{_NO}|incorrect|fail|failed|👎|❌|✗".split("|"), False
)
_MISSING = {"", "-", "\u2013", "\u2014", "nan", "na", "n/a", "#n/a", "null", "none", "nat", "<na>", "\\n"}
_EMOJI_MODIFIERS = re.compile("[\ufe0f\U0001f3fb-\U0001f3ff]")
_ORNAMENTS = re.compile(r"[$€£¥₹]|\b(?:USD|EUR|GBP|CHF)\b|(?<=\d)[\s'\u2019](?=\d{3}(?!\d))")
_SPELLINGS = {
    ".": re.compile(r"(?:\d*|[1-9]\d{0,2}(?:,\d{2,3})*,\d{3})(?:\.\d*)?(?:[eE][-+]?\d+)?"),
    ",": re.compile(r"(?:\d*|[1-9]\d{0,2}(?:\.\d{3})+)(?:,\d*)?(?:[eE][-+]?\d+)?"),
}


def is_missing(value: Any) -> bool:
    if isinstance(value, str):
        return len(value) < 12 and value.strip().lower() in _MISSING
    return value is None or (isinstance(value, float) and math.isnan(value))


def answer_in(value: Any) -> bool | None:
    """True or False for thumbs, yes and no, and their like."""
    if isinstance(value, str):
        return _ANSWERS.get(re.sub(r"[\s-]+", "_", _EMOJI_MODIFIERS.sub("", value).strip().lower()))
    return value if isinstance(value, bool) else None


def decimal_marks(text: str) -> list[str]:
    """The decimal marks under which `text` is a number: both for 12 and for 1,234."""
    digits = _digits(text)[0]
    return [mark for mark, spelling in _SPELLINGS.items() if spelling.fullmatch(digits) and re.match(r"\D?\d", digits)]


def number_in(field: str, value: Any, choose_mark: Callable[[str], str]) -> float:
    """`choose_mark` is asked about a value that reads differently under the two marks. 45% is 0.45."""
    number = math.nan
    if isinstance(value, int | float):
        number = float(value) if abs(value) < 1e308 else math.inf
    elif isinstance(value, str) and (marks := decimal_marks(value)):
        digits, divisor = _digits(value)
        mark = choose_mark(value) if len(marks) > 1 and re.search("[.,]", digits) else marks[0]
        number = float(digits.replace("," if mark == "." else ".", "").replace(",", ".")) / divisor
    if not math.isfinite(number):
        raise RowError(f"{field} is {shown(value)}, which is not a number")
    return number


def plain_characters(text: str) -> str:
    """Full-width digits and no-break spaces become the ordinary ones."""
    return text if text.isascii() else unicodedata.normalize("NFKC", text)


def shown(value: Any) -> str:
    text = repr(value)
    return text if len(text) <= 60 else text[:59] + "…"


def _digits(text: str) -> tuple[str, int]:
    """Strip sign, currency and percent sign. Return what is left, and what to divide it by."""
    text = _ORNAMENTS.sub("", plain_characters(text)).strip().replace("\u2212", "-")
    divisor = 1
    if text.startswith("(") and text.endswith(")"):
        text, divisor = text[1:-1], -1
    elif text.startswith("-") or text.endswith("-"):
        text, divisor = text[1:] if text[0] == "-" else text[:-1], -1
    if text.endswith("%"):
        text, divisor = text[:-1], divisor * 100
    return text.removeprefix("+").strip(), divisor
