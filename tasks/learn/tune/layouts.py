"""Choose the composer's placement, order and counts by replaying steps under each."""

from collections.abc import Iterator, Sequence, Set
from dataclasses import replace

import numpy as np

from afterword.settings.layout import Layout
from afterword.tasks.grading.intervals import mean_interval
from afterword.tasks.learn.candidate import Candidate
from afterword.tasks.learn.replay import Replayer, Trial

_LEAST_STEPS, _MOST_STEPS = 30, 150
# Several layouts are tried, so a winner must clear a stricter interval than one alone would.
_LEVEL = 0.98


def choose_layout(candidate: Candidate, replayer: Replayer, fixed: Set[str]) -> Layout:
    """Change at most one key, and none in `fixed`, if the budget that is left can show that it is better."""
    current, data = candidate.retriever.layout, candidate.data
    rivals = list(_rivals(candidate, fixed))
    count = min(_MOST_STEPS, replayer.models.budget.left // ((1 + len(rivals)) * replayer.calls_per_trial))
    usable = candidate.data.reliable & (candidate.quality > 0.5)
    rows = [r for r in np.flatnonzero(usable).tolist() if replayer.grader.can_verify(data.steps[r])]
    rows = [row for row in rows if data.steps[row].replayable]
    if not rivals or min(count, len(rows)) < _LEAST_STEPS:
        return current
    rows = rows[-count:]
    before = _grades(candidate, replayer, current, rows)
    gains = {current: 0.0}
    for layout in rivals:
        leads = _grades(candidate, replayer, layout, rows) - before
        if not np.isnan(leads).any():
            gains[layout] = mean_interval(leads, [data.steps[row].session for row in rows], level=_LEVEL).low
    return max(gains, key=gains.__getitem__)


def _rivals(candidate: Candidate, fixed: Set[str]) -> Iterator[Layout]:
    layout, kinds = candidate.retriever.layout, candidate.retriever.indexes
    changes: dict[str, object] = {}
    if "example" in kinds and layout.examples:
        changes["examples_as"] = "block" if layout.examples_as == "turns" else "turns"
        changes["example_order"] = "best_last" if layout.example_order == "best_first" else "best_first"
        changes["examples"] = 2 if layout.examples > 2 else 4
    if "instruction" in kinds and layout.instructions:
        changes["instructions_in"] = "system" if layout.instructions_in == "user" else "user"
    yield from (layout.model_copy(update={key: value}) for key, value in changes.items() if key not in fixed)


def _grades(candidate: Candidate, replayer: Replayer, layout: Layout, rows: Sequence[int]) -> np.ndarray:
    retriever, steps = replace(candidate.retriever, layout=layout), candidate.data.steps
    trials = [Trial(steps[row], retriever.retrieve(candidate.query_without_own(row)), layout) for row in rows]
    return np.array([attempt.grade.value if attempt else np.nan for attempt in replayer.run(trials)])
