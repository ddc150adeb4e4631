"""Simulated people who give an app sparse, noisy and delayed feedback.

Users rate 40% of the answers, up to two rounds late; they praise 30% of the wrong ones and blame 5% of the right ones.
Their thumbs are untrusted. Staff correct 70% of the blamed answers, 5% of those wrongly.
"""

import random
from collections.abc import Sequence
from dataclasses import dataclass

RATED = 0.4
WRONG_BUT_PRAISED, RIGHT_BUT_BLAMED = 0.3, 0.05
CORRECTED, MISCORRECTED = 0.7, 0.05
DELAYS = (0, 0, 1, 2)
USERS = 1000


@dataclass(frozen=True)
class Feedback:
    """A customer's untrusted thumb. Support staff, who are trusted, correct some of the thumbs down."""

    rounds_later: int
    score: int
    correction: str | None


@dataclass(frozen=True)
class Visit:
    """What the visitor will do is drawn once, so every arm meets the same people."""

    id: str
    query: str
    intent: str
    intents: Sequence[str]

    @property
    def user(self) -> str:
        return f"u{random.Random(f'user {self.id}').randrange(USERS)}"

    def feedback(self, *, right: bool) -> Feedback | None:
        chance = random.Random(self.id)
        rates, errs, corrects, miscorrects = (chance.random() for _ in range(4))
        delay, other = chance.choice(DELAYS), chance.choice(self.intents)
        if rates >= RATED:
            return None
        if right != (errs < (RIGHT_BUT_BLAMED if right else WRONG_BUT_PRAISED)):
            return Feedback(delay, 1, None)
        correction = other if miscorrects < MISCORRECTED else self.intent
        return Feedback(delay, 0, correction if corrects < CORRECTED else None)
