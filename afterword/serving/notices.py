"""What a workspace tells the apps that follow its store about their own overlays, which it cannot reach."""

import hashlib
import json
from contextlib import suppress
from dataclasses import asdict, dataclass, field, fields, replace
from datetime import UTC, datetime
from functools import cached_property
from math import inf
from pathlib import Path
from typing import Self

from afterword.serving.journal import Note, notes_in

# Added to a note's time, it puts the note after whatever a version has learned, and keeps the notes in order.
_NOT_YET = 2.0**32


@dataclass(frozen=True)
class Notices:
    erased: list[str] = field(default_factory=list)
    """The tombstones of users, interactions and documents, as "<kind> <hash>"."""
    held: list[str] = field(default_factory=list)
    """The lessons that a rollback took back."""
    loaded: dict[str, float] = field(default_factory=dict)
    """For each segment from an app's inbox, the time of its last event that the serving version knows of."""

    @classmethod
    def parse(cls, data: bytes) -> Self:
        given = json.loads(data)
        return cls(**{each.name: given[each.name] for each in fields(cls) if each.name in given})

    def encoded(self) -> bytes:
        return json.dumps(asdict(self), sort_keys=True).encode()

    def unwanted(self, note: Note) -> bool:
        about = ("document" if note.role == "document" else "interaction", note.source), ("user", note.author)
        tenants = "", f"{note.scope.tenant or ''}\x1f"
        names = (f"{kind} {_hashed(tenant + name)}" for kind, name in about if name for tenant in tenants)
        return note.lesson in self._unwanted or not self._unwanted.isdisjoint(names)

    def loaded_until(self, inbox: Path) -> float:
        """Events from before the oldest segment have been moved away, so they count as handed over."""
        segments = [path.name for path in inbox.glob("*.jsonl")]
        return max([min(map(_begun_at, segments), default=inf), *(self.loaded.get(name, 0.0) for name in segments)])

    @cached_property
    def _unwanted(self) -> frozenset[str]:
        return frozenset(self.erased + self.held)


def still_unlearned(lines: bytes, loaded_until: float) -> bytes:
    """A version supersedes the notes from before its run, but it cannot have learned from events that it never got."""
    notes = (replace(note, at=note.at + _NOT_YET) if note.at > loaded_until else note for note in notes_in(lines))
    return b"".join(note.line() for note in notes)


def _hashed(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()


def _begun_at(segment: str) -> float:
    with suppress(ValueError):
        return datetime.strptime(segment.partition("-")[0], "%Y%m%dT%H%M%S").replace(tzinfo=UTC).timestamp()
    return inf
