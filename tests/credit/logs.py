"""Small logs in which each response's worth is known. An id ends in "good" or "bad"."""

from datetime import UTC, datetime, timedelta

import numpy as np

START = datetime(2025, 3, 3, tzinfo=UTC)
TOPICS = {
    "Where is my new card?": "Your card arrives within five days.",
    "How do I change my PIN?": "Change the PIN at any cash machine.",
    "Can I get a refund?": "Refunds come from the merchant.",
    "What is the exchange rate?": "We use the interbank exchange rate.",
}
BRUSH_OFF = "Sorry, I cannot help with that."


def at(days=0, hours=0):
    return START + timedelta(days=days, hours=hours)


def turn(name, **fields):
    return {"id": name, "query": "Where is my card?", "response": "On its way.", **fields}


def exchange(random, name, good, *, mismatched=False, **fields):
    """A bad response is a brush-off, or with `mismatched` the right answer to another question."""
    asked, other = (list(TOPICS)[place] for place in random.permutation(len(TOPICS))[:2])
    response = TOPICS[asked] if good else TOPICS[other] if mismatched else BRUSH_OFF
    return {"id": f"{name}-{'good' if good else 'bad'}", "query": asked, "response": response, **fields}


def episodes(count, *, key="session_id", mismatched=False, seed=0):
    """Three interactions each, and a KPI `resolved` that is the noisy share of good ones."""
    random, interactions, kpis = np.random.default_rng(seed), [], []
    for number in range(count):
        goods, owner = random.random(3) < 0.6, {key: f"e{number}"}
        interactions += [
            exchange(
                random, f"{number}.{place}", good, mismatched=mismatched, timestamp=at(number % 20, place), **owner
            )
            for place, good in enumerate(goods)
        ]
        value = goods.mean() + random.normal(0, 0.1)
        kpis.append({"name": "resolved", "value": value, "timestamp": at(number % 20 + 1, 5), **owner})
    return {"interactions": interactions, "kpis": kpis}


def daily(days, *, delay=0, seed=0):
    """Twenty interactions a day, and a system-wide `resolved` with a trend and a weekend dip."""
    random, interactions, kpis = np.random.default_rng(seed), [], []
    for day in range(days):
        goods = random.random(20) < random.uniform(0.2, 0.9)
        interactions += [
            exchange(random, f"{day}.{hour}", good, timestamp=at(day, hour)) for hour, good in enumerate(goods)
        ]
        value = 0.5 * goods.mean() + day / 300 - 0.2 * (day % 7 > 4) + random.normal(0, 0.02)
        kpis.append({"name": "resolved", "value": value, "timestamp": at(day + delay)})
    return {"interactions": interactions, "kpis": kpis}


def share_right(numbers, middle=0.0):
    """The share of interactions whose number is above `middle` exactly when they are good."""
    return np.mean([(number > middle) == name.endswith("good") for name, number in numbers.items()])
