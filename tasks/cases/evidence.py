"""A corpus with what its cases say about one another, worked out once."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from afterword.encoder import Vectors
from afterword.tasks.cases.agreement import PARAPHRASE, Votes, estimate_quality, gather_votes
from afterword.tasks.cases.answers import NONE, Mask, is_label
from afterword.tasks.cases.corpus import Corpus
from afterword.tasks.cases.neighbours import Neighbours
from afterword.tasks.cases.trust import AGREES, ALIKE, Hearing, hear

_DOUBTED = 1 / 3


@dataclass(frozen=True)
class Evidence:
    corpus: Corpus
    known_hearing: Hearing | None = None

    @cached_property
    def hearing(self) -> Hearing:
        return self.known_hearing or hear(self.corpus)

    @property
    def neighbours(self) -> Neighbours:
        return self.hearing.neighbours

    def with_corpus(self, corpus: Corpus) -> "Evidence":
        """For the same queries with other answers."""
        return Evidence(corpus, self.hearing)

    @cached_property
    def votes(self) -> Votes:
        return gather_votes(self.corpus, self.hearing)

    @cached_property
    def credible(self) -> Mask:
        """The cases fit to learn from: those that are heard, unless corrections have overruled their rating."""
        return self.hearing.heard & ~self.votes.overruled

    @cached_property
    def reliable(self) -> Mask:
        """The cases fit to test on: the credible ones whose answer a person stands behind, and none has corrected."""
        corpus, near = self.corpus, self.neighbours
        # A label that is wrong for one query may be right for a like one. A statement seldom is.
        reach = np.array([PARAPHRASE if is_label(case.good or "") else ALIKE for case in corpus.cases])
        named_wrong = corpus.answers.agreement(corpus.good, corpus.bad[near.rows]) >= AGREES
        corrected = named_wrong & (corpus.authority[near.rows] == 2) & (near.similarity >= reach[:, None])
        outranked = corrected.any(axis=1) & (corpus.authority < 2)
        return np.where([case.ruling is None for case in corpus.cases], self.credible & ~outranked, False)

    @cached_property
    def contradicted_praise(self) -> Mask:
        """The untrusted good ratings whose neighbours are against them by two to one."""
        corpus = self.corpus
        praised = (corpus.authority == 0) & ~corpus.corrected & (corpus.good != NONE) & (corpus.bad == NONE)
        return np.where(praised, estimate_quality(corpus, self.votes) < _DOUBTED, False)

    def belief(self, quality: Vectors) -> Vectors:
        """How far to believe each case's verdict, from 0 to 1."""
        believed = np.where(self.corpus.good == NONE, 1, quality) * self.corpus.weights * self.reliable
        return believed.astype(np.float32)
