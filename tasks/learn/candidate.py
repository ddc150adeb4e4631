"""A possible next version."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from afterword.core.contexts import Kind
from afterword.core.steps import Key
from afterword.core.text import canonical
from afterword.retrieval.adapter import Adapter
from afterword.retrieval.encoder import Vectors
from afterword.retrieval.query import Query
from afterword.retrieval.retriever import Index, Retriever
from afterword.settings.layout import Layout
from afterword.tasks.learn.dataset.dataset import Dataset
from afterword.tasks.learn.examples.pool import Example
from afterword.tasks.learn.instructions.reach import rows_of
from afterword.tasks.learn.shapes.learning import Shapes
from afterword.tasks.learn.tune.tuning import Tuning
from afterword.tasks.learn.utility.measurements import Measurement
from afterword.tasks.warehouse.catalogue import ContextRecord


@dataclass(frozen=True)
class Candidate:
    """Its contexts, its tuning and its layout, and the steps that it was fitted to. `fitting.py` builds it."""

    data: Dataset
    quality: Vectors
    """For each step, the chance that its good answer is the one to give near it."""
    retriever: Retriever
    tuning: Tuning
    duplicate_similarity: float
    examples: Sequence[Example] = ()
    instructions: Sequence[ContextRecord] = ()
    measurements: Sequence[Measurement] = ()
    adapter: Adapter | None = None
    rewrites: Mapping[Key, Vectors] = field(default_factory=dict)
    """Other wordings of the steps' queries, embedded."""
    shapes: Shapes = field(default_factory=lambda: Shapes(0))
    faulty: Sequence[int] = ()
    """The rows that are rated good, but repeat a fault that corrections and replay have shown."""

    @property
    def layout(self) -> Layout:
        return self.retriever.layout

    @property
    def overruled(self) -> set[Key]:
        """The steps whose good rating it goes against: the faulty ones, and those that a new convention outdates."""
        steps, active = self.data.steps, (record for record in self.instructions if record.status == "active")
        ruled = (row for record in active for row in rows_of(record, record.details.get("helps", ()), self.data))
        return {steps[row].key for row in (*self.faulty, *ruled) if not steps[row].bad}

    def with_layout(self, layout: Layout) -> "Candidate":
        return replace(self, retriever=replace(self.retriever, layout=layout))

    def with_index(self, kind: Kind, index: Index | None) -> "Candidate":
        given = {**self.retriever.indexes, kind: index}
        order: tuple[Kind, ...] = ("document", "example", "instruction")
        return replace(self, retriever=Retriever({k: found for k in order if (found := given.get(k))}, self.layout))

    def query_without_own(self, row: int, also: Iterable[int] = ()) -> Query:
        """A step's query, barred from the examples that came from it, from its near duplicates or from `also`."""
        near = self.data.neighbours
        rows = {row, *also, *near.rows[row][near.similarity[row] >= self.duplicate_similarity].tolist()}
        questions = {canonical(self.data.steps[other].situation) for other in rows}
        return self.data.query(row, {name for asked in questions for name in self._ids_by_question.get(asked, ())})

    @cached_property
    def _ids_by_question(self) -> dict[str, set[str]]:
        ids = defaultdict(set)
        for example in self.examples:
            for row in example.rows:
                ids[canonical(self.data.steps[row].situation)].add(example.draft.context.id)
        return ids
