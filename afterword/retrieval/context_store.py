"""Contexts by row number. A saved store parses only the rows that a search returns."""

import json
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from afterword.core.contexts import UNSCOPED, Context, Scope
from afterword.retrieval.arrays import load_array, load_bytes

_LINES = "contexts.jsonl"
_OFFSETS = "offsets.npy"


class ContextStore:
    def __init__(self, size: int, read: Callable[[int], Context]) -> None:
        self._size = size
        self._read = read

    @classmethod
    def build(cls, contexts: Sequence[Context]) -> Self:
        return cls(len(contexts), contexts.__getitem__)

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, row: int) -> Context:
        return self._read(row)

    def __iter__(self) -> Iterator[Context]:
        return map(self._read, range(self._size))

    def save(self, folder: Path) -> None:
        with (folder / _LINES).open("wb") as file:
            lengths = [file.write(json.dumps(_context_fields(context)).encode() + b"\n") for context in self]
        np.save(folder / _OFFSETS, np.cumsum([0, *lengths], dtype=np.int64))

    @classmethod
    def load(cls, folder: Path) -> Self:
        lines, offsets = load_bytes(folder / _LINES), load_array(folder / _OFFSETS)

        def read(row: int) -> Context:
            return _context_from(json.loads(lines[offsets[row] : offsets[row + 1]].tobytes().decode()))

        return cls(len(offsets) - 1, read)


def _context_fields(context: Context) -> dict[str, Any]:
    """Everything that is stored of a context, as JSON values."""
    return {**context.to_dict(), "scope": context.scope.to_dict(), "details": dict(context.details)}


def _context_from(fields: dict[str, Any]) -> Context:
    scope = Scope.from_dict(fields["scope"]) if fields["scope"] else UNSCOPED
    return Context(
        **{
            **fields,
            "sources": tuple(fields["sources"]),
            "scope": scope,
            "tool_calls": tuple(fields.get("tool_calls", ())),
        }
    )
