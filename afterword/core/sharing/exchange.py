"""One interaction as the sharing rules see it, and the asker's own material in it."""

from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice, takewhile

from afterword.core.messages import SYSTEM_ROLES, Message, last_user_turn, text_of
from afterword.core.sharing.lexicon import Lexicon
from afterword.core.sharing.reading import read, words_of
from afterword.core.sharing.tokens import sentence_texts

_RECENT_MESSAGES = 20
"""What an answer takes from earlier ones is judged by its own rarity alone."""

TOOL_ROLES = ("tool", "function")


@dataclass(frozen=True)
class Exchange:
    query: str
    answer: str | None
    messages: Sequence[Message] = ()
    """The `recent` part of the request."""
    looked_up: Sequence[str] = ()
    """The tool results, records and passages that were logged beside it."""
    by_operator: bool = False
    """Whether the answer is a trusted correction."""
    is_label: bool = False
    """Whether the answer is one word, in a task whose answers mostly are."""


def recent(messages: Sequence[Message]) -> list[Message]:
    """The opening system messages and the last few others, however long the conversation is."""
    start = max(len(messages) - _RECENT_MESSAGES, 0)
    opening = takewhile(lambda message: message.get("role") in SYSTEM_ROLES, islice(messages, start))
    return [*opening, *messages[start:]]


def private_texts(exchange: Exchange, lexicon: Lexicon) -> list[str]:
    """All that the model was given for this asker alone, the query aside."""
    return [*earlier_turns(exchange), *records(exchange, lexicon)]


def earlier_turns(exchange: Exchange, roles: Container[str] = ("user", "assistant")) -> list[str]:
    asking, turns = last_user_turn(exchange.messages), enumerate(exchange.messages)
    return [text_of(turn.get("content")) for place, turn in turns if place != asking and turn.get("role", "") in roles]


def records(exchange: Exchange, lexicon: Lexicon) -> Iterator[str]:
    for message in exchange.messages:
        if message.get("role") in SYSTEM_ROLES:
            yield split_prompt(text_of(message.get("content")), lexicon)[1]
        elif message.get("role") in TOOL_ROLES:
            yield text_of(message.get("content"))
    yield from exchange.looked_up


@lru_cache(maxsize=64)
def split_prompt(system: str, lexicon: Lexicon) -> tuple[frozenset[str], str]:
    """The words of its common part, and the text of the rest."""
    parts = list(sentence_texts(system))
    common = "\n".join(part for part in parts if part in lexicon.prompts)
    keys = frozenset(word.key for word in words_of(read(common, lexicon)))
    return keys, "\n".join(part for part in parts if part not in lexicon.prompts)
