"""Find answers that are wrong systematically: rated good in numbers, where a few trusted corrections say otherwise.

Voting cannot find them, since they are the majority. Two answers that belong to different questions each have a
region of their own. So where a corrected answer has none, and its cases lie scattered among those of the answer that
it corrects, the two answer one question, and trust settles it.
"""

from collections import Counter

import numpy as np
from numpy.typing import NDArray

from afterword.tasks.cases.answers import NONE
from afterword.tasks.cases.corpus import Corpus
from afterword.tasks.cases.neighbours import Neighbours

_LEAST_CORRECTIONS = 3
_MOST_ANCHORS = 512
_NEAREST = 16
_SMOOTHINGS = 3
_SHARE = 0.4
_MARGIN = 0.15


def find_overruled(corpus: Corpus, neighbours: Neighbours) -> NDArray[np.bool_]:
    vetted = (corpus.authority == 2) & (corpus.bad != NONE)
    swaps = Counter(zip(corpus.partitions[vetted], corpus.bad[vetted], corpus.good[vetted], strict=True))
    overruled = np.zeros(len(corpus), dtype=bool)
    for (partition, wrong, right), count in swaps.items():
        if count < _LEAST_CORRECTIONS or wrong == right or swaps.get((partition, right, wrong), 0) * 2 > count:
            continue
        here = corpus.partitions == partition
        anchors = np.flatnonzero(here & (corpus.good == right))[-_MOST_ANCHORS:]
        around = corpus.good[neighbours.rows[anchors, :_NEAREST]]
        rivals = (around == wrong).sum(axis=1)
        crowded = (rivals > 0) & (2 * rivals >= (around == right).sum(axis=1))
        if crowded.mean() <= 0.5:
            continue
        # The region is where the right answer turns up about as often as it does around its own cases.
        suspects = np.flatnonzero(here & (corpus.good == wrong) & (corpus.authority < 2))
        presence = ((corpus.good == right) & here).astype(np.float32)
        for _ in range(_SMOOTHINGS):
            presence = _smoothed(presence, neighbours, np.concatenate([anchors, suspects]))
        suspects = suspects[presence[suspects] >= _SHARE * np.median(presence[anchors])]
        # In a small log the neighbours span topics, so a suspect must also lie near one of those cases.
        vectors = corpus.vectors[anchors]
        reach = np.sort(vectors @ vectors.T, axis=1)[:, -2].min() - _MARGIN
        overruled[suspects[(corpus.vectors[suspects] @ vectors.T).max(axis=1) >= reach]] = True
    return overruled


def _smoothed(values: NDArray[np.float32], neighbours: Neighbours, members: NDArray[np.int64]) -> NDArray[np.float32]:
    """Give each of `members` the mean value of the members among its neighbours."""
    counted = np.isin(neighbours.rows[members], members) & (neighbours.similarity[members] > 0)
    result = np.zeros_like(values)
    result[members] = (values[neighbours.rows[members]] * counted).sum(axis=1) / np.maximum(counted.sum(axis=1), 1)
    return result
