"""Save and read an artifact's arrays, and the operations on rows that the searches share."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

Rows = NDArray[np.int64]
Mask = NDArray[np.bool_]
Scores = NDArray[np.float32]

# Larger files are mapped, so that processes share one copy and read only what they use.
_MAP_FROM_BYTES = 1 << 20


def worth_mapping(path: Path) -> bool:
    return path.stat().st_size >= _MAP_FROM_BYTES


def load_array(path: Path) -> NDArray[Any]:
    return np.asarray(np.load(path, mmap_mode="r" if worth_mapping(path) else None, allow_pickle=False))


def load_bytes(path: Path) -> NDArray[np.uint8]:
    return np.asarray(np.memmap(path, np.uint8, mode="r")) if worth_mapping(path) else np.fromfile(path, np.uint8)


@dataclass(frozen=True, eq=False)
class Arrays:
    """A dataclass whose every field is an array, and is saved as a file of its name."""

    def save(self, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        for field in fields(self):
            np.save(folder / f"{field.name}.npy", getattr(self, field.name))

    @classmethod
    def load(cls, folder: Path) -> Self:
        return cls(*(load_array(folder / f"{field.name}.npy") for field in fields(cls)))


def spread(starts: Rows, ends: Rows) -> tuple[Rows, Rows]:
    """Return every position in the given ranges, and the number of the range that it is in."""
    sizes = ends - starts
    owners = np.repeat(np.arange(len(sizes)), sizes)
    return np.arange(len(owners)) + (ends - np.cumsum(sizes))[owners], owners


def highest(scores: Scores, count: int, share: float = 0.0) -> Rows:
    """The places of up to `count` of the highest scores, in any order, among those above `share` of the best."""
    places = np.flatnonzero(scores > share * scores.max())
    return places if len(places) <= count else places[np.argpartition(-scores[places], count)[:count]]


def best_of_each(rows: Rows, scores: Scores) -> Rows:
    """Return the place of each distinct row's highest score, best first."""
    order = np.lexsort((rows, -scores))
    return order[np.sort(np.unique(rows[order], return_index=True)[1])]
