"""Lay out small charts. The template draws them as SVG, and escapes their labels."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

_LEFT, _RIGHT, _TOP, _BOTTOM = 52, 22, 12, 42
_MOST_LABELS = 12


@dataclass(frozen=True)
class Mark:
    """A value, with the interval or bar that reaches from `low` to `high`. `style` is a CSS class."""

    x: float
    y: float
    style: str = ""
    title: str = ""
    low: float | None = None
    high: float | None = None


@dataclass(frozen=True)
class Chart:
    """Everything in pixels."""

    width: int
    height: int
    box: tuple[int, int, int, int]
    x_label: str
    y_label: str
    x_ticks: Sequence[tuple[float, str]]
    y_ticks: Sequence[tuple[float, str]]
    zero: float | None
    marks: Sequence[Mark]
    lines: dict[str, str] = field(default_factory=dict)


def chart(
    x_label: str,
    y_label: str,
    *,
    marks: Sequence[Mark] = (),
    lines: dict[str, Sequence[tuple[float, float]]] | None = None,
    categories: Sequence[str] = (),
    x_format: Callable[[float], str] | None = None,
    from_zero: bool = True,
) -> Chart:
    """With `categories`, x counts them from 0. With `x_format`, the x axis spans just the data."""
    width, height, lines = 860, 230, lines or {}
    points = [*((m.x, m.y) for m in marks), *(point for line in lines.values() for point in line)]
    ends = [end for mark in marks for end in (mark.low, mark.high) if end is not None]
    xs, y_ticks = [x for x, _ in points], round_ticks([*(y for _, y in points), *ends, *[0.0] * from_zero])
    if categories:
        x_span = -0.5, len(categories) - 0.5
        x_ticks = [(float(x), name) for x, name in enumerate(categories)][:: -(-len(categories) // _MOST_LABELS)]
    elif x_format:
        x_span = min(xs), max(xs)
        x_ticks = [(x, x_format(x)) for x in (min(xs) + (max(xs) - min(xs)) * (0.05 + 0.225 * n) for n in range(5))]
    else:
        x_ticks = [(x, _number(x)) for x in round_ticks(xs)]
        x_span = x_ticks[0][0], x_ticks[-1][0]
    across, up = _scale(*x_span, _LEFT, width - _RIGHT), _scale(y_ticks[0], y_ticks[-1], height - _BOTTOM, _TOP)
    return Chart(
        width,
        height,
        (_LEFT, _TOP, width - _RIGHT, height - _BOTTOM),
        x_label,
        y_label,
        [(across(x), name) for x, name in x_ticks],
        [(up(y), _number(y)) for y in y_ticks],
        up(0) if from_zero else None,
        [
            Mark(across(m.x), up(m.y), m.style, m.title, *(e if e is None else up(e) for e in (m.low, m.high)))
            for m in marks
        ],
        {style: " ".join(f"{across(x)},{up(y)}" for x, y in line) for style, line in lines.items()},
    )


def round_ticks(values: Iterable[float]) -> list[float]:
    """About five round numbers that enclose the values."""
    listed = list(values)
    low, high = min(listed), max(listed)
    span = high - low if high - low > 1e-9 * abs(high) else abs(high) or 1.0
    unit = 10.0 ** math.floor(math.log10(span / 5))
    step = next(unit * times for times in (1, 2, 5, 10) if unit * times * 5 >= span * 0.999)
    first = math.floor(low / step + 1e-9)
    return [step * n for n in range(first, max(math.ceil(high / step - 1e-9), first + 1) + 1)]


def _scale(low: float, high: float, start: float, end: float) -> Callable[[float], float]:
    return lambda value: round(start + (end - start) * ((value - low) / (high - low) if high > low else 0.5), 1)


def _number(value: float) -> str:
    return f"{value / 1e6:g}M" if abs(value) >= 1e6 else f"{value / 1e3:g}k" if abs(value) >= 1e4 else f"{value:,g}"
