"""A dataset with what its steps say about one another, worked out once."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from afterword.core.steps import Step
from afterword.retrieval.arrays import Mask, Rows
from afterword.retrieval.encoder import Vectors
from afterword.retrieval.neighbours import Neighbours
from afterword.tasks.learn.dataset.answers import NONE
from afterword.tasks.learn.dataset.embedded import EmbeddedSteps
from afterword.tasks.learn.dataset.trust import AGREES, ALIKE, Trust, weigh_trust
from afterword.tasks.learn.dataset.votes import PARAPHRASE, VOTE, NeighbourVotes, estimate_quality, gather_votes
from afterword.tasks.learn.shapes.learning import Shapes, learn_shapes

_DOUBTED = 1 / 3


@dataclass(frozen=True)
class Dataset(EmbeddedSteps):
    known_trust: Trust | None = None

    @cached_property
    def trust(self) -> Trust:
        return self.known_trust or weigh_trust(self)

    @property
    def neighbours(self) -> Neighbours:
        return self.trust.neighbours

    def with_answers(self, steps: Sequence[Step], good: Rows) -> "Dataset":
        return replace(self, steps=steps, good=good, origin=(self, np.arange(len(self))), known_trust=self.trust)

    @cached_property
    def votes(self) -> NeighbourVotes:
        return gather_votes(self, self.trust)

    @cached_property
    def credible(self) -> Mask:
        """The steps fit to learn from: those that count, unless corrections have overruled their rating."""
        return self.trust.counted & ~self.votes.overruled

    @cached_property
    def reliable(self) -> Mask:
        """The steps fit to test on: the credible ones whose answer a person stands behind, and none has corrected."""
        near = self.neighbours
        # A label that is wrong for one query may be right for a like one. A statement seldom is.
        kind_of = self.answers.grader.kind_of
        reach = np.array([PARAPHRASE if kind_of(step.good).closed else ALIKE for step in self.steps])
        named_wrong = self.answers.agreement(self.good, self.bad[near.rows]) >= AGREES
        corrected = named_wrong & (self.authority[near.rows] == 2) & (near.similarity >= reach[:, None])
        outranked = corrected.any(axis=1) & (self.authority < 2)
        return np.where([step.ruling is None for step in self.steps], self.credible & ~outranked, False)

    def shapes(self, faulty: Mask | None = None) -> Shapes:
        """Those of the structured answers. The `faulty` steps teach nothing."""
        weights = self.teaching if faulty is None else self.teaching * ~faulty
        if (key := weights.tobytes()) not in self._shapes:
            self._shapes[key] = learn_shapes(self, np.flatnonzero(self.structured), weights)
        return self._shapes[key]

    @cached_property
    def _shapes(self) -> dict[bytes, Shapes]:
        return {}

    @cached_property
    def teaching(self) -> Vectors:
        """How much each step teaches a model that serves its whole task."""
        free = np.array([step.visible_to is None and step.reviewed != "barred" for step in self.steps], dtype=bool)
        return np.asarray(self.weights * VOTE[self.authority] * (free & self.credible & self.votes.backed))

    @cached_property
    def contradicted_praise(self) -> Mask:
        """The untrusted good ratings whose neighbours are against them by two to one."""
        praised = (self.authority == 0) & ~self.corrected & (self.good != NONE) & (self.bad == NONE)
        return np.where(praised, estimate_quality(self, self.votes) < _DOUBTED, False)

    def belief(self, quality: Vectors) -> Vectors:
        """How far to believe each step's verdict, from 0 to 1."""
        believed = np.where(self.good == NONE, 1, quality) * self.weights * self.reliable
        return believed.astype(np.float32)
