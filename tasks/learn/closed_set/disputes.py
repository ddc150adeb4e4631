"""Find answers that are wrong systematically: rated good in numbers, where a few trusted corrections say otherwise.

Voting cannot find them, since they are the majority. Two answers that belong to different questions each have a
region of their own. So where a corrected answer has none, and its steps lie scattered among those of the answer that
it corrects, the two answer one question, and trust settles it.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from afterword.retrieval.arrays import Rows
from afterword.retrieval.encoder import Vectors
from afterword.retrieval.neighbours import Neighbours
from afterword.tasks.grading.answer_facts import answer_facts
from afterword.tasks.learn.dataset.answers import NONE, Answers
from afterword.tasks.learn.dataset.embedded import EmbeddedSteps

_LEAST_CORRECTIONS = 3
_MOST_ANCHORS = 512
_MOST_REWORDED = 300
_REWORDED = 0.75
_NEAREST = 16
_SMOOTHINGS = 3
_SHARE = 0.4
_MARGIN = 0.15
_ELSEWHERE = 0.2


@dataclass(frozen=True)
class Dispute:
    """Rows of a dataset, about one answer that trusted corrections replace with another."""

    corrections: Rows
    anchors: Rows
    """The steps that have the corrected answer."""
    suspects: Rows
    """The steps among those that were rated good with the answer in dispute."""
    elsewhere: Rows
    """The other steps with that answer."""

    @property
    def settled(self) -> bool:
        """Whether the corrections are enough to overrule the suspects by themselves."""
        return len(self.corrections) >= _LEAST_CORRECTIONS


def find_disputes(data: EmbeddedSteps, neighbours: Neighbours) -> Iterator[Dispute]:
    trusted = np.flatnonzero((data.authority == 2) & (data.bad != NONE) & (data.good != NONE)).tolist()
    corrections = [row for row in trusted if data.steps[row].reviewed != "barred"]
    if not corrections:
        return
    newest = corrections[-_MOST_REWORDED:]
    groups = _grouped(data.answers, data.bad[newest], data.good[newest])
    good, bad = groups[data.good], groups[data.bad]
    swaps: dict[tuple[int, int, int], list[int]] = defaultdict(list)
    for row in corrections:
        swaps[data.partitions[row], bad[row], good[row]].append(row)
    given: dict[tuple[int, int], list[int]] = defaultdict(list)
    for row, key in enumerate(zip(data.partitions.tolist(), good.tolist(), strict=True)):
        given[key].append(row)
    for (partition, wrong, right), rows in swaps.items():
        undone = len(swaps.get((partition, right, wrong), ())) * 2 > len(rows)
        anchors = np.array(given[partition, right][-_MOST_ANCHORS:])
        if wrong == right or undone or not given[partition, wrong] or len(anchors) < _LEAST_CORRECTIONS:
            continue
        around = good[neighbours.rows[anchors, :_NEAREST]]
        rivals = (around == wrong).sum(axis=1)
        crowded = (rivals > 0) & (2 * rivals >= (around == right).sum(axis=1))
        if crowded.mean() <= 0.5:
            continue
        rated = np.array([row for row in given[partition, wrong] if data.authority[row] < 2], dtype=int)
        suspects = _in_region(rated, anchors, data, neighbours)
        dispute = Dispute(np.array(rows), anchors, suspects, np.setdiff1d(rated, suspects)[-_MOST_ANCHORS:])
        # One or two corrections may be exceptions. They count only against an answer that belongs somewhere else.
        if dispute.settled or len(dispute.elsewhere) >= _ELSEWHERE * len(rated):
            yield dispute


def _grouped(answers: Answers, wrong: Rows, right: Rows) -> Rows:
    """For each answer, the one that stands for it: itself, or one of these of which it is another wording.

    `wrong` and `right` are the two sides of corrections, and neither stands for an answer of the other.
    """
    groups, leaders = np.arange(len(answers.distinct)), []
    if answers.closed.all():
        return groups
    stated: dict[frozenset[str], int] = {}
    figures = np.array([stated.setdefault(answer_facts(a.text).figures, len(stated)) for a in answers.distinct])

    def likeness(left: Rows, others: Rows) -> Vectors:
        """An answer without the other's figures may spell out different ones, so it is no wording of it."""
        return np.where(figures[left, None] == figures[others], answers.table(left, others), 0)

    for side in (np.unique(wrong), np.setdiff1d(right, wrong)):
        alike, taken = likeness(side, side) >= _REWORDED, np.zeros(len(side), dtype=bool)
        for place in np.argsort(-alike.sum(axis=1), kind="stable").tolist():
            if not taken[place]:
                groups[side[alike[place] & ~taken]] = side[place]
                taken |= alike[place]
                leaders.append(side[place])
    rest = np.setdiff1d(np.arange(1, len(groups)), [*wrong, *right])
    for start in range(0, len(rest) if leaders else 0, 4096):
        block = rest[start : start + 4096]
        agreement = likeness(block, np.array(leaders))
        nearest = np.array(leaders)[agreement.argmax(axis=1)]
        groups[block] = np.where(agreement.max(axis=1) >= _REWORDED, nearest, block)
    return groups


def _in_region(rows: Rows, anchors: Rows, data: EmbeddedSteps, neighbours: Neighbours) -> Rows:
    """The region is where the right answer turns up about as often as it does around its own steps."""
    presence = np.zeros(len(data), dtype=np.float32)
    presence[anchors] = 1
    for _ in range(_SMOOTHINGS):
        presence = _smoothed(presence, neighbours, np.concatenate([anchors, rows]))
    rows = rows[presence[rows] >= _SHARE * np.median(presence[anchors])]
    # In a small log the neighbours span topics, so a suspect must also lie near one of those steps.
    vectors = data.vectors[anchors]
    reach = np.sort(vectors @ vectors.T, axis=1)[:, -2].min() - _MARGIN
    return np.compress((data.vectors[rows] @ vectors.T).max(axis=1) >= reach, rows)


def _smoothed(values: NDArray[np.float32], neighbours: Neighbours, members: NDArray[np.int64]) -> NDArray[np.float32]:
    """Give each of `members` the mean value of the members among its neighbours."""
    counted = np.isin(neighbours.rows[members], members) & (neighbours.similarity[members] > 0)
    result = np.zeros_like(values)
    result[members] = (values[neighbours.rows[members]] * counted).sum(axis=1) / np.maximum(counted.sum(axis=1), 1)
    return result
