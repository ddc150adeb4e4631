"""The rule of kNN-LM and AR-RAG, for any kind of token."""

import faiss
import numpy as np
from numpy.typing import ArrayLike

from afterword.core.errors import InputError
from afterword.retrieval.encoder import Vectors
from afterword.retrieval.vectors import one_thread

COPIED = -1
"""In place of a stored token: it was copied from its own input, so another input needs another."""


class Mixer:
    """`keys` has a row for each stored state, and `tokens` the token that followed it."""

    def __init__(self, keys: ArrayLike, tokens: ArrayLike, *, neighbours: int = 16, temperature: float = 1.0) -> None:
        keys, self._tokens = np.ascontiguousarray(keys, np.float32), np.asarray(tokens, np.int64)
        if keys.ndim != 2 or not keys.size or self._tokens.shape != keys.shape[:1]:
            raise InputError(
                f"The keys have the shape {keys.shape}, and the tokens {self._tokens.shape}.",
                "Give one or more rows of keys, and a token for each.",
            )
        if self._tokens.min() < COPIED:
            raise InputError(f"One of the tokens is {self._tokens.min()}.", "Number them from 0.")
        if neighbours < 1 or not temperature > 0:
            raise InputError(f"{neighbours=} and {temperature=} cannot be used.", "Both must be above 0.")
        self._index = faiss.IndexFlatL2(keys.shape[1])
        self._index.add(keys)
        self._neighbours, self._temperature = min(neighbours, len(keys)), temperature

    def mix(self, probabilities: ArrayLike, queries: ArrayLike, weight: float, copyable: ArrayLike = ()) -> Vectors:
        """Row by row, `(1 - weight) * probabilities + weight * softmax(-squared distance / temperature)`.

        The `copyable` tokens share the votes for `COPIED` by their probabilities. A token with none gets no vote.
        """
        own, queries = np.asarray(probabilities, np.float32), np.ascontiguousarray(queries, np.float32)
        if own.ndim != 2 or queries.shape != (len(own), self._index.d) or own.shape[1] <= self._tokens.max():
            raise InputError(
                f"The probabilities have the shape {own.shape}, and the queries {queries.shape}.",
                f"Give each row a probability for every token up to {self._tokens.max()}, "
                f"and a query of {self._index.d} numbers.",
            )
        if not 0 <= weight < 1:
            raise InputError(f"The weight is {weight}.", "Give one from 0 to less than 1.")
        with one_thread():
            distances, nearest = self._index.search(queries, self._neighbours)
        shares = np.exp((distances[:, :1] - distances) / self._temperature)
        shares /= shares.sum(axis=1, keepdims=True)
        # COPIED counts in a last column of its own.
        votes = np.zeros((len(own), own.shape[1] + 1), np.float32)
        np.add.at(votes, (np.arange(len(own))[:, None], self._tokens[nearest]), shares)
        columns = np.unique(np.asarray(copyable, np.int64))
        total = np.maximum(own[:, columns].sum(axis=1, keepdims=True), np.finfo(np.float32).tiny)
        votes[:, columns] += votes[:, -1:] * own[:, columns] / total
        mixed = (1 - weight) * own + np.where(own > 0, weight * votes[:, :-1], 0)
        return np.asarray(mixed / mixed.sum(axis=1, keepdims=True), np.float32)
