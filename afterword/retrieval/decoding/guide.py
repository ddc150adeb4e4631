"""The states that guide the answer to one prompt. The gate and the app both go through here."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from hashlib import sha256
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from afterword.core.contexts import Context
from afterword.core.hashing import digest
from afterword.retrieval.composer import without_contradictions
from afterword.retrieval.decoding.mixer import Mixer
from afterword.retrieval.decoding.states import BUCKETS, RECENT, States, copyable, endings, sampled
from afterword.retrieval.decoding.store import StateStore
from afterword.retrieval.encoder import Vectors
from afterword.retrieval.retriever import Retriever

_EXAMPLES, _MOST_STATES = 64, 4096
_NEIGHBOURS, _TEMPERATURE = 16, 0.05
# The distance is 1 - cosine, plus these. By states alone, neighbours lose their place in the answer.
_FOR_ANOTHER_ENDING = 0.4 * 0.6 ** np.arange(RECENT, dtype=np.float32)
_FOR_A_LOWER_SCORE = 0.6


def widened(retriever: Retriever) -> Retriever:
    """Its candidates are the examples whose states may vote."""
    places = {"examples": _EXAMPLES, "instructions": 0, "documents": 0}
    return replace(retriever.without_calls(), layout=retriever.layout.model_copy(update=places))


@dataclass(frozen=True, eq=False)
class Guide:
    query: str
    states: States
    scores: Vectors
    """For each state, its example's."""
    weight: float

    @classmethod
    def of(cls, store: StateStore, query: str, shown: Sequence[Context], found: Sequence[Context]) -> Self | None:
        """`shown` is in the prompt, and `found` by the widened retriever.

        None unless the best example shown has states: the others must not outvote a fresh or a private correction.
        """
        best = next((context.id for context in shown if context.kind == "example"), None)
        allowed = without_contradictions([*(context for context in shown if context.kind == "instruction"), *found])
        found = sorted((context for context in allowed if context.id in store.by_example), key=lambda c: -c.score)
        if best not in {context.id for context in found}:
            return None
        states = [store.by_example[context.id] for context in found]
        scores = np.repeat([context.score for context in found], list(map(len, states))).astype(np.float32)
        return cls(query, np.concatenate(states)[:_MOST_STATES].copy(), scores[:_MOST_STATES], store.weight)

    @property
    def stamp(self) -> str:
        """What a guided answer depends on."""
        return digest(
            self.query, sha256(self.states.tobytes() + self.scores.round(3).tobytes()).hexdigest(), self.weight
        )

    def mixing(self, tokenizer: Any) -> Callable[[Vectors, Sequence[Sequence[int]]], Vectors]:
        """A function from the logits after some sequences to the guided probabilities."""
        keys = _keys(self.states["logits"], self.states["endings"], self.scores.max() - self.scores)
        mixer = Mixer(keys, self.states["token"], neighbours=_NEIGHBOURS, temperature=_TEMPERATURE)
        asked = copyable(self.query, tokenizer)

        def mix(logits: Vectors, sequences: Sequence[Sequence[int]]) -> Vectors:
            odds = np.exp(logits - logits.max(axis=1, keepdims=True))
            queries = _keys(sampled(logits), list(map(endings, sequences)), np.zeros(len(logits)))
            return mixer.mix(odds / odds.sum(axis=1, keepdims=True), queries, self.weight, asked)

        return mix


def _keys(logits: Vectors, hashes: ArrayLike, behind: ArrayLike) -> Vectors:
    """Scaled so that the squared distance between two keys is the sum that is wanted."""
    marks = np.eye(BUCKETS, dtype=np.float32)[np.asarray(hashes)] * np.sqrt(_FOR_ANOTHER_ENDING / 2)[:, None]
    lower = np.sqrt(_FOR_A_LOWER_SCORE * np.asarray(behind))
    return np.concatenate(
        [logits.astype(np.float32) * 0.5**0.5, marks.reshape(len(marks), -1), lower[:, None]], axis=1, dtype=np.float32
    )
