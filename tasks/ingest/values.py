"""Read a batch's times, numbers and scores. A flag or the other cells settle an ambiguous one, never a guess.

Babel is not used: it reads 1,2,3 as 123 or else refuses 12,34,567, and knows no percent sign, currency or (20).
"""

import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta, tzinfo
from decimal import Decimal
from functools import lru_cache, partial
from typing import Any, cast
from zoneinfo import ZoneInfo

from afterword.core.errors import InputError
from afterword.settings.ingest import Conventions
from afterword.tasks.ingest.rows import Item, Row, RowError

_YES = "true|t|yes|y|up|thumbs_up|thumb_up|thumbsup|like|liked|good|positive|helpful|correct|pass|passed|👍|✅|✓"
_NO = "false|f|no|n|down|thumbs_down|thumb_down|thumbsdown|dislike|disliked|bad|negative|unhelpful|not_helpful"
_ANSWERS = dict.fromkeys(_YES.split("|"), True) | dict.fromkeys(
    f"{_NO}|incorrect|fail|failed|👎|❌|✗".split("|"), False
)
_MISSING = {"", "-", "\u2013", "\u2014", "nan", "na", "n/a", "#n/a", "null", "none", "nat", "<na>", "\\n"}
_EMOJI_MODIFIERS = re.compile("[\ufe0f\U0001f3fb-\U0001f3ff]")
_ORNAMENTS = re.compile(r"[$€£¥₹]|\b(?:USD|EUR|GBP|CHF)\b|(?<=\d)[\s'\u2019](?=\d{3}(?!\d))")
# Babel's strict parser needs three locales to tell as much, and takes eight times as long.
_SPELLINGS = {
    ".": re.compile(r"(?:\d*|[1-9]\d{0,2}(?:,\d{2,3})*,\d{3})(?:\.\d*)?(?:[eE][-+]?\d+)?"),
    ",": re.compile(r"(?:\d*|[1-9]\d{0,2}(?:\.\d{3})+)(?:,\d*)?(?:[eE][-+]?\d+)?"),
}
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_SPREADSHEET_DAYS = (30_000, 70_000)
_NUMBER = re.compile(r"\d{1,20}(?:[.,]\d+)?(?:[eE]\+?\d{1,2})?")
_YEAR_LAST = re.compile(r"(?<![\d:./-])(\d\d?)([./-]) ?(\d\d?)\2 ?(\d{4}|\d\d)(?![\d:])")
_ZONE_HOURS = {
    "UTC": 0,
    "GMT": 0,
    "Z": 0,
    "CET": 1,
    "CEST": 2,
    "EET": 2,
    "EEST": 3,
    "JST": 9,
    "EST": -5,
    "EDT": -4,
    "CST": -6,
    "CDT": -5,
    "MST": -7,
    "MDT": -6,
    "PST": -8,
    "PDT": -7,
}


class AmbiguousError(InputError):
    """Its cause continues a sentence that begins with the file and line."""


