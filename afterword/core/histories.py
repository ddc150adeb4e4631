"""A request's messages, held so that the turns of a conversation share them."""

import hashlib
import json
from collections.abc import Container, Iterable, Iterator, Sequence
from itertools import islice, takewhile
from typing import Any, Self, overload

from afterword.core.messages import SYSTEM_ROLES, Message, system_of
from afterword.core.text import strict_json

SHORT = 5
"""A request with at most this many messages after its system prompt is stored whole."""

_MOST_SYSTEM_MESSAGES = 20
_REPLAYED_MESSAGES = 200
# What an answer takes from messages before these is judged by its own rarity alone.
_SCREENED_MESSAGES = 20


class Link:
    """A message, after those that `parent` ends. Two links have the same `key` if all their messages are the same."""

    __slots__ = ("depth", "key", "message", "opening", "parent", "question", "systems", "text")

    def __init__(self, parent: "Link | None", message: Message, text: str | None = None) -> None:
        self.parent, self.message, self.text = parent, message, text or strict_json(message)
        self.key: bytes = hashlib.blake2b((parent.key if parent else b"") + self.text.encode(), digest_size=16).digest()
        self.depth: int = parent.depth + 1 if parent else 1
        self.opening: bytes = parent.opening if parent and parent.depth > SHORT else self.key
        """The key of the first messages, which tells conversations apart."""
        asked = parent.question if parent else None
        self.question: Message | None = message if message.get("role") == "user" else asked
        self.systems: tuple[Message, ...] = parent.systems if parent else ()
        if message.get("role") in SYSTEM_ROLES and len(self.systems) < _MOST_SYSTEM_MESSAGES:
            self.systems += (message,)

    def lineage(self) -> Iterator["Link"]:
        """Itself first."""
        link: Link | None = self
        while link:
            yield link
            link = link.parent

    def beyond(self, keys: Container[bytes]) -> list["Link"]:
        """The links up to this one that come after the last whose key is among `keys`."""
        return list(takewhile(lambda link: link.key not in keys, self.lineage()))[::-1]


class History(Sequence[Message]):
    """Read it from its end where you can: that costs only what is read. Its messages are shared, so never change one.

    The leading system messages stand apart, in `head`, since an app may word them anew for each turn.
    """

    __slots__ = ("head", "last")

    def __init__(self, head: Sequence[Message] = (), last: Link | None = None) -> None:
        self.head, self.last = tuple(head), last

    def extended(self, messages: Iterable[Message], known: dict[bytes, Link] | None = None) -> Self:
        """A link that is in `known` is used again, and the others are added to it."""
        head, last = list(self.head), self.last
        for message in messages:
            if last is None and message.get("role") in SYSTEM_ROLES:
                head.append(message)
            else:
                last = Link(last, message)
                last = last if known is None else known.setdefault(last.key, last)
        return type(self)(head, last)

    @property
    def is_long(self) -> bool:
        return self.last is not None and self.last.depth > SHORT

    @property
    def system(self) -> str:
        return system_prompt([*self.head, *(self.last.systems if self.last else ())])

    def recent(self, most: int = _REPLAYED_MESSAGES) -> list[Message]:
        """`recent_messages` as a request: it opens with a user message, however long ago the last one was."""
        if self.last is None or self.last.depth <= most:
            return list(self)
        window = recent_messages(self, most)[len(self.head) :]
        if (start := next((at for at, said in enumerate(window) if said.get("role") == "user"), None)) is not None:
            return [*self.head, *window[start:]]
        start = next((at for at, said in enumerate(window) if said.get("role") != "tool"), 0)
        return [*self.head, *filter(None, [self.last.question]), *window[start:]]

    def __len__(self) -> int:
        return len(self.head) + (self.last.depth if self.last else 0)

    def __reversed__(self) -> Iterator[Message]:
        yield from (link.message for link in (self.last.lineage() if self.last else ()))
        yield from reversed(self.head)

    def __iter__(self) -> Iterator[Message]:
        return reversed(list(reversed(self)))

    @overload
    def __getitem__(self, place: int) -> Message: ...

    @overload
    def __getitem__(self, place: slice) -> list[Message]: ...

    def __getitem__(self, place: int | slice) -> Message | list[Message]:
        if isinstance(place, slice):
            return list(self)[place]
        return next(islice(reversed(self), len(self) - 1 - range(len(self))[place], None))

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle would follow the links by recursion."""
        return list, (list(self),)


def recent_messages(messages: Sequence[Message], most: int = _SCREENED_MESSAGES) -> list[Message]:
    """The opening system messages and the last `most` others."""
    opening = messages.head if isinstance(messages, History) else tuple(takewhile(_is_system, messages))
    last = list(islice(reversed(messages), min(most, len(messages) - len(opening))))
    return [*opening, *reversed(last)]


def system_prompt(messages: Sequence[Message]) -> str:
    """An agent may be sent a system message at every step. Only the first of them count as its prompt."""
    return system_of(list(filter(_is_system, messages))[:_MOST_SYSTEM_MESSAGES])


def since_reply(messages: Sequence[Message]) -> list[Message]:
    """What was said after the assistant's last message; nothing if it has not spoken."""
    said = list(takewhile(lambda message: message.get("role") != "assistant", reversed(messages)))
    return said[::-1] if len(said) < len(messages) else []


def linked(parent: Link | None, text: str) -> Link:
    return Link(parent, json.loads(text), text)


def _is_system(message: Message) -> bool:
    return message.get("role") in SYSTEM_ROLES
