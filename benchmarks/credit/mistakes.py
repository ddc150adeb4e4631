"""A Banking77 log in which 30% of the responses are wrong, and only a noisy flag per session says so.

Half of the mistakes are systematic, so agreement favours them. A session is resolved if every response was right, and
one flag in ten is flipped.
"""

import numpy as np
import polars as pl

from benchmarks.common import banking77

_SYSTEMATIC, _RANDOM = 0.15, 0.15
_WRONG_IN_A_CONFUSED_INTENT = 0.75
_FLIPPED = 0.1


def mistaken_log(seed: int, size: int) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return interactions, with a column `right`, and the KPI: resolved if every response was right.

    In a confused intent most responses are one and the same wrong intent, so agreement favours the mistake.
    """
    random = np.random.default_rng(seed)
    train = banking77("train")
    queries, labels = zip(*(train[row] for row in random.permutation(len(train))[:size]), strict=True)
    intents, truth = np.unique(labels, return_inverse=True)
    order = random.permutation(len(intents))
    shares = np.cumsum(np.bincount(truth)[order]) / len(truth)
    confused = np.isin(truth, order[: np.abs(shares - _SYSTEMATIC / _WRONG_IN_A_CONFUSED_INTENT).argmin() + 1])
    wrong = random.random(len(truth)) < np.where(confused, _WRONG_IN_A_CONFUSED_INTENT, _RANDOM / (1 - confused.mean()))
    habit, slip = random.integers(1, len(intents), len(intents)), random.integers(1, len(intents), len(truth))
    answered = (truth + wrong * np.where(confused, habit[truth], slip)) % len(intents)
    session = np.repeat(np.arange(len(truth)), random.integers(1, 5, len(truth)))[: len(truth)]
    times = np.datetime64("2025-01-01", "us") + np.arange(len(truth)) * np.timedelta64(5, "m")
    interactions = pl.DataFrame(
        {
            "id": np.arange(len(truth)).astype(str),
            "session_id": session.astype(str),
            "timestamp": times,
            "query": queries,
            "response": intents[answered],
            "right": ~wrong,
        }
    )
    resolved = (np.bincount(session, wrong) == 0) ^ (random.random(session[-1] + 1) < _FLIPPED)
    sessions = interactions.group_by("session_id", maintain_order=True).agg(pl.col("timestamp").max())
    return interactions, sessions.with_columns(name=pl.lit("resolved"), value=resolved.astype(float))
