"""What a model's state is before a token, and how to tell that two models have the same ones.

A state is read from the logits, which are a linear map of the last hidden layer. So a logits processor needs no hook.
"""

import re
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from afterword.retrieval.decoding.mixer import COPIED
from afterword.retrieval.encoder import Vectors, encodable, normalise

RECENT, BUCKETS = 6, 64
_WIDTH = 512
STATE = np.dtype([("logits", "<f2", (_WIDTH,)), ("endings", "u1", (RECENT,)), ("token", "<i4")])
States = NDArray[np.void]

# A letter or a sign is a word only between spaces, since code is full of them.
_WORD = re.compile(r"\w{2,}|\d|(?<= )\S(?= )")
_PROBE = "Is this the same model?"
# Another precision or device stays above this.
_SAME_MODEL = 0.99


def sampled(logits: Vectors) -> Vectors:
    """The same for log-probabilities, which beam search gives. A token that another processor forbids counts as 0."""
    some = logits[:, np.linspace(0, logits.shape[1] - 1, _WIDTH).astype(int)]
    allowed = np.isfinite(some)
    mean = some.sum(axis=1, keepdims=True, where=allowed) / np.maximum(allowed.sum(axis=1, keepdims=True), 1)
    return normalise(np.where(allowed, some - mean, 0).astype(np.float32))


def endings(tokens: Sequence[int]) -> list[int]:
    """A hash of the last token, of the last two, and so on."""
    hashes, code = [], 0
    for token in [*reversed(tokens[-RECENT:]), *[0] * RECENT][:RECENT]:
        code = (code + token + 1) * 2654435761 % 2**32
        hashes.append(code * BUCKETS >> 32)
    return hashes


def states_of(query: str, sequence: Sequence[int], logits: Vectors, tokenizer: Any) -> States:
    """`sequence` ends with the answer to `query` and the end of its turn. `logits` predicted each of those."""
    start, asked = len(sequence) - len(logits), set(_WORD.findall(f" {query} "))
    texts = [tokenizer.decode(sequence[start:end]) for end in range(start + 1, len(sequence))]
    words = [word for word in _WORD.finditer("".join(texts[-1:])) if word[0] in asked]
    copied = {place + 1 for word in words for place in range(*word.span())}
    states = np.zeros(len(logits), STATE)
    states["logits"] = sampled(logits)
    states["endings"] = [endings(sequence[:end]) for end in range(start, len(sequence))]
    states["token"] = np.where([*(len(text) in copied for text in texts), False], COPIED, sequence[start:])
    return states


def copyable(query: str, tokenizer: Any) -> list[int]:
    """The tokens of its words, with and without a space before them."""
    words = {*re.findall(r"\w+|[^\w\s]+", text := encodable(query)), *text.split()}
    spellings = (space + word for word in words for space in ("", " "))
    return sorted({token for word in spellings for token in tokenizer.encode(word, add_special_tokens=False)})


class Fingerprint(BaseModel):
    """A fixed text's tokens and states. A hash of the weights would change with their precision."""

    name: str
    tokens: list[int]
    states: list[list[float]]

    @classmethod
    def of(cls, name: str, model: Any, tokenizer: Any) -> Self:
        tokens = tokenizer(_PROBE, add_special_tokens=False, return_tensors="pt")["input_ids"]
        # Another model's tokenizer may give ids that this one lacks.
        known = tokens.clamp(max=model.config.get_text_config().vocab_size - 1).to(model.device)
        logits = model(known, use_cache=False).logits[0].detach().float().cpu().numpy()
        return cls(name=name, tokens=tokens[0].tolist(), states=sampled(logits).astype(float).round(4).tolist())

    def matches(self, other: "Fingerprint") -> bool:
        if self.tokens != other.tokens:
            return False
        return bool((np.array(self.states) * other.states).sum(axis=1).mean() >= _SAME_MODEL)
