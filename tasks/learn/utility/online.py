"""The online scorer: what came of the prompts that a context was served in. It is association, and costs no call."""

import numpy as np

from afterword.tasks.learn.dataset.answers import NONE
from afterword.tasks.learn.dataset.dataset import Dataset
from afterword.tasks.learn.utility.measurements import ONLINE, Measurement


def measure_online(data: Dataset) -> list[Measurement]:
    """Share each outcome's lead over those of similar queries equally among the contexts that were served."""
    votes = data.votes
    rows = [row for row, step in enumerate(data.steps) if step.served]
    if not rows:
        return []
    went_well = (data.bad == NONE).astype(np.float32)
    nearby = (votes.weight * went_well[votes.neighbours.rows]).sum(axis=1)
    expected = (nearby + went_well.mean()) / (votes.weight.sum(axis=1) + 1)
    lead = (went_well - expected) * data.weights
    return [
        Measurement(*step.key, name, ONLINE, float(lead[row]) / len(step.served), None)
        for row, step in ((row, data.steps[row]) for row in rows)
        for name in step.served
    ]
