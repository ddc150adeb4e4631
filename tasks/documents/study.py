"""An index and what the log says of its chunks. A step is examined once, however often it is learned from."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from afterword.core.hashing import digest
from afterword.core.progress import counting
from afterword.core.steps import Key, Step
from afterword.retrieval.documents.index import DocumentIndex
from afterword.retrieval.encoder import Vectors
from afterword.retrieval.query import embed_conversations
from afterword.tasks.documents.evidence import Examiner, Finding
from afterword.tasks.documents.fusion import Fusion, learn_fusion
from afterword.tasks.documents.lessons import Lesson
from afterword.tasks.documents.memory import remembered

Examined = tuple[Step, Vectors, Finding]
Measured = Mapping[Key, Mapping[str, float]]
"""For an interaction, the gain from -1 to 1 that a scorer measured for some chunks."""


class Study:
    def __init__(self, index: DocumentIndex) -> None:
        self.index = index
        self._examiner = Examiner(index)
        self._known: dict[str, tuple[Vectors, Finding]] = {}

    def examine(self, steps: Sequence[Step]) -> list[Examined]:
        keys = [digest(repr(step)) for step in steps]
        known = {key: self._known[key] for key in keys if key in self._known}
        new = {key: step for key, step in zip(keys, steps, strict=True) if key not in known}
        if new:
            vectors = embed_conversations(self.index.embed, [step.messages for step in new.values()])
            with counting("tracing outcomes to documents", len(new)) as advance:
                for (key, step), vector in zip(new.items(), vectors, strict=True):
                    known[key] = vector, self._examiner.examine(step, vector)
                    advance(1)
        self._known = known
        return [(step, *known[key]) for key, step in zip(keys, steps, strict=True)]

    def lessons(self, examined: Iterable[Examined], measured: Measured) -> list[Lesson]:
        """A measured gain counts where the response's words did not point to the chunk."""
        rows, lessons = self._examiner.row_of, []
        for step, vector, finding in examined:
            scored = {
                rows[name]: gain * step.weight for name, gain in measured.get(step.key, {}).items() if name in rows
            }
            if gains := {**scored, **finding.gains}:
                lessons.append(Lesson(step, vector, gains, finding.answering))
        return lessons

    def taught(self, lessons: Sequence[Lesson]) -> tuple[DocumentIndex, Fusion | None]:
        fusion = learn_fusion(self._examiner, lessons)
        experience = remembered(self.index.collection, lessons)
        return replace(self.index, learned=fusion.weights if fusion else {}, experience=experience), fusion
