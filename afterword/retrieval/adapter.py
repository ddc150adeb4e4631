"""A small residual network over frozen embeddings, trained so that what helps a query lies near it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from afterword.retrieval.encoder import Vectors, normalise


@dataclass(frozen=True)
class Adapter:
    down: Vectors
    up: Vectors

    def __call__(self, vectors: Vectors) -> Vectors:
        return normalise(vectors + np.maximum(vectors @ self.down, 0) @ self.up)

    def save(self, path: Path) -> None:
        np.savez(path, down=self.down, up=self.up)

    @classmethod
    def load(cls, path: Path) -> Self:
        with np.load(path, allow_pickle=False) as weights:
            return cls(weights["down"], weights["up"])
