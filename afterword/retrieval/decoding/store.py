"""A version's states, by example. Each depends on its own example's text alone, so it goes when that goes."""

from collections.abc import Container, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
from pydantic import BaseModel

from afterword.retrieval.arrays import load_array
from afterword.retrieval.decoding.states import STATE, Fingerprint, States

_FACTS, _STATES = "store.json", "states.npy"


class _Facts(BaseModel):
    model: Fingerprint
    weight: float
    reason: str
    sizes: dict[str, int]


@dataclass(frozen=True, eq=False)
class StateStore:
    model: Fingerprint
    by_example: Mapping[str, States]
    weight: float = 0.0
    reason: str = ""
    """Why it has that weight."""

    def only(self, examples: Container[str]) -> Self:
        kept = {name: states for name, states in self.by_example.items() if name in examples}
        return replace(self, by_example=kept)

    def save(self, folder: Path) -> None:
        folder.mkdir()
        sizes = {name: len(states) for name, states in self.by_example.items()}
        facts = _Facts(model=self.model, weight=self.weight, reason=self.reason, sizes=sizes)
        (folder / _FACTS).write_text(facts.model_dump_json(), encoding="utf-8")
        np.save(folder / _STATES, np.concatenate([np.zeros(0, STATE), *self.by_example.values()]))

    @classmethod
    def load(cls, folder: Path) -> Self:
        facts = _Facts.model_validate_json((folder / _FACTS).read_bytes())
        parts = np.split(load_array(folder / _STATES), np.cumsum(list(facts.sizes.values()), dtype=int))
        return cls(facts.model, dict(zip(facts.sizes, parts[:-1], strict=True)), facts.weight, facts.reason)
