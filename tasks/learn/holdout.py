"""Embed a run's steps, and set the newest sessions aside for the gate."""

from dataclasses import dataclass

from afterword.retrieval.retriever import Index
from afterword.tasks.grading.match import MatchGrader
from afterword.tasks.learn.allowance import Allowance
from afterword.tasks.learn.dataset.dataset import Dataset
from afterword.tasks.learn.dataset.screening import screened
from afterword.tasks.learn.dataset.split import split_newest
from afterword.tasks.learn.inputs import Inputs
from afterword.tasks.run import Run


@dataclass(frozen=True)
class Split:
    """The steps as they were logged, before any is mended or repaired."""

    inputs: Inputs
    everything: Dataset
    train: Dataset
    holdout: Dataset
    documents: Index | None
    """Ranked without the holdout's outcomes."""
    allowance: Allowance


def embed_steps(run: Run, inputs: Inputs) -> Dataset:
    return Dataset.embed(screened(run, inputs.steps, inputs.catalogue), run.embedder, MatchGrader(run.embedder))


def split_holdout(run: Run, inputs: Inputs, allowance: Allowance) -> Split:
    everything = embed_steps(run, inputs)
    train, holdout = split_newest(everything, allowance.holdout, spent=inputs.learned)
    if not len(holdout):
        return Split(inputs, everything, everything, holdout, inputs.documents.index, allowance)
    documents = inputs.documents.index_without(holdout.row_of.keys())
    return Split(inputs, everything, train, holdout, documents, allowance)
