"""A few numbers for each interaction that mean the same in any log: relevance, repetition, tone and tool results."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from afterword.retrieval.encoder import Vectors
from afterword.tasks.credit.follow_ups import FollowUpReader
from afterword.tasks.credit.landmarks import Comparison
from afterword.tasks.credit.tools import EMPTY, FAILED, read_tool_output

# Each signal, and its part in the impression: which way it is expected to point.
_LEANINGS = {
    "relevance": 2,
    "agreement": 0.5,
    "pairing": 0.5,
    "repetition": -1,
    "length": 0,
    "asks_back": 0,
    "feedback": 2,
    "followed": 0,
    "uptake": 1,
    "asked_again": -1,
    "tone": 1,
    "person": 0,
    "tool_used": 0,
    "tool_failed": -1,
    "tool_empty": -0.5,
}
_LOOK_BACK = 8
_LEAST_SPREAD = 0.05


@dataclass(frozen=True)
class Texts:
    """A block's embeddings. A text that is absent is all zeros."""

    query: Vectors
    response: Vectors
    follow_up: Vectors
    tool_output: Vectors


def measure(block: pl.DataFrame, texts: Texts, compared: Comparison, reader: FollowUpReader) -> Vectors:
    """One column per signal, with NaN where there is no follow-up to measure."""
    followed = texts.follow_up.any(axis=1)
    absent = np.where(followed, 0, np.nan)
    chances = reader.chances(texts.follow_up) if followed.any() else np.ones((block.height, 4))
    thanks, complaint, person, _ = np.maximum(chances, 1e-9).T
    readings = [None if output is None else read_tool_output(output) for output in block["tool_output"]]
    columns = {
        # Past being on the subject, a response that is more like the query is no better.
        "relevance": np.minimum(_cosines(texts.query, texts.response), reader.same_subject),
        "agreement": compared.pairs.sum(axis=1),
        "pairing": np.arcsinh(compared.pairing),
        "repetition": _likeness_to_earlier(texts.response, block["session"].to_numpy()),
        "length": np.log1p(block["response_length"].to_numpy()),
        "asks_back": block["response"].str.contains("?", literal=True).to_numpy(),
        "feedback": block["feedback"].to_numpy(),
        "followed": block["follow_up"].is_not_null().to_numpy(),
        "uptake": _cosines(texts.response, texts.follow_up) + absent,
        "asked_again": np.maximum(_cosines(texts.query, texts.follow_up) - reader.same_subject, 0) + absent,
        "tone": np.log(thanks / complaint) + absent,
        "person": person + absent,
        "tool_used": [reading is not None for reading in readings],
        "tool_failed": [reading is not None and reading.reward == FAILED.reward for reading in readings],
        "tool_empty": [reading == EMPTY for reading in readings],
    }
    return np.column_stack([columns[name] for name in _LEANINGS]).astype(np.float32)


class Scale:
    """Puts the signals, which come in different units, on one scale, where a missing one is average."""

    def __init__(self, sample: Vectors) -> None:
        known = np.ma.masked_invalid(sample.astype(np.float64))
        self._centre = known.mean(axis=0).filled(0)
        self._spread = np.maximum(known.std(axis=0).filled(0), _LEAST_SPREAD)

    def __call__(self, signals: Vectors) -> Vectors:
        return np.asarray(np.nan_to_num((signals - self._centre) / self._spread), np.float32)


def impression(scaled: Vectors) -> Vectors:
    """One column: how good a response looks. Few rows can weigh this when they cannot weigh each signal."""
    return scaled @ np.array([*_LEANINGS.values()], np.float32)[:, None]


def _cosines(first: Vectors, second: Vectors) -> Vectors:
    return np.asarray(np.einsum("ij,ij->i", first, second))


def _likeness_to_earlier(responses: Vectors, sessions: np.ndarray) -> Vectors:
    """How nearly each response repeats one of the last few in its session."""
    likeness = np.zeros(len(responses), np.float32)
    for back in range(1, _LOOK_BACK + 1):
        same = sessions[back:] == sessions[:-back]
        if not same.any():
            break
        likeness[back:] = np.maximum(likeness[back:], _cosines(responses[back:], responses[:-back]) * same)
    return likeness**2
