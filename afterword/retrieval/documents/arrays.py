"""Groups of arrays that are saved together, and the operations on rows that the searches share."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from afterword.retrieval.arrays import load_array
from afterword.retrieval.scopes import Rows

Scores = NDArray[np.float32]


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
