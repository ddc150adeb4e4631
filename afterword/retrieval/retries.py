"""Ask again after an answer failed its check. Serving and the batch repair rounds both go through here."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace

from afterword.core.contexts import KINDS, Context
from afterword.core.credentials import without_credentials
from afterword.core.messages import Message
from afterword.retrieval.composer import render
from afterword.retrieval.encoder import Vectors, normalise
from afterword.retrieval.query import Query
from afterword.settings.layout import Layout

_WEIGHT = 0.5
_MOST_CHARACTERS = 600


@dataclass(frozen=True)
class Failure:
    answer: str
    feedback: str | None
    shown: Sequence[Context] = ()
    """The contexts that it was written with, best first."""
    earlier: "Failure | None" = None

    @property
    def error(self) -> str:
        return _shortened(without_credentials(self.feedback or "It is wrong."))

    @property
    def text(self) -> str:
        """What `query` needs embedded."""
        return f"{self.error}\n{_shortened(self.answer)}"

    @property
    def seen(self) -> list[Context]:
        """Every context that an answer so far may have drawn on."""
        return [*self.shown, *(self.earlier.seen if self.earlier else ())]

    def query(self, asked: Query, vector: Vectors) -> Query:
        """It searches past what was seen. Excluding a fresh correction would bring back the example that it hides."""
        text, blend = f"{asked.text}\n{self.text}", normalise(asked.vector + _WEIGHT * vector)
        return replace(asked, text=text, vector=blend, more=len(self.seen))

    def renewed(self, found: Sequence[Context], layout: Layout) -> list[Context]:
        """The best untried of those `found` take the places of the worse half of the examples and of the documents."""
        seen, rescored = {context.id for context in self.seen}, {context.id: context for context in found}
        shown = [rescored.get(context.id, context) for context in self.shown]
        untried = sorted((context for context in found if context.id not in seen), key=lambda context: -context.score)
        chosen = []
        for kind in KINDS:
            places = getattr(layout, f"{kind}s")
            kept = places if kind == "instruction" else (places + 1) // 2
            old, new = ([context for context in each if context.kind == kind] for each in (shown, untried))
            chosen += [*old[:kept], *new, *old[kept:]][:places]
        return chosen

    def layout(self, first: Layout) -> Layout:
        """Each retry turns the examples round, since a small model follows the one next to the query."""
        last = self.earlier.layout(first) if self.earlier else first
        order = "best_last" if last.example_order == "best_first" else "best_first"
        return last.model_copy(update={"example_order": order})

    def told(self, messages: Sequence[Message]) -> list[Message]:
        """The request with a note of this failure. Given as the last turns, a small model would repeat its answer."""
        answer, error = (json.dumps(text, ensure_ascii=False) for text in (self.answer, self.error))
        note = f"This answer to the last query failed a check, so give another.\nAnswer: {answer}\nError: {error}"
        return render(messages, [Context("failure", "instruction", note)], Layout(instructions_in="system"))


def _shortened(text: str) -> str:
    """A traceback has its point at the end, and most other errors at the start."""
    half = _MOST_CHARACTERS // 2
    return text if len(text) <= _MOST_CHARACTERS else f"{text[:half]} … {text[-half:]}"
