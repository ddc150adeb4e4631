"""Steps with their embeddings, as arrays that line up row by row."""

from collections.abc import Callable, Iterable, Sequence, Set
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from afterword.core.sharing.abuse import moments
from afterword.core.steps import Key, Step
from afterword.retrieval.arrays import Rows
from afterword.retrieval.encoder import Vectors
from afterword.retrieval.neighbours import Survey
from afterword.retrieval.query import Query, embed_conversations
from afterword.retrieval.state import embed_states
from afterword.tasks.grading.grader import numbered
from afterword.tasks.grading.match import MatchGrader
from afterword.tasks.grading.moves import moves
from afterword.tasks.learn.dataset.answers import NONE, Answers
from afterword.tasks.models.embedder import Embedder

Result = TypeVar("Result")


@dataclass(frozen=True)
class EmbeddedSteps:
    """Oldest first. `good` and `bad` hold numbers from `answers`. An agent's `vectors` are its states."""

    steps: Sequence[Step]
    vectors: Vectors
    good: Rows
    bad: Rows
    answers: Answers
    query_vectors: Vectors
    origin: "tuple[EmbeddedSteps, Rows] | None" = field(default=None, repr=False)
    """The steps that these were taken from, and their rows there."""

    @classmethod
    def embed(cls, steps: Sequence[Step], embedder: Embedder, grader: MatchGrader) -> Self:
        good, bad = ([step.good for step in steps], [step.bad for step in steps])
        # The values that a stranger typed must not be vouched for by a trusted step that merely makes the same move.
        rows = [row for row, step in enumerate(steps) if step.of_agent and (step.trusted or not step.corrected)]
        both = moves([steps[row] for row in rows] * 2, [side[row] for side in (good, bad) for row in rows])
        for place, row in enumerate(rows):
            good[row], bad[row] = both[place], both[place + len(rows)]
        answers = Answers([action for pair in zip(good, bad, strict=True) for action in pair], grader)
        asked = vectors = embed_conversations(embedder.queries, [step.messages for step in steps])
        if rows := [row for row, step in enumerate(steps) if step.shows_state]:
            vectors = asked.copy()
            vectors[rows] = embed_states(embedder.queries, [steps[row].messages for row in rows])
        return cls(steps, vectors, answers.numbers(good), answers.numbers(bad), answers, asked)

    def __len__(self) -> int:
        return len(self.steps)

    def take(self, rows: Iterable[int]) -> Self:
        kept = np.array(sorted(rows), dtype=int)
        steps = [self.steps[row] for row in kept]
        vectors = self.vectors[kept]
        asked = vectors if self.query_vectors is self.vectors else self.query_vectors[kept]
        return type(self)(steps, vectors, self.good[kept], self.bad[kept], self.answers, asked, (self, kept))

    @cached_property
    def survey(self) -> Survey:
        return self.origin[0].survey.take(self.origin[1]) if self.origin else Survey.of(self.vectors, self.partitions)

    def each(self, work: Callable[[Step], Result]) -> Sequence[Result]:
        """What a function of a step alone gives for each. It is worked out once, however often the step is taken."""
        if self.origin:
            whole, rows = self.origin
            known, own = whole.each(work), zip(rows.tolist(), self.steps, strict=True)
            return [known[row] if step is whole.steps[row] else work(step) for row, step in own]
        if work not in self._worked_out:
            self._worked_out[work] = list(map(work, self.steps))
        return self._worked_out[work]

    @cached_property
    def _worked_out(self) -> dict[object, list[Any]]:
        return {}

    def query(self, row: int, excluded: Set[str] = frozenset()) -> Query:
        query = query_for(self.steps[row], self.query_vectors[row], excluded)
        return replace(query, state=self.vectors[row]) if self.steps[row].shows_state else query

    @cached_property
    def row_of(self) -> dict[Key, int]:
        return {step.key: row for row, step in enumerate(self.steps)}

    @cached_property
    def partitions(self) -> Rows:
        """A step is evidence only about others of its own tenant and task."""
        return numbered((step.asker.tenant, step.asker.task) for step in self.steps)

    @cached_property
    def voters(self) -> Rows:
        return numbered(step.voter for step in self.steps)

    @cached_property
    def moments(self) -> NDArray[np.float64]:
        return np.array(moments((step.asker.tenant, step.asker.user_id, step.time) for step in self.steps))

    @cached_property
    def authority(self) -> Rows:
        return np.array([step.authority for step in self.steps], dtype=int)

    @cached_property
    def corrected(self) -> NDArray[np.bool_]:
        return np.array([step.corrected for step in self.steps], dtype=bool)

    @cached_property
    def structured(self) -> NDArray[np.bool_]:
        """Whether a program reads each good answer."""
        kinds = map(self.answers.grader.kind_of, self.answers.distinct)
        return np.where(self.good == NONE, False, np.array([kind.structured for kind in kinds])[self.good])

    @cached_property
    def weights(self) -> Vectors:
        return np.array([step.weight for step in self.steps], dtype=np.float32)


def query_for(step: Step, vector: Vectors, excluded: Set[str] = frozenset()) -> Query:
    return Query(
        step.query, vector, step.asker, step.messages, excluded, response_format=step.response_format, tools=step.tools
    )
