"""The utility stage: check disputed answers first, then measure contexts on the steps that they are served to."""

from collections.abc import Sequence

from afterword.core.progress import log
from afterword.tasks.learn.candidate import Candidate
from afterword.tasks.learn.closed_set.checks import DisputeCheck
from afterword.tasks.learn.fitting import with_measurements
from afterword.tasks.learn.holdout import Split
from afterword.tasks.learn.replay import Replayer
from afterword.tasks.learn.utility.measurements import Measurement, Utilities, read_measurements, store_measurements
from afterword.tasks.learn.utility.scorers import choose_scorer
from afterword.tasks.learn.utility.subsets import measure_subsets
from afterword.tasks.run import Run

_DISPUTE_SHARE = 0.8


def measure_utility(run: Run, split: Split, candidate: Candidate, replayer: Replayer) -> Utilities:
    """Each batch is stored as it ends, so a retry or a later run goes on from there."""
    budget, setup = run.models.budget, split.inputs.setup

    def keep(batch: Sequence[Measurement]) -> Sequence[Measurement]:
        if batch:
            with run.warehouse() as db:
                store_measurements(db, batch, setup, run.id)
        return batch

    with budget.limited_to(split.allowance.utility):
        if budget.left < 3 or not candidate.retriever.indexes:
            return Utilities()
        scorer = choose_scorer(run.settings.utility, replayer)
        log.info("Measuring utility by %s, with up to %s calls", scorer.name, f"{budget.left:,}")
        with run.warehouse() as db:
            stored = read_measurements(db, setup)
        earlier = {measurement.pair for measurement in split.inputs.measurements}
        new = [measurement for measurement in stored if measurement.pair not in earlier]
        calls = int(_DISPUTE_SHARE * budget.left)
        new += keep(DisputeCheck(split.train).measure(scorer, candidate.layout, stored, calls))
        if new:
            candidate = with_measurements(run, split, candidate, new)
        for batch in measure_subsets(candidate, scorer, {m.pair for m in stored}, lambda: budget.left):
            new += keep(batch)
    return Utilities(new, scorer.name)