class Values:
    def __init__(
        self,
        conventions: Conventions,
        note: Callable[[str], None],
        survey: Callable[[], Iterable[Item]] = tuple,
        delimiter: str | None = None,
        settled: dict[tuple[str, ...], str | None] | None = None,
    ) -> None:
        """`survey` reads the whole batch again; it is called only if a cell is ambiguous."""
        self._conventions, self._note, self._survey, self._delimiter = conventions, note, survey, delimiter
        self._settled = dict(settled or {})
        self._zone = ZoneInfo(conventions.timezone)
        self._known_number = lru_cache(1024)(self._number)  # A column of scores has few values.
        self.stray_scores: list[float] = []
        """Scores beyond 0 to 1, where no scale was declared."""

    def apart(self) -> Callable[..., "Values"]:
        """Makes, from a `note` and a `survey`, one for another process that knows what is settled so far."""
        return partial(Values, self._conventions, delimiter=self._delimiter, settled=self._settled)

    def time(self, value: Any) -> int | None:
        return None if is_missing(value) else microseconds(value, self._zone, self._choose_order)

    def number(self, field: str, value: Any) -> float | None:
        return self._known_number(field, value) if isinstance(value, str) else self._number(field, value)

    def _number(self, field: str, value: Any) -> float | None:
        if is_missing(value):
            return None
        answer = answer_in(value)
        return _number_in(field, value, self._choose_mark) if answer is None else float(answer)

    def score(self, value: Any) -> float | None:
        """Thumbs, true and false, and percentages carry their own scale."""
        number, scale = self.number("score", value), self._conventions.score_scale
        if number is None:
            return None
        worst, best = scale if scale and answer_in(value) is None and "%" not in str(value) else (0, 1)
        score = (number - worst) / (best - worst)
        if 0 <= score <= 1 or self._conventions.clip_scores:
            return min(max(0.0, score), 1.0)
        if not scale:
            self.stray_scores.append(number)
        remedy = "--clip-scores keeps such rows" if scale else "--score-scale declares another scale"
        raise RowError(f"score is {number:g}, but scores run from {worst:g} to {best:g}; {remedy}")

    def flag(self, field: str, value: Any) -> bool | None:
        number = None if is_missing(value) else answer_in(value)
        if number is None and not is_missing(value):
            number = {"0": False, "1": True}.get(str(value).strip().removesuffix(".0"))
            if number is None:
                raise RowError(f"{field} is {shown(value)}, which is neither true nor false")
        return number

    def _choose_order(self, text: str) -> str:
        if order := self._conventions.dates or self._evident_order:
            return order
        if re.search(r"\d\. ?\d\d?\. ?\d\d", text):
            self._note("Dates with dots were read day first; --dates mdy reads them month first.")
            return "dmy"
        raise AmbiguousError(
            f"the date {text.strip()} could have the day or the month first, and the other dates do not settle it",
            "Give --dates dmy or --dates mdy.",
        )

    def _choose_mark(self, text: str) -> str:
        if self._conventions.decimal:
            return "." if self._conventions.decimal == "point" else ","
        if self._delimiter and self._evident_mark:
            return self._evident_mark
        if "." in text and self._delimiter != ";":
            return "."
        if "," in text and (mark := self._evident_mark or {",": ".", ";": ","}.get(self._delimiter or "")):
            reading = "separates thousands; --decimal comma" if mark == "." else "is the decimal mark; --decimal point"
            self._note(f"In numbers such as 1,234 the comma {reading} reads them the other way.")
            return mark
        raise AmbiguousError(
            f"in the number {text.strip()} the mark could start decimals or separate thousands",
            "Give --decimal point or --decimal comma.",
        )

    @property
    def _evident_order(self) -> str | None:
        return self._evident(_date_orders, "timestamp")

    @property
    def _evident_mark(self) -> str | None:
        return self._evident(decimal_marks, "value", "score")

    def _evident(self, readings: Callable[[str], list[str]], *names: str) -> str | None:
        if names not in self._settled:
            self._settled[names] = _agreed(map(readings, self._cells(*names)))
        return self._settled[names]

    def _cells(self, *names: str) -> Iterator[str]:
        cells = (row.fields.get(name) for row in self._survey() if isinstance(row, Row) for name in names)
        return (cell for cell in cells if isinstance(cell, str))


def _agreed(readings: Iterable[list[str]]) -> str | None:
    """The reading shared by all the cells that allow only one."""
    certain = {possible[0] for possible in readings if len(possible) == 1}
    return certain.pop() if len(certain) == 1 else None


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


def _number_in(field: str, value: Any, choose_mark: Callable[[str], str]) -> float:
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


def _plain_characters(text: str) -> str:
    """Full-width digits and no-break spaces become the ordinary ones."""
    return text if text.isascii() else unicodedata.normalize("NFKC", text)


def shown(value: Any) -> str:
    text = repr(value)
    return text if len(text) <= 60 else text[:59] + "…"


