"""One request, as the indexes see it."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Any

from afterword.core.contexts import LACKED, TOOLS, UNSCOPED, Scope
from afterword.core.formats import ResponseFormat
from afterword.core.messages import Message, text_of
from afterword.retrieval.encoder import Embed, Vectors, normalise

_EARLIER_TURNS = 2
_MOST_HISTORY_WEIGHT = 0.9
# A turn of this many bytes or fewer is taken to lean wholly on the turns before it.
_SHORT_TURN = 20


@dataclass(frozen=True)
class Query:
    text: str
    vector: Vectors
    scope: Scope = UNSCOPED
    messages: Sequence[Message] = ()
    excluded: Set[str] = frozenset()
    """Ids of contexts that must not be returned."""
    where: Mapping[str, Any] | None = None
    """Conditions on the metadata of documents."""
    response_format: ResponseFormat | None = None
    tools: Set[str] = frozenset()
    """The names of those on offer."""
    state: Vectors | None = None
    """For an agent. Documents are still found by `vector`."""
    more: int = 0
    """How many candidates of each kind are wanted beyond the usual."""

    @property
    def key(self) -> Vectors:
        """What examples and instructions are found by."""
        return self.vector if self.state is None else self.state

    def admits(self, context_id: str, details: Mapping[str, Any]) -> bool:
        suits = all(name in self.tools for name in details.get(TOOLS, ()))
        return context_id not in self.excluded and suits and self.tools.isdisjoint(details.get(LACKED, ()))


def embed_conversations(embed: Embed, chats: Sequence[Sequence[Message]]) -> Vectors:
    """Embed each chat's last user turn, blended with the user turns before it: the shorter it is, the more."""
    turns = [[text_of(m.get("content")) for m in chat if m.get("role") == "user"] or [""] for chat in chats]
    vectors = embed([asked[-1] for asked in turns])
    follow_ups = [row for row, asked in enumerate(turns) if len(asked) > 1]
    if follow_ups:
        vectors = vectors.copy()
        histories = embed(["\n".join(reversed(turns[row][-1 - _EARLIER_TURNS : -1])) for row in follow_ups])
        for row, history in zip(follow_ups, histories, strict=True):
            length = len(turns[row][-1].encode(errors="replace"))
            weight = _MOST_HISTORY_WEIGHT * _SHORT_TURN / max(length, _SHORT_TURN)
            vectors[row] = normalise(vectors[row] + weight * history)
    return vectors
