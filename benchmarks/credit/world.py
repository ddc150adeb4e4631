"""A simulated support desk on real Banking77 queries, in which every response's effect is known.

Hard topics lower the KPI by themselves and also draw worse responses (the confounder). Weekends have less traffic,
harder topics and a lower KPI (the season). The mix of responses drifts from day to day.
"""

from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np
import polars as pl
from scipy.special import softmax

from benchmarks.common import banking77

# Each kind of response: its effect on the chance that the session is resolved, and its model-written wordings.
KINDS = {
    "thorough": (0.4, ["About {}: open the app, tap Help and follow these three steps.", "Step by step, for {}: ..."]),
    "right": (0.2, ["This is about {}. It is covered in the app.", "I see, {}. You can sort that out in the app."]),
    "asks": (0.0, ["Could you tell me a little more?", "Which account do you mean?", "When did this happen?"]),
    "deflects": (-0.2, ["Please see our website.", "Sorry, I can't help with that.", "Try again later."]),
    # Worded like a right one, about another intent: only the query shows that it is wrong.
    "wrong": (-0.4, ["This is about {}. It is covered in the app.", "I see, {}. You can sort that out in the app."]),
}
EFFECTS = np.array([effect for effect, _ in KINDS.values()])
DELAY = 2
_START = np.datetime64(datetime(2024, 1, 1, tzinfo=UTC).replace(tzinfo=None), "us")
_DAY = np.timedelta64(86_400_000_000, "us")


@dataclass(frozen=True)
class World:
    interactions: pl.DataFrame
    effects: np.ndarray
    sessions: pl.DataFrame
    """Whether each session was resolved, reported up to three days later."""
    days: pl.DataFrame
    """The share of sessions resolved, which shows DELAY days later, with a trend and noise of its own."""
    difficulty: np.ndarray
    """Each session's mean difficulty: the part of the KPI that is owed to the queries."""


def simulate(seed: int, days: int, sessions_a_day: int, drift: float = 0.5) -> World:
    random = np.random.default_rng(seed)
    queries, labels = zip(*banking77("train"), strict=True)
    intents, intent_of = np.unique(labels, return_inverse=True)
    hardness = random.normal(size=len(intents))
    weekend = np.arange(days) % 7 >= 5
    day = np.repeat(np.arange(days), random.poisson(sessions_a_day * np.where(weekend, 0.65, 1.14)))
    sizes = random.integers(1, 5, len(day))
    session = np.repeat(np.arange(len(day)), sizes)
    weekday_row, weekend_row = (
        random.choice(len(queries), len(session), p=softmax(tilt * hardness[intent_of])) for tilt in (0, 0.5)
    )
    row = np.where(weekend[day][session], weekend_row, weekday_row)
    hard = hardness[intent_of[row]]
    mood = np.column_stack([drift * autocorrelated(random, days, 0.5) for _ in KINDS])
    odds = mood[day][session] - 1.5 * hard[:, None] * EFFECTS
    kind = (odds + random.gumbel(size=odds.shape)).argmax(axis=1)
    is_wrong = kind == list(KINDS).index("wrong")
    about = (intent_of[row] + is_wrong * random.integers(1, len(intents), len(row))) % len(intents)
    wordings = [texts for _, texts in KINDS.values()]
    names = [intent.replace("_", " ").lower() for intent in intents]
    picks = zip(kind, about, random.integers(6, size=len(row)), strict=True)
    responses = [wordings[k][pick % len(wordings[k])].format(names[a]) for k, a, pick in picks]
    started = _START + (day + random.random(len(day))) * _DAY
    interactions = pl.DataFrame(
        {
            "id": np.arange(len(row)),
            "session_id": session,
            "timestamp": started[session] + (np.arange(len(row)) - (np.cumsum(sizes) - sizes)[session]) * (_DAY // 720),
            "query": pl.Series(queries).gather(row),
            "response": responses,
        }
    ).cast({"id": pl.String, "session_id": pl.String})
    difficulty = np.bincount(session, hard) / sizes
    chance = 0.52 + np.bincount(session, EFFECTS[kind]) / sizes - 0.08 * difficulty - 0.05 * weekend[day]
    resolved = (random.random(len(day)) < chance).astype(float)
    reported = started + random.integers(1, 4, len(day)) * _DAY
    sessions = pl.DataFrame({"session_id": np.arange(len(day)).astype(str), "timestamp": reported, "value": resolved})
    rate = np.bincount(day, resolved, days) / np.maximum(np.bincount(day, minlength=days), 1)
    rate += 0.1 * np.arange(days) / 365 + 0.02 * autocorrelated(random, days, 0.6)
    daily = pl.DataFrame({"timestamp": _START + (np.arange(days) + DELAY) * _DAY, "value": rate})
    return World(interactions, EFFECTS[kind], sessions, daily, difficulty)


def autocorrelated(random: np.random.Generator, count: int, memory: float) -> np.ndarray:
    """AR(1) noise with unit variance."""
    series = random.normal(size=count)
    for step in range(1, count):
        series[step] = memory * series[step - 1] + np.sqrt(1 - memory**2) * series[step]
    return series
