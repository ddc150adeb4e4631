"""What readers take and give: records in, native rows or rejects out."""

import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from afterword.serving import events

Fields = dict[str, Any]

SIGNALS = events.SIGNALS
FIELDS = {
    "interactions": (
        *("id", "tenant", "timestamp", "query", "response", "session_id", "user_id", "task", "model", "system"),
        *("messages", "contexts", "metadata", *SIGNALS, "trusted", "groups"),
    ),
    "outcomes": ("id", "tenant", "timestamp", "interaction_id", *SIGNALS, "trusted", "metadata", "user_id"),
    "kpis": ("id", "tenant", "timestamp", "name", "value", "session_id", "user_id", "metadata"),
    "documents": ("id", "tenant", "timestamp", "text", "title", "source", "groups", "user_id", "metadata"),
}
ALSO_METADATA = {"interactions": "groups", "outcomes": "user_id"}
"""These fields stay in the metadata too, which ids derive from."""


class RowError(ValueError):
    """One record cannot be used. The message is its reason in `rejects`."""


@dataclass(slots=True)
class Record:
    """One JSON value or table row, and where it stands."""

    file: str
    line: int
    value: Any
    text: str | None = None

    @property
    def raw(self) -> str:
        return json.dumps(self.value, ensure_ascii=False, default=str) if self.text is None else self.text


@dataclass(slots=True)
class Row:
    """Native fields, as loosely typed as the source has them. docs/formats.md lists the kinds and extra fields."""

    kind: str
    fields: Fields
    record: Record


@dataclass(slots=True)
class Reject:
    record: Record
    reason: str


@dataclass(slots=True)
class Note:
    """Something to know about a record. The summary counts those with the same text."""

    record: Record
    text: str
    skipped: bool = False
    """Whether the record holds nothing to load."""


Item = Row | Reject | Note
Reader = Callable[[Iterable[Record]], Iterator[Item]]


@dataclass(frozen=True)
class Format:
    name: str
    recognises: Callable[[Fields], bool]
    read: Reader
    joins_files: bool = False
    """Whether one call's parts may lie in several files, which are then read as one batch."""


def guarded(record: Record, convert: Callable[..., Iterable[Item]], *arguments: Any) -> list[Item]:
    """Run a conversion. If the data has a shape that it does not expect, that record alone is rejected."""
    try:
        return list(convert(*arguments))
    except RowError as error:
        return [Reject(record, str(error))]
    except (AttributeError, LookupError, TypeError, ValueError, RecursionError) as error:
        return [Reject(record, f"it does not have the shape of this format ({type(error).__name__}: {error})")]


def each(convert: Callable[[Record], Iterable[Item]]) -> Reader:
    """Make a reader for a format whose records stand alone."""
    return lambda records: (item for record in records for item in guarded(record, convert, record))
