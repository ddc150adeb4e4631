"""The tuning stages: the wording of prompts, by replay, and the ranking of examples, on validation steps."""

from dataclasses import replace

import numpy as np

from afterword.core.progress import log
from afterword.retrieval.adapter import Adapter
from afterword.retrieval.encoder import Vectors
from afterword.tasks.learn.candidate import Candidate
from afterword.tasks.learn.closed_set.checks import mend
from afterword.tasks.learn.dataset.answers import NONE
from afterword.tasks.learn.dataset.dataset import Dataset
from afterword.tasks.learn.dataset.split import split_newest
from afterword.tasks.learn.fitting import fit
from afterword.tasks.learn.holdout import Split
from afterword.tasks.learn.inputs import Inputs
from afterword.tasks.learn.quality import assess
from afterword.tasks.learn.replay import Replayer
from afterword.tasks.learn.tune.layouts import choose_layout
from afterword.tasks.learn.tune.network import train_adapter
from afterword.tasks.learn.tune.rewriting import rewrite_queries
from afterword.tasks.learn.tune.tuning import Tuning, choose_tuning, default_tuning
from afterword.tasks.learn.tune.validation import Validation
from afterword.tasks.learn.utility.measurements import Utilities
from afterword.tasks.run import Run

_VALIDATION_SHARE = 0.15
_LEAST_VALIDATION, _MOST_VALIDATION = 30, 1500
# The network is trained again once this share of the log is new.
_GROWTH = 0.1


def choose_wording(run: Run, split: Split, candidate: Candidate, replayer: Replayer) -> Candidate:
    settings, budget = run.settings, run.models.budget
    if settings.tuning.rewriting:
        with budget.limited_to(split.allowance.search):
            candidate = replace(candidate, rewrites=rewrite_queries(candidate, run.models.writer, run.embedder))
    if settings.tuning.layout:
        with budget.limited_to(split.allowance.search):
            candidate = candidate.with_layout(choose_layout(candidate, replayer, settings.composer.model_fields_set))
    return candidate


def tune_retriever(run: Run, split: Split, candidate: Candidate, utilities: Utilities) -> Candidate:
    log.info("Tuning the retriever")
    measurements = [*candidate.measurements, *utilities.measurements]
    data = mend(split.train, measurements) if utilities.measurements else candidate.data
    candidate = replace(candidate, measurements=measurements)
    tuning, adapter = _validated(run, split.inputs, candidate, data)
    ranks_alike = tuning.mixes == candidate.tuning.mixes and adapter is candidate.adapter and not tuning.rewriting
    candidate = replace(candidate, tuning=tuning, adapter=adapter)
    if ranks_alike and not utilities.measurements:
        return candidate
    return fit(run, split.inputs, candidate, assess(run.settings.tuning, split.inputs, data, measurements))


def _validated(run: Run, inputs: Inputs, candidate: Candidate, data: Dataset) -> tuple[Tuning, Adapter | None]:
    """Choose on the newest steps, except those ranked by shape. A log that has barely grown keeps its network."""
    allowed, before = run.settings.tuning, candidate.tuning
    pool, aside = split_newest(data, min(int(_VALIDATION_SHARE * len(data)), _MOST_VALIDATION))
    shaped = candidate.shapes.known
    tunable = data.reliable & ~shaped & ((data.good != NONE) | ~np.isin(data.partitions, data.partitions[shaped]))
    usable = [row for row, step in enumerate(aside.steps) if tunable[data.row_of[step.key]]]
    if len(usable) < _LEAST_VALIDATION:
        return default_tuning(allowed), None
    earlier = assess(allowed, inputs, pool, candidate.measurements)
    newer = sum(step.time > before.trained_until for step in data.steps)
    keeps_network = max(abs(len(data) + inputs.passed_over - before.trained_on), newer) < _GROWTH * before.trained_on

    def train(quality: Vectors) -> Adapter | None:
        """A network that is kept has learned from the validation steps, so they cannot judge it."""
        return None if keeps_network else train_adapter(pool, quality * pool.credible, earlier.distilled.worth)

    validation = Validation(pool, aside.take(usable))
    tuning, adapter = choose_tuning(
        validation, allowed, earlier.quality_at, train, candidate.rewrites, has_network=before.network
    )
    if not keeps_network:
        return tuning, adapter
    kept = replace(tuning, network=before.network, trained_on=before.trained_on, trained_until=before.trained_until)
    return kept, candidate.adapter
