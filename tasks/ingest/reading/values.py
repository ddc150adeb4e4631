"""Type one batch's cells. An ambiguous cell is settled by a flag or by the batch's other cells, never by a guess."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import Any
from zoneinfo import ZoneInfo

from afterword.core.errors import InputError
from afterword.settings.ingest import Conventions
from afterword.tasks.ingest.reading.numbers import answer_in, decimal_marks, is_missing, number_in, shown
from afterword.tasks.ingest.reading.times import date_orders, microseconds
from afterword.tasks.ingest.rows import Item, Row, RowError


class AmbiguousError(InputError):
    """Its cause continues a sentence that begins with the file and line."""


class Values:
    def __init__(
        self,
        conventions: Conventions,
        note: Callable[[str], None],
        survey: Callable[[], Iterable[Item]] = tuple,
        delimiter: str | None = None,
    ) -> None:
        """`survey` reads the whole batch again; it is called only if a cell is ambiguous."""
        self._conventions, self._note, self._survey, self._delimiter = conventions, note, survey, delimiter
        self._zone = ZoneInfo(conventions.timezone)
        self.stray_scores: list[float] = []
        """Scores beyond 0 to 1, where no scale was declared."""

    def time(self, value: Any) -> int | None:
        return None if is_missing(value) else microseconds(value, self._zone, self._date_order)

    def number(self, field: str, value: Any) -> float | None:
        if is_missing(value):
            return None
        answer = answer_in(value)
        return number_in(field, value, self._decimal_mark) if answer is None else float(answer)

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

    def _date_order(self, text: str) -> str:
        if order := self._conventions.dates or self._evident_order:
            return order
        if re.search(r"\d\. ?\d\d?\. ?\d\d", text):
            self._note("Dates with dots were read day first; --dates mdy reads them month first.")
            return "dmy"
        raise AmbiguousError(
            f"the date {text.strip()} could have the day or the month first, and the other dates do not settle it",
            "Give --dates dmy or --dates mdy.",
        )

    def _decimal_mark(self, text: str) -> str:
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

    @cached_property
    def _evident_order(self) -> str | None:
        return _agreed(map(date_orders, self._cells("timestamp")))

    @cached_property
    def _evident_mark(self) -> str | None:
        return _agreed(map(decimal_marks, self._cells("value", "score")))

    def _cells(self, *names: str) -> Iterator[str]:
        cells = (row.fields.get(name) for row in self._survey() if isinstance(row, Row) for name in names)
        return (cell for cell in cells if isinstance(cell, str))


def _agreed(readings: Iterable[list[str]]) -> str | None:
    """The reading shared by all the cells that allow only one."""
    certain = {possible[0] for possible in readings if len(possible) == 1}
    return certain.pop() if len(certain) == 1 else None
