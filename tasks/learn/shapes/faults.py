"""What a correction changed in an answer's shape, and the well-rated answers that repeat the same fault.

The shape model learns a mistake that the log repeats consistently as if it were right. A few corrections name it, and
replay shows whether the examples that have it pass it on. That finding then holds for the unmeasured ones too.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from afterword.core.steps import Step
from afterword.retrieval.arrays import Mask, Rows
from afterword.tasks.learn.dataset.dataset import Dataset
from afterword.tasks.learn.dataset.trust import ALIKE
from afterword.tasks.learn.shapes.alignment import Aligner
from afterword.tasks.learn.shapes.learning import Shaped, Shapes

_LEAST_CORRECTIONS = 2
_NEAREST = 16
_CLEAR_HARM = 0.05
_USUAL = 0.8

Utility = Mapping[int, Sequence[tuple[int, float]]]
"""By a step's row, the rows of the examples that were measured on it, each with its utility from -1 to 1."""


@dataclass(frozen=True)
class Fault:
    added: frozenset[str]
    removed: frozenset[str]

    @classmethod
    def of(cls, correction: Step, align: Aligner) -> "Fault":
        good, bad = (align(correction.query, action).shape for action in (correction.good, correction.bad))
        return cls(good - bad, bad - good)

    def is_in(self, shape: frozenset[str]) -> bool:
        return self.removed <= shape and self.added.isdisjoint(shape)

    def is_mended_in(self, shape: frozenset[str]) -> bool:
        return self.added <= shape and self.removed.isdisjoint(shape)


def repeated_faults(data: Dataset, shapes: Shapes, utility: Utility) -> Mask:
    """Mark the steps near the corrections of a fault that have it, if it is the rule there and was measured to harm."""
    faulty = np.zeros(len(data), dtype=bool)
    for fault, rows, peers in _corrected(data, shapes):
        near = (data.vectors @ data.vectors[rows].T).max(axis=1) >= ALIKE
        has, mended = _sides(fault, rows, {row: own.parts for row, own in peers.items() if near[row]}, len(data))
        measured = [(has[example], value) for row in rows for example, value in utility.get(row, ())]
        sides = [[value for faulted, value in measured if faulted == side] for side in (False, True)]
        if all(sides) and np.mean(sides[0]) - np.mean(sides[1]) >= _CLEAR_HARM and _crowds_out(data, has, mended):
            faulty |= has & (data.authority < 2)
    return faulty


def _sides(fault: Fault, corrections: Rows, shapes: Mapping[int, frozenset[str]], size: int) -> tuple[Mask, Mask]:
    """The steps with the fault and with its remedy, among those with the parts that usually go with the remedy."""
    remedied = [shape for shape in shapes.values() if fault.is_mended_in(shape)]
    shared = frozenset.intersection(*(shapes[row] for row in corrections)) - fault.added
    usual = {part for part in shared if sum(part in shape for shape in remedied) >= _USUAL * len(remedied)}
    has, mended = np.zeros((2, size), dtype=bool)
    for row in (row for row, shape in shapes.items() if usual <= shape):
        has[row], mended[row] = fault.is_in(shapes[row]), fault.is_mended_in(shapes[row])
    return has, mended


def _corrected(data: Dataset, shapes: Shapes) -> Iterator[tuple[Fault, Rows, Mapping[int, Shaped]]]:
    """Each fault with its trusted corrections, and every step of their model. Parts that occur once do not count."""
    by_model: dict[object, dict[int, Shaped]] = defaultdict(dict)
    for row, shaped in shapes.by_row.items():
        by_model[shaped.model][row] = shaped
    for peers in by_model.values():
        uses = Counter(part for shaped in peers.values() for part in shaped.parts)
        recurring, corrections = {part for part, count in uses.items() if count > 1}, defaultdict(list)
        for row, shaped in peers.items():
            if data.authority[row] == 2 and data.steps[row].bad and data.teaching[row]:
                fault = Fault.of(data.steps[row], shaped.aligner)
                corrections[Fault(fault.added & recurring, fault.removed & recurring)].append(row)
        for fault, rows in corrections.items():
            if (fault.added or fault.removed) and len(rows) >= _LEAST_CORRECTIONS:
                yield fault, np.array(rows), peers


def _crowds_out(data: Dataset, has: Mask, mended: Mask) -> bool:
    """Two shapes that answer different queries each have a region of their own. A mended one here has none."""
    around = data.neighbours.rows[mended, :_NEAREST]
    return bool((has[around].sum(axis=1) > mended[around].sum(axis=1)).mean() > 0.5)
