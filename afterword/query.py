"""One request, as the indexes see it."""

from collections.abc import Sequence, Set
from dataclasses import dataclass

from afterword.contexts import UNSCOPED, Scope
from afterword.encoder import Vectors
from afterword.messages import Message


@dataclass(frozen=True)
class Query:
    text: str
    vector: Vectors
    scope: Scope = UNSCOPED
    messages: Sequence[Message] = ()
    excluded: Set[str] = frozenset()
    """Ids of contexts that must not be returned."""
