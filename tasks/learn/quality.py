"""Weigh the neighbours' votes and the measured utility into the quality of each step's answer. It makes no LLM call."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache

from afterword.retrieval.encoder import Vectors
from afterword.tasks.learn.dataset.dataset import Dataset
from afterword.tasks.learn.dataset.votes import estimate_quality
from afterword.tasks.learn.examples.drafts import Draft, draft_examples
from afterword.tasks.learn.inputs import Inputs
from afterword.tasks.learn.utility.distil import Distilled, distil
from afterword.tasks.learn.utility.measurements import Measurement
from afterword.tasks.warehouse.catalogue import ContextRecord


@dataclass(frozen=True)
class Assessment:
    data: Dataset
    drafts: Sequence[Draft]
    distilled: Distilled
    quality_at: Callable[[float], Vectors]
    """By recency decay."""


def assess(inputs: Inputs, data: Dataset, measurements: Sequence[Measurement]) -> Assessment:
    drafts = [
        draft if draft.known else replace(draft, known=inputs.superseded(ContextRecord(draft.context, "active")))
        for draft in draft_examples(data, inputs.catalogue)
    ]
    rows_of = defaultdict(list)
    for draft in drafts:
        rows_of[draft.context.id].append(draft.row)
    distilled = distil(data, estimate_quality(data, data.votes), measurements, rows_of)
    votes = distilled.applied_to(data.votes)

    @cache
    def quality_at(recency_decay: float) -> Vectors:
        return estimate_quality(data, votes, recency_decay=recency_decay, extra=distilled.tally)

    return Assessment(data, drafts, distilled, quality_at)
