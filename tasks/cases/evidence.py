"""A corpus with what its cases say about one another, worked out once."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from afterword.encoder import Vectors
from afterword.tasks.cases.answers import NONE
from afterword.tasks.cases.corpus import Corpus
from afterword.tasks.cases.neighbours import Neighbours, find_neighbours
from afterword.tasks.utility.agreement import Mask, Votes, gather_votes


@dataclass(frozen=True)
class Evidence:
    corpus: Corpus

    @cached_property
    def neighbours(self) -> Neighbours:
        return find_neighbours(self.corpus.vectors, self.corpus.partitions)

    @cached_property
    def votes(self) -> Votes:
        return gather_votes(self.corpus, self.neighbours)

    @cached_property
    def reliable(self) -> Mask:
        """The cases fit to test on: not a lone user's correction, nor a rating that corrections have overruled."""
        return (self.votes.backed | ~self.corpus.corrected) & ~self.votes.overruled

    def belief(self, quality: Vectors) -> Vectors:
        """How far to believe each case's verdict, from 0 to 1."""
        believed = np.where(self.corpus.good == NONE, 1, quality) * self.corpus.weights * self.reliable
        return believed.astype(np.float32)