def _digits(text: str) -> tuple[str, int]:
    """Strip sign, currency and percent sign. Return what is left, and what to divide it by."""
    text = _ORNAMENTS.sub("", _plain_characters(text)).strip().replace("\u2212", "-")
    divisor = 1
    if text.startswith("(") and text.endswith(")"):
        text, divisor = text[1:-1], -1
    elif text.startswith("-") or text.endswith("-"):
        text, divisor = text[1:] if text[0] == "-" else text[:-1], -1
    if text.endswith("%"):
        text, divisor = text[:-1], divisor * 100
    return text.removeprefix("+").strip(), divisor


def _date_orders(text: str) -> list[str]:
    """The orders in which a date such as 13/02/2025 can be read. Empty for other spellings."""
    if not (date := _YEAR_LAST.search(text)):
        return []
    return [order for order, month in (("dmy", date[3]), ("mdy", date[1])) if int(month) <= 12]


def microseconds(value: Any, zone: tzinfo = UTC, choose_order: Callable[[str], str] = lambda _: "dmy") -> int:
    """Return epoch microseconds. `choose_order` is asked about a date that reads differently day or month first."""
    try:
        moment = _moment(_plain_characters(str(value)).strip(), choose_order)
        moment = moment if moment.tzinfo else moment.replace(tzinfo=zone)
        if 1900 <= moment.year <= 2200:
            return (moment - _EPOCH) // timedelta(microseconds=1)
    except (ValueError, ArithmeticError) as error:
        if isinstance(error, InputError):
            raise
    raise RowError(f"timestamp is {shown(value)}, which is not a date; write it like 2025-03-01T09:30:00Z")


def _moment(text: str, choose_order: Callable[[str], str]) -> datetime:
    text = re.sub(r" 00:00:00(?= \d\d?:)", "", text)  # A workbook's date cell, joined with a time of day.
    if monthly := re.fullmatch(r"((?:19|20)\d\d)-?(0[1-9]|1[0-2])", text):
        return datetime.fromisoformat(f"{monthly[1]}-{monthly[2]}-01")
    if _NUMBER.fullmatch(text) and not re.fullmatch(r"(?:19|20)\d\d[01]\d[0-3]\d(?:\d{6})?", text):
        return _from_number(Decimal(text.replace(",", ".")))
    if not text.isdigit():
        with suppress(ValueError):
            return datetime.fromisoformat(text)
    if (orders := _date_orders(text)) and (date := _YEAR_LAST.search(text)):
        order = choose_order(text) if len(orders) > 1 and int(date[1]) != int(date[3]) else orders[0]
        day, month = (date[1], date[3]) if order == "dmy" else (date[3], date[1])
        year = int(date[4]) if len(date[4]) == 4 else 1970 + (int(date[4]) - 70) % 100
        text = f"{text[: date.start()]}{year}-{month}-{day}{text[date.end() :]}"
    return _from_words(text)


def _from_number(number: Decimal) -> datetime:
    """Epoch seconds to nanoseconds, told apart by size, or a spreadsheet's day number."""
    if _SPREADSHEET_DAYS[0] < number < _SPREADSHEET_DAYS[1]:
        return datetime.fromisoformat("1899-12-30") + timedelta(seconds=round(number * 86_400))
    while number >= 10**11:
        number /= 1000
    return _EPOCH + timedelta(microseconds=int(number * 10**6))


def _from_words(text: str) -> datetime:
    from dateutil.parser import parse

    if len(text) > 100:
        raise ValueError(text)
    # dateutil reads GMT+2 as two hours behind, as POSIX does; logs mean ahead.
    text = re.sub(r"\b(?:GMT|UTC)(?=[-+]\d)|\(.*\)$|\[.*\]$", "", text)
    text = re.sub(r"(?<=/\d{4}):", " ", text)
    one, other = (
        parse(text, default=datetime.fromisoformat(filler), tzinfos=_offset) for filler in ("2000-01-01", "2004-03-01")
    )
    if one != other:
        raise ValueError("the year or the month is missing")
    return cast(datetime, one)


def _offset(name: str | None, seconds: int | None) -> int | None:
    if name and seconds is None and name not in _ZONE_HOURS:
        raise ValueError(name)
    return _ZONE_HOURS[name] * 3600 if name and seconds is None else seconds
