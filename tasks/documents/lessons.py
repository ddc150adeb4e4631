"""What one outcome says of the chunks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from afterword.core.steps import Step
from afterword.retrieval.encoder import Vectors


@dataclass(frozen=True)
class Lesson:
    """A step, its embedded query, and the gains of the chunks that it bears on."""

    step: Step
    vector: Vectors
    gains: Mapping[int, float]
    answering: Sequence[int]
