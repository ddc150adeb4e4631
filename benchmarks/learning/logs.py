"""Turn Banking77's training rows into logs with known faults. The test split is never logged.

In the systematic log, 70% of the responses for 15 intents are one wrong intent, and up to three of each are corrected.
In the drifting log, the right answer for ten intents changes midway.
"""

import random
from collections import Counter
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any

from benchmarks.common import banking77

Row = dict[str, Any]

SYSTEM = "Classify the customer's banking query. Reply with the intent label only."


@dataclass(frozen=True)
class Scenario:
    rows: list[Row]
    test: list[tuple[str, str]]
    """Test queries with the answer that is right at the end of the log, shuffled."""
    affected: set[str] = field(default_factory=set)
    """The right answers of the intents that the scenario is about."""


def shuffled(split: str, seed: int) -> list[tuple[str, str]]:
    pairs = banking77(split)
    random.Random(seed).shuffle(pairs)
    return pairs


def row(number: int, query: str, response: str, **outcome: object) -> Row:
    time = datetime(2026, 1, 1, tzinfo=UTC) + timedelta(minutes=number)
    fields = {"id": f"i{number}", "timestamp": time.isoformat(), "system": SYSTEM, "query": query, "response": response}
    return fields | (outcome or {"score": 1})


def noisy(seed: int, wrong: float, size: int | None = None) -> Scenario:
    """A share of the responses is another intent, at random, and every response is rated good."""
    pairs, chance = shuffled("train", seed)[:size], random.Random(seed)
    intents = sorted({intent for _, intent in pairs})
    spoiled = set(chance.sample(range(len(pairs)), round(wrong * len(pairs))))
    rows = [
        row(number, query, chance.choice([i for i in intents if i != intent]) if number in spoiled else intent)
        for number, (query, intent) in enumerate(pairs)
    ]
    return Scenario(rows, shuffled("test", 0))


def systematic(seed: int, size: int = 4000, corrections: int = 3, *, confusable: bool = False) -> Scenario:
    """For 15 intents, 70% of the responses are one wrong intent and are rated good; a few of those are corrected.

    The wrong intent is drawn at random, or if `confusable`, is the one whose name shares the most words.
    """
    pairs, chance = shuffled("train", seed)[:size], random.Random(seed)
    intents = sorted({intent for _, intent in pairs})
    chosen = chance.sample(intents, 15)
    mistaken_for = {intent: chance.choice([i for i in intents if i not in chosen]) for intent in chosen}
    for intent in chosen if confusable else ():
        others = [other for other in intents if other not in chosen]
        mistaken_for[intent] = max(others, key=lambda other: len(set(other.split("_")) & set(intent.split("_"))))
    rows, mistakes = [], Counter[str]()
    for number, (query, intent) in enumerate(pairs):
        if intent in mistaken_for and chance.random() < 0.7:
            mistakes[intent] += 1
            caught = mistakes[intent] % 4 == 0 and mistakes[intent] <= 4 * corrections
            rows.append(
                row(number, query, mistaken_for[intent], **({"score": 0, "correction": intent} if caught else {}))
            )
        else:
            rows.append(row(number, query, intent))
    return Scenario(rows, shuffled("test", 0), set(chosen))


def drifting(seed: int) -> Scenario:
    """Midway through the log, the right answer changes for ten intents. Every response was right in its time."""
    pairs = shuffled("train", seed)
    changed = {i: f"{i}_v2" for i in random.Random(seed).sample(sorted({intent for _, intent in pairs}), 10)}
    rows = [row(n, query, changed.get(i, i) if 2 * n >= len(pairs) else i) for n, (query, i) in enumerate(pairs)]
    return Scenario(rows, [(query, changed.get(i, i)) for query, i in shuffled("test", 0)], set(changed.values()))
