"""The shape of every stage's result."""

from collections.abc import Iterable
from typing import Protocol


class Summary(Protocol):
    """A dataclass: its fields are the `--json` output and the run's record, its lines the text for people."""

    def lines(self) -> Iterable[str]: ...


def plural(count: int, noun: str, nouns: str = "") -> str:
    return f"{count:,} {noun if count == 1 else nouns or noun + 's'}"
