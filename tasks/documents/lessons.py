"""What one outcome says of the chunks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from afterword.encoder import Vectors
from afterword.tasks.cases.case import Case


@dataclass(frozen=True)
class Lesson:
    """A case, its embedded query, and the gains of the chunks that it bears on."""

    case: Case
    vector: Vectors
    gains: Mapping[int, float]
    answering: Sequence[int]
