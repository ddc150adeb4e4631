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
from afterword.tasks.learn.instructions.reach import floor_for
from afterword.tasks.learn.shapes.alignment import Aligner
from afterword.tasks.learn.shapes.learning import Shaped, Shapes

_LEAST_CORRECTIONS = 3
_MOST_COMPARED = 200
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
    """Mark the steps that have a corrected fault, if the log teaches it and it was measured to be passed on."""
    faulty = np.zeros(len(data), dtype=bool)
    for fault, rows, peers in _corrected(data, shapes):
        has, mended = _sides(fault, rows, peers, _near(data, rows))
        mended &= data.teaching > 0
        # Where the mended answers can be told by their queries, both shapes are right, each in its place.
        mistaken = [not fault.is_mended_in(peers[row].expected) for row in np.flatnonzero(mended).tolist()]
        has &= _near(data, np.flatnonzero(mended))
        upheld = (has & (data.authority == 2)).any()
        if np.mean(mistaken) > 0.5 and not upheld and _harm(has, [utility.get(row, ()) for row in rows]) >= _CLEAR_HARM:
            faulty |= has
    return faulty


def _near(data: Dataset, rows: Rows) -> Mask:
    keys = data.vectors[rows[-_MOST_COMPARED:]]
    return np.asarray((data.vectors @ keys.T).max(axis=1) >= min(floor_for(keys), ALIKE))


def _harm(has: Mask, measured: Sequence[Sequence[tuple[int, float]]]) -> float:
    """How much worse the corrected steps do with the examples that have the fault than with the others."""
    both = [own for own in measured if len({has[example] for example, _ in own}) == 2]
    return sum(-value if has[example] else value for own in both for example, value in own) / max(len(both), 1)


def _sides(fault: Fault, corrections: Rows, peers: Mapping[int, Shaped], near: Mask) -> tuple[Mask, Mask]:
    """The steps with the fault and with its remedy, among those with the parts that usually go with it.

    A part that is merely missing marks no step, so then the remedy says which those are.
    """
    marks = fault.is_in if fault.removed else fault.is_mended_in
    marked = [own.parts for row, own in peers.items() if near[row] and marks(own.parts)]
    shared = frozenset.intersection(*(peers[row].parts for row in corrections)) - fault.added
    usual = {part for part in shared if sum(part in shape for shape in marked) >= _USUAL * len(marked)}
    has, mended = np.zeros((2, len(near)), dtype=bool)
    for row, own in peers.items():
        if usual <= own.parts:
            has[row], mended[row] = fault.is_in(own.parts), fault.is_mended_in(own.parts)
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
