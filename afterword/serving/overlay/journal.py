"""The overlay on disk: one bounded file of notes that every process appends to and follows."""

import base64
import json
import os
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np

from afterword.core.contexts import UNSCOPED, Context, Scope
from afterword.core.hashing import digest
from afterword.retrieval.encoder import Vectors
from afterword.serving.events import encoded
from afterword.storage.files import replacing
from afterword.storage.workspace import Workspace

Role = Literal["correction", "strong response", "complaint", "document", "withdrawal", "restoration"]

CALLS = "tool_calls"
"""In a note's details: the calls that its response ends with, where they are written out."""

_LOCK_SECONDS = 2


@dataclass(frozen=True, eq=False)
class Note:
    """What one piece of feedback changes in serving. A later note with the same key replaces it."""

    key: str
    role: Role
    source: str
    """The id of the interaction, the document or the withdrawn context."""
    scope: Scope = UNSCOPED
    trusted: bool = True
    author: str | None = None
    texts: Sequence[str] = ()
    """The query, or a document's chunks."""
    response: str | None = None
    lowered: Sequence[str] = ()
    severity: float = 0.0
    details: dict[str, Any] = field(default_factory=dict)
    encoder: str = ""
    packed_vectors: str = ""
    at: float = field(default_factory=time.time)

    @property
    def vectors(self) -> Vectors:
        halves = np.frombuffer(base64.b64decode(self.packed_vectors), dtype="<f2")
        return halves.astype(np.float32).reshape(len(self.texts), -1)

    @property
    def lesson(self) -> str:
        """The name under which it is withdrawn."""
        return _lesson(self.scope.tenant, self.source, self.response or "")

    def embedded(self, vectors: Vectors, encoder: str) -> Self:
        """Carry the vectors, so that only the writer pays for them."""
        return replace(self, encoder=encoder, packed_vectors=base64.b64encode(vectors.astype("<f2").tobytes()).decode())

    def line(self) -> bytes:
        return encoded({**vars(self), "scope": self.scope.to_dict()})


@dataclass(frozen=True)
class Position:
    """How far a reader has come. The generation changes whenever the file is rewritten."""

    generation: str = ""
    offset: int = 0


class Journal:
    def __init__(self, workspace: Workspace) -> None:
        self.path: Path = workspace.overlay / "notes.jsonl"

    def read(self, since: Position) -> tuple[bytes, Position]:
        """Return the whole lines after `since`; all of them if the file has been rewritten."""
        try:
            with self.path.open("rb") as file:
                generation = file.readline(64).strip().decode(errors="replace")
                if generation == since.generation and since.offset <= os.fstat(file.fileno()).st_size:
                    file.seek(since.offset)
                start, data = file.tell(), file.read()
        except (FileNotFoundError, NotADirectoryError):
            return b"", Position()
        whole = data.rfind(b"\n") + 1
        return data[:whole], Position(generation, start + whole)

    def append(self, lines: bytes) -> None:
        with self._locked():
            if not self.path.exists():
                self._rewrite(b"")
            with self.path.open("r+b") as file:
                file.seek(max(0, file.seek(0, os.SEEK_END) - 1))
                file.write(lines if file.read(1) == b"\n" else b"\n" + lines)

    def erase(self, unwanted: Callable[[Note], bool]) -> int:
        """Remove notes from the disk and from every process, and return how many."""
        return self.revise(lambda note: None if unwanted(note) else note)

    def revise(self, revised: Callable[[Note], Note | None]) -> int:
        """Replace each note on the disk and in every process, and return how many were dropped."""
        if not self.path.exists():
            return 0
        with self._locked():
            notes = list(notes_in(self.read(Position())[0]))
            kept = list(filter(None, map(revised, notes)))
            self._rewrite(b"".join(note.line() for note in kept))
        return len(notes) - len(kept)

    def trim(self, size: int, learned_until: float) -> None:
        """Keep the `size` texts that matter most: unlearned before learned, trusted first, praise last, then newest."""

        def worth(note: Note) -> tuple[bool, bool, bool, float]:
            return note.at >= learned_until, note.role != "strong response", note.trusted, note.at

        with self._locked():
            latest = {note.key: note for note in notes_in(self.read(Position())[0])}
            kept = []
            for note in sorted(latest.values(), key=worth, reverse=True):
                if len(note.texts) <= size and note.role != "restoration":
                    size -= len(note.texts)
                    kept.append(note)
            self._rewrite(b"".join(note.line() for note in sorted(kept, key=lambda note: note.at)))

    def _rewrite(self, lines: bytes) -> None:
        with replacing(self.path) as scratch:
            scratch.write_bytes(f'"{uuid.uuid4().hex}"\n'.encode() + lines)

    def _locked(self) -> AbstractContextManager[object]:
        from filelock import FileLock

        self.path.parent.mkdir(parents=True, exist_ok=True)
        return FileLock(self.path.with_suffix(".lock")).acquire(timeout=_LOCK_SECONDS, poll_interval=0.002)


def notes_in(lines: bytes) -> Iterator[Note]:
    """Skips a line that a killed writer left unfinished."""
    for line in lines.splitlines():
        with suppress(ValueError, TypeError, KeyError):
            fields = json.loads(line)
            yield Note(**{**fields, "scope": Scope.from_dict(fields["scope"])})


def lessons_behind(context: Context) -> list[str]:
    """The names of the notes that teach what this example does. They apply until a version has learned them."""
    sources = context.sources if context.kind == "example" else ()
    return [_lesson(context.scope.tenant, source, context.action) for source in sources]


def _lesson(tenant: str | None, interaction_id: str, response: str) -> str:
    return "lesson-" + digest(tenant or "", interaction_id, response.casefold().split(), length=16)


def withdraw(workspace: Workspace, context_ids: Iterable[str]) -> None:
    """Stop serving these contexts in every process, whichever version holds them."""
    _mark(workspace, context_ids, "withdrawal")


def restore(workspace: Workspace, context_ids: Iterable[str]) -> None:
    _mark(workspace, context_ids, "restoration")


def withdrawn_ids(workspace: Workspace) -> list[str]:
    latest = {note.key: note for note in notes_in(Journal(workspace).read(Position())[0])}
    return sorted(note.source for note in latest.values() if note.role == "withdrawal")


def marks(context_ids: Iterable[str], role: Role) -> bytes:
    """A restoration has its withdrawal's key, and so replaces it."""
    return b"".join(Note(f"withdrawal {name}", role, name).line() for name in context_ids)


def _mark(workspace: Workspace, context_ids: Iterable[str], role: Role) -> None:
    if lines := marks(context_ids, role):
        Journal(workspace).append(lines)
