"""Weigh the neighbours' votes, the predicted shape and the measured utility into the quality of each answer."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from afterword.core.sharing.scrubbing import PLACEHOLDER
from afterword.retrieval.arrays import Mask
from afterword.retrieval.encoder import Vectors
from afterword.settings.batch import TuningSettings
from afterword.tasks.learn.dataset.dataset import Dataset
from afterword.tasks.learn.dataset.votes import estimate_quality
from afterword.tasks.learn.examples.drafts import Draft, draft_examples
from afterword.tasks.learn.inputs import Inputs
from afterword.tasks.learn.shapes.faults import repeated_faults
from afterword.tasks.learn.shapes.learning import Shapes
from afterword.tasks.learn.tune.tuning import Tuning
from afterword.tasks.learn.utility.distil import Distilled, distil
from afterword.tasks.learn.utility.measurements import Measurement
from afterword.tasks.warehouse.catalogue import ContextRecord

# Bias is this times the logarithm of quality. It has to outweigh a match of shapes, and not only similarity.
_SHAPED_STRENGTH = 0.5
_FAULTY = np.float32(0.15)
# An example with words left out may not show what its answer rests on.
_WITH_GAPS = 0.1


@dataclass(frozen=True)
class Assessment:
    data: Dataset
    drafts: Sequence[Draft]
    distilled: Distilled
    quality_at: Callable[[float], Vectors]
    """By recency decay."""
    shapes: Shapes
    faulty: Mask
    """The well-rated steps that repeat a corrected fault."""

    def quality_and_bias(self, tuning: Tuning, allowed: TuningSettings) -> tuple[Vectors, Vectors]:
        quality, bias = tuning.quality_and_bias(self.data, self.quality_at)
        gaps = np.array([bool(step.example and PLACEHOLDER.search(step.example[0])) for step in self.data.steps])
        shaped = _SHAPED_STRENGTH * np.log(quality) - np.float32(_WITH_GAPS) * gaps
        return quality, np.where(self.shapes.known & allowed.bias, shaped, bias)


def assess(allowed: TuningSettings, inputs: Inputs, data: Dataset, measurements: Sequence[Measurement]) -> Assessment:
    drafts = [_held_against_documents(draft, inputs) for draft in draft_examples(data, inputs.catalogue)]
    rows_of = defaultdict(list)
    for draft in drafts:
        rows_of[draft.context.id].append(draft.row)
    shapes = data.shapes() if allowed.shapes else Shapes(len(data))
    shaped, fits = shapes.known, shapes.fits
    distilled = distil(data, estimate_quality(data, data.votes, shaped=shaped) * fits, measurements, rows_of)
    faulty = repeated_faults(data, shapes, distilled.measured) if distilled.measured else np.zeros_like(shaped)
    if faulty.any():
        shapes = data.shapes(faulty)
        shaped, fits = shapes.known, np.where(faulty, _FAULTY, shapes.fits)
    votes = distilled.applied_to(data.votes)

    @cache
    def quality_at(recency_decay: float) -> Vectors:
        quality = (
            estimate_quality(data, votes, recency_decay=recency_decay, extra=distilled.tally, shaped=shaped) * fits
        )
        if inputs.passed_over and recency_decay < 1:
            return np.where(_has_own_region(data), np.maximum(quality, quality_at(1.0)), quality)
        return quality

    return Assessment(data, drafts, distilled, quality_at, shapes, faulty)


def _held_against_documents(draft: Draft, inputs: Inputs) -> Draft:
    superseded = None if draft.known else inputs.superseded(ContextRecord(draft.context, "active"))
    return replace(draft, known=superseded) if superseded else draft


def _has_own_region(data: Dataset) -> Mask:
    """Whether a step's nearest has its answer, and that answer's steps meet each other more than any rival's.

    Thinning leaves little of a rare answer, and fading would hand its queries to the newer steps around them.
    """
    nearest, size = data.good[data.neighbours.rows[:, 0]], len(data.answers.distinct)
    agrees, meetings = nearest == data.good, np.column_stack([data.good, nearest])
    pairs, counts = np.unique(np.vstack([meetings[~agrees], meetings[~agrees, ::-1]]), axis=0, return_counts=True)
    rival = np.zeros(size)
    np.maximum.at(rival, pairs[:, 0], counts)
    return np.asarray((np.bincount(data.good, agrees, size) > rival)[data.good] & agrees)
