"""Work out which rows an asker may see, before the search, so that it never looks at the others."""

import json
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import product
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from afterword.core.contexts import Scope
from afterword.retrieval.arrays import Mask, Rows, load_array

_SCOPES = "scopes.json"
_NUMBERS = "scopes.npy"
_CACHED_SELECTIONS = 256
# Up to this many rows are kept as numbers too, so that a small tenant pays nothing for a large index.
_FEW_ROWS = 20_000


class Selection:
    """Some of an index's rows, one bit each."""

    def __init__(self, mask: Mask) -> None:
        self.size = len(mask)
        self.count = int(np.count_nonzero(mask))
        self.bits = np.packbits(mask, bitorder="little")
        self._few = np.flatnonzero(mask) if self.count <= _FEW_ROWS else None

    @property
    def mask(self) -> Mask:
        return np.unpackbits(self.bits, count=self.size, bitorder="little").view(np.bool_)

    @property
    def rows(self) -> Rows:
        return np.flatnonzero(self.mask) if self._few is None else self._few

    def narrowed(self, mask: Mask) -> "Selection":
        return Selection(self.mask & mask)


class ScopeFilter:
    """The distinct scopes of an index, and for each row the number of its own."""

    def __init__(self, scopes: Sequence[Scope], numbers: NDArray[np.int32]) -> None:
        self.scopes = scopes
        self._numbers = numbers
        self._by_owner: dict[tuple[str | None, ...], list[int]] = {}
        for number, scope in enumerate(scopes):
            self._by_owner.setdefault(_owner(scope), []).append(number)
        self._selection = lru_cache(_CACHED_SELECTIONS)(lambda admitted: Selection(_among(numbers, admitted)))

    @classmethod
    def build(cls, scope_of_each_row: Iterable[Scope]) -> Self:
        known: dict[Scope, int] = {}
        numbers = np.fromiter((known.setdefault(scope, len(known)) for scope in scope_of_each_row), dtype=np.int32)
        return cls(list(known), numbers)

    def admitted(self, asker: Scope) -> Selection:
        owners = product(*({None, value} for value in _owner(asker)))
        numbers = (number for owner in owners for number in self._by_owner.get(owner, ()))
        return self._selection(frozenset(number for number in numbers if self.scopes[number].admits(asker)))

    def save(self, folder: Path) -> None:
        (folder / _SCOPES).write_text(json.dumps([scope.to_dict() for scope in self.scopes]), encoding="utf-8")
        np.save(folder / _NUMBERS, self._numbers)

    @classmethod
    def load(cls, folder: Path) -> Self:
        scopes = json.loads((folder / _SCOPES).read_bytes())
        return cls([Scope.from_dict(fields) for fields in scopes], load_array(folder / _NUMBERS))


def _owner(scope: Scope) -> tuple[str | None, ...]:
    return scope.tenant, scope.task, scope.user_id, scope.session_id


def _among(numbers: NDArray[np.int32], wanted: frozenset[int]) -> Mask:
    return np.isin(numbers, np.fromiter(wanted, dtype=np.int32))
