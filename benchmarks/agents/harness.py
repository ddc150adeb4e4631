"""What the agent benchmarks share: the similarity baselines, and how their examples are shown."""

from collections.abc import Callable, Sequence

import numpy as np

from afterword.core.contexts import STATE, Context
from afterword.core.messages import Message, query_of, text_of
from afterword.core.tool_calls import calls_of, written
from afterword.core.transcripts import transcript
from benchmarks.learning.harness import embedder

Logged = tuple[Sequence[Message], Message]
"""A request, and the action that followed."""

# The encoder reads 256 tokens, so a history is cut at its start, where that loses least.
_CHARACTERS = 900


def last_user_turn(messages: Sequence[Message]) -> str:
    return query_of(messages)


def whole_history(messages: Sequence[Message]) -> str:
    said = (
        f"{m['role']}: {written(text_of(m.get('content')), calls_of(m))}" for m in messages if m["role"] != "system"
    )
    return "\n".join(said)[-_CHARACTERS:]


def nearest(
    log: Sequence[Logged], requests: Sequence[Sequence[Message]], key: Callable[[Sequence[Message]], str], count: int
) -> np.ndarray:
    """For each request, the places in the log of the most similar steps."""
    known, asked = embedder.queries([key(messages) for messages, _ in log]), embedder.queries(list(map(key, requests)))
    return np.argsort(-(asked @ known.T), axis=1, kind="stable")[:, :count]


def as_example(logged: Logged) -> Context:
    """In Afterword's own form, unscrubbed, so that only the choice of examples differs."""
    messages, action = logged
    text = text_of(action.get("content"))
    return Context("", "example", transcript(messages), text, details={STATE: True}, tool_calls=calls_of(action))
