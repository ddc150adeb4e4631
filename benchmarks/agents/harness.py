"""What the agent benchmarks share: the similarity baselines, and how a model is asked for its next action."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from afterword.core.contexts import STATE, Context
from afterword.core.messages import Message, query_of, text_of
from afterword.core.tool_calls import calls_of, written
from afterword.core.transcripts import transcript
from afterword.retrieval.composer import render
from afterword.settings.layout import Layout
from benchmarks.learning.harness import answers, embedder

Logged = tuple[Sequence[Message], Message]
"""A request, and the action that followed."""

# The encoder reads 256 tokens, so a history is cut at its start, where that loses least.
_CHARACTERS = 900
_SHOWN_CHARACTERS = 100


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


def actions(
    model: str, requests: Sequence[Sequence[Message]], shown: Sequence[Sequence[Context]], max_tokens: int
) -> list[str]:
    """A small model repeats its own last turn, and follows examples only if the request has their form.

    So it is given the system prompt, and the end of the latest line of each state, its own included.
    """
    prompts = []
    for messages, examples in zip(requests, shown, strict=True):
        now = {"role": "user", "content": f"<query>{_end_of(transcript(messages))}</query>"}
        prompts.append(render([messages[0], now], [replace(e, text=_end_of(e.text)) for e in examples], Layout()))
    said = (answer.split("<answer>")[:2][-1] for answer in answers(model, prompts, max_tokens))
    return [answer.partition("</answer")[0].strip() for answer in said]


def _end_of(state: str) -> str:
    role, _, said = state.splitlines()[-1].partition(": ")
    return f"{role}: {said[-_SHOWN_CHARACTERS:]}" if said else role[-_SHOWN_CHARACTERS:]
