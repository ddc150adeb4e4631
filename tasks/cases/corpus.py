"""Cases with their embeddings, as arrays that line up row by row."""

from collections.abc import Hashable, Iterable, Sequence, Set
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from afterword.encoder import Vectors
from afterword.query import Query, embed_conversations
from afterword.tasks.cases.answers import Answers, Rows
from afterword.tasks.cases.case import Case, Key
from afterword.tasks.cases.moments import moments
from afterword.tasks.embedding.embedder import Embedder


@dataclass(frozen=True)
class Corpus:
    """Oldest first. `good` and `bad` hold numbers from `answers`."""

    cases: Sequence[Case]
    vectors: Vectors
    good: Rows
    bad: Rows
    answers: Answers

    @classmethod
    def embed(cls, cases: Sequence[Case], embedder: Embedder) -> Self:
        answers = Answers([text for case in cases for text in (case.good, case.bad) if text], embedder)
        good, bad = answers.numbers([case.good for case in cases]), answers.numbers([case.bad for case in cases])
        vectors = embed_conversations(embedder.queries, [case.messages for case in cases])
        return cls(cases, vectors, good, bad, answers)

    def __len__(self) -> int:
        return len(self.cases)

    def take(self, rows: Iterable[int]) -> Self:
        kept = np.array(sorted(rows), dtype=int)
        cases = [self.cases[row] for row in kept]
        return type(self)(cases, self.vectors[kept], self.good[kept], self.bad[kept], self.answers)

    def query(self, row: int, excluded: Set[str] = frozenset()) -> Query:
        case = self.cases[row]
        return Query(case.query, self.vectors[row], case.asker, case.messages, excluded)

    @cached_property
    def row_of(self) -> dict[Key, int]:
        return {case.key: row for row, case in enumerate(self.cases)}

    @cached_property
    def partitions(self) -> Rows:
        """A case is evidence only about others of its own tenant and task."""
        return _numbered((case.asker.tenant, case.asker.task) for case in self.cases)

    @cached_property
    def voters(self) -> Rows:
        return _numbered(case.voter for case in self.cases)

    @cached_property
    def moments(self) -> NDArray[np.float64]:
        return np.array(moments((case.asker.tenant, case.asker.user_id, case.time) for case in self.cases))

    @cached_property
    def authority(self) -> Rows:
        return np.array([case.authority for case in self.cases], dtype=int)

    @cached_property
    def corrected(self) -> NDArray[np.bool_]:
        return np.array([case.corrected for case in self.cases], dtype=bool)

    @cached_property
    def weights(self) -> Vectors:
        return np.array([case.weight for case in self.cases], dtype=np.float32)


def _numbered(values: Iterable[Hashable]) -> Rows:
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(value, len(numbers)) for value in values], dtype=int)
