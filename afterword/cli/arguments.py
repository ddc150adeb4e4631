"""Types of argument, and options that several commands take."""

import re
from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Callable
from contextlib import suppress
from math import inf


def count(text: str) -> int:
    if not text.isdecimal():
        raise ArgumentTypeError(f"{text!r} is not a whole number of 0 or more")
    return int(text)


def at_least(least: float, kind: Callable[[str], float]) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not least <= kind(text) < inf:
            raise ArgumentTypeError(f"{text!r} is not a number from {least} up")
        return kind(text)

    return number


def share(text: str) -> float:
    with suppress(ValueError):
        if 0 <= (value := float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)) <= 1:
            return value
    raise ArgumentTypeError(f"{text!r} is not a share; give 0.1 or 10% for a tenth of users")


def pair(text: str) -> tuple[str, str]:
    name, _, value = text.partition("=")
    if not name.strip() or not value:
        raise ArgumentTypeError(f"{text!r} is not of the form NAME=VALUE")
    return name.strip(), value


def scale(text: str) -> tuple[float, float]:
    if not (ends := re.fullmatch(r"(-?\d+(?:\.\d+)?)(?:\.\.|[-:,])(-?\d+(?:\.\d+)?)", text)):
        raise ArgumentTypeError(f"{text!r} is not a scale such as 1..5")
    return float(ends[1]), float(ends[2])


def add_reviewer(parser: ArgumentParser) -> None:
    parser.add_argument("--reviewer", metavar="NAME", help="who decides, for the record; default: your login name")
