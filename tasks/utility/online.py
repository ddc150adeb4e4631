"""The online scorer: what came of the prompts that a context was served in. It is association, and costs no call."""

import numpy as np

from afterword.tasks.cases.answers import NONE
from afterword.tasks.cases.evidence import Evidence
from afterword.tasks.utility.measurements import ONLINE, Measurement


def measure_online(evidence: Evidence) -> list[Measurement]:
    """Share each outcome's lead over those of similar queries equally among the contexts that were served."""
    corpus, votes = evidence.corpus, evidence.votes
    rows = [row for row, case in enumerate(corpus.cases) if case.served]
    if not rows:
        return []
    went_well = (corpus.bad == NONE).astype(np.float32)
    nearby = (votes.weight * went_well[votes.neighbours.rows]).sum(axis=1)
    expected = (nearby + went_well.mean()) / (votes.weight.sum(axis=1) + 1)
    lead = (went_well - expected) * corpus.weights
    return [
        Measurement(*case.key, name, ONLINE, float(lead[row]) / len(case.served), None)
        for row, case in ((row, corpus.cases[row]) for row in rows)
        for name in case.served
    ]
