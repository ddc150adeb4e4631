"""An agent's state as one vector: its goal, its last few actions and their results, and what it has yet to use."""

import hashlib
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import islice, takewhile

import numpy as np

from afterword.core.messages import SYSTEM_ROLES, Message, query_of, text_of
from afterword.core.tool_calls import arguments_of, calls_of, is_command, json_or_text, leaves, name_of, written
from afterword.core.transcripts import has_history
from afterword.retrieval.encoder import Embed, Vectors, normalise
from afterword.retrieval.query import Query

_ACTIONS = 8
_MESSAGES = 60
_CHARACTERS = 400
_FEATURES = 60
# Each aspect is rotated by its own offset before they are added, so that it is compared only with itself.
_ROTATION = 31

Aspect = tuple[float, Sequence[str], Sequence[Sequence[str]]]
"""Its weight, its texts, which are embedded, and its bags of features, which are hashed."""


def with_states(queries: Sequence[Query], embed: Embed, wanted: Callable[[Query], bool]) -> list[Query]:
    rows = [row for row, query in enumerate(queries) if wanted(query) and has_history(query.messages)]
    states = dict(zip(rows, embed_states(embed, [queries[row].messages for row in rows]), strict=True)) if rows else {}
    return [replace(query, state=states[row]) if row in states else query for row, query in enumerate(queries)]


def embed_states(embed: Embed, chats: Sequence[Sequence[Message]]) -> Vectors:
    """The vectors are as wide as the encoder's, so that the same indexes hold them. A first turn is just its query."""
    states = list(map(_aspects, chats))
    texts = list(dict.fromkeys(text for state in states for _, own, _ in state for text in own))
    embedded = dict(zip(texts, embed(texts), strict=True))
    width = len(embedded[texts[0]])
    vectors = np.zeros((len(states), width), dtype=np.float32)
    for vector, state in zip(vectors, states, strict=True):
        for place, (weight, own, bags) in enumerate(state):
            if terms := [*(embedded[text] for text in own), *(_hashed(bag, width) for bag in bags if bag)]:
                vector += weight * np.roll(normalise(np.sum(terms, axis=0)), _ROTATION * place)
    return normalise(vectors)


def _aspects(chat: Sequence[Message]) -> list[Aspect]:
    recent = list(islice(reversed(chat), _MESSAGES))
    actions = [message for message in recent if message.get("role") == "assistant"][:_ACTIONS]
    said = list(takewhile(lambda message: message.get("role") != "assistant", recent))
    results = [json_or_text(text_of(message.get("content"))) for message in said if message.get("role") == "tool"]
    goal = _texts(islice((message for message in chat if message.get("role") == "user"), 2))
    called = sorted({name_of(call) for message in recent for call in calls_of(message)})
    if not actions:
        return [(1.0, [query_of(chat)], ())]
    return [
        (0.3 if results else 1.0, [query_of(chat)], ()),
        (0.3, [" ".join(goal)[:_CHARACTERS]], ()),
        (0.6, _texts(actions[:1]), [_call_features(action) for action in actions[:1]]),
        (0.3, (), [_features(action) for action in actions[1:2]]),
        (0.7, (), [_features(action) for action in actions]),
        (0.7, [r[:_CHARACTERS] for r in results if isinstance(r, str)], [_result_features(r) for r in results]),
        (0.3, (), [called or ["none"]]),
        (0.9, (), [_unused(recent[len(said) :], goal[0] if goal else "")]),
    ]


def _unused(earlier: Sequence[Message], goal: str) -> list[str]:
    """The words that the agent was told on its way, and that none of its actions has taken up yet."""
    told, used = set[str](), set(_words(goal))
    for message in earlier:
        if message.get("role") == "assistant":
            used.update(_words(written(text_of(message.get("content")), calls_of(message))))
        elif message.get("role") not in SYSTEM_ROLES:
            told.update(_words(text_of(message.get("content"))))
    return sorted(told - used)


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", text[:_CHARACTERS].casefold())


def _texts(messages: Iterable[Message]) -> list[str]:
    return [text[:_CHARACTERS] for message in messages if (text := text_of(message.get("content")))]


def _features(action: Message) -> list[str]:
    """Of a command only the verb, since its values would make episodes alike that merely handle the same things."""
    text = text_of(action.get("content"))
    return _call_features(action) or re.findall(r"\w+", text.casefold())[: 1 if is_command(text) else _FEATURES]


def _call_features(action: Message) -> list[str]:
    """Its name counts as much as all its arguments."""
    features = []
    for call in calls_of(action):
        name, own = name_of(call), _leaf_features(arguments_of(call))
        features += [name] * max(1, round(len(own) ** 0.5)) + [f"{name}{feature}" for feature in own]
    return features


def _result_features(result: object) -> list[str]:
    return [] if isinstance(result, str) else _leaf_features(result) or ["empty"]


def _leaf_features(value: object) -> list[str]:
    found = islice(leaves(value), _FEATURES)
    return list(dict.fromkeys(feature for path, leaf in found for feature in (path, f"{path}={leaf!s:.40}")))


def _hashed(features: Sequence[str], width: int) -> Vectors:
    return normalise(np.sum([_direction(feature, width) for feature in features], axis=0, dtype=np.float32))


@lru_cache(maxsize=16384)
def _direction(feature: str, width: int) -> np.ndarray:
    """The same in every process and release, and nearly at right angles to any other feature's."""
    bits = hashlib.shake_128(feature.encode(errors="replace")).digest(-(-width // 8))
    return np.unpackbits(np.frombuffer(bits, np.uint8))[:width].astype(np.int8) * 2 - 1
