"""Read dates and times in their usual spellings."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta, tzinfo
from decimal import Decimal
from typing import Any, cast

from afterword.core.errors import InputError
from afterword.tasks.ingest.reading.numbers import plain_characters, shown
from afterword.tasks.ingest.rows import RowError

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


def date_orders(text: str) -> list[str]:
    """The orders in which a date such as 13/02/2025 can be read. Empty for other spellings."""
    if not (date := _YEAR_LAST.search(text)):
        return []
    return [order for order, month in (("dmy", date[3]), ("mdy", date[1])) if int(month) <= 12]


def microseconds(value: Any, zone: tzinfo = UTC, choose_order: Callable[[str], str] = lambda _: "dmy") -> int:
    """Return epoch microseconds. `choose_order` is asked about a date that reads differently day or month first."""
    try:
        moment = _moment(plain_characters(str(value)).strip(), choose_order)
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
    if (orders := date_orders(text)) and (date := _YEAR_LAST.search(text)):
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
