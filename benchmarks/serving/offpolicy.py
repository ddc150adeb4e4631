"""How often off-policy intervals cover the truth in simulation, and what they say on the Open Bandit Dataset.

Each scenario is 200 logs, on seeds that were not used to design the intervals. On the real clicks, each policy's rate
is estimated from the other's rows; Thompson sampling is approximated by how often it showed each item.
"""

import numpy as np
import polars as pl
from scipy import sparse
from scipy.special import expit

from afterword.tasks.grading.intervals import Interval, mean_interval
from afterword.tasks.release.offpolicy import Weights, doubly_robust, predicted_rewards, self_normalised
from benchmarks.common import DATA

# The intervals were designed on seeds 0 to 199.
SEEDS = range(1000, 1200)
ACTIONS, TOPICS, TURNS = 13, 20, 4
# Interactions, the share explored, how often the candidate differs from the serving version, and the base log-odds.
SCENARIOS = {
    "typical": (4000, 0.1, 0.3, 0.5),
    "small log": (400, 0.2, 0.3, 0.5),
    "little exploration": (4000, 0.02, 0.3, 0.5),
    "every prompt differs": (4000, 0.1, 1.0, 0.5),
    "rare rewards": (4000, 0.1, 0.3, -3.5),
}


def one_hot(columns: np.ndarray, width: int) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(columns)), (np.arange(len(columns)), columns)), shape=(len(columns), width))


def simulate(seed: int, size: int, explore: float, differing: float, base: float) -> tuple[float, dict[str, Interval]]:
    """The serving version takes action 0 unless it explores. Users differ, and each keeps one draw for their turns."""
    random = np.random.default_rng(seed)
    odds = base + random.normal(size=(TOPICS, 1)) + 0.7 * random.normal(size=(TOPICS, ACTIONS))
    candidate = np.where(np.arange(TOPICS) < differing * TOPICS, odds[:, 1:].argmax(axis=1) + 1, 0)
    moods = np.array([-0.7, 0.7])
    truth = expit(odds[np.arange(TOPICS), candidate][:, None] + moods).mean()
    users, topics = np.arange(size) // TURNS, random.integers(TOPICS, size=size)
    explored = (random.random(size // TURNS) < explore)[users]
    actions = np.where(explored, random.integers(1, ACTIONS, size=size), 0)
    mood = random.choice(moods, size // TURNS)[users]
    rewards = (random.random(size) < expit(odds[topics, actions] + mood)).astype(float)
    chances = np.where(candidate[topics], explore / (ACTIONS - 1), 1 - explore)
    weights = Weights.of_choices(actions == candidate[topics], chances)
    features = (
        sparse.hstack([one_hot(topics, TOPICS), one_hot(a, ACTIONS)], "csr") for a in (actions, candidate[topics])
    )
    return truth, both(weights, rewards, *features, users.tolist())


def both(weights, rewards, logged, policy, users=None) -> dict[str, Interval]:
    return {
        "self-normalised": self_normalised(weights, rewards, users),
        "doubly robust": doubly_robust(weights, rewards, *predicted_rewards(logged, policy, rewards, users), users),
    }


def open_bandit(campaign: str, logging: str, target: str) -> None:
    """The target's own log gives its click rate, and how often it shows each item in each position."""
    log, own = (
        pl.read_csv(DATA / "open_bandit" / name / campaign / f"{campaign}.csv.gz") for name in (logging, target)
    )
    count = max(log["item_id"].max(), own["item_id"].max()) + 1
    policy = np.full((3, count), 1 / count)
    if target != "random":
        policy = np.array([np.bincount(own.filter(position=p)["item_id"], minlength=count) for p in (1, 2, 3)], float)
        policy /= policy.sum(axis=1, keepdims=True)
    items, places = log["item_id"].to_numpy(), log["position"].to_numpy() - 1
    ratios = policy[places, items] / log["propensity_score"].to_numpy()
    weights = Weights(ratios, float(ratios @ ratios / ratios.sum() ** 2))
    asker = log.select("position", "^user_feature.*$").to_dummies().to_numpy()
    features = (
        sparse.hstack([sparse.csr_array(asker), sparse.csr_array(a)], "csr")
        for a in (one_hot(items, count), policy[places])
    )
    estimates = both(weights, log["click"].to_numpy().astype(float), *features)
    shown = "; ".join(f"{name} {interval:.2%}" for name, interval in estimates.items())
    print(f"{campaign}, {target} from the {logging} log: observed {mean_interval(own['click']):.2%}; {shown}")


def main() -> None:
    for scenario, settings in SCENARIOS.items():
        runs = [simulate(seed, *settings) for seed in SEEDS]
        for name in runs[0][1]:
            covered = np.mean([found[name].low <= truth <= found[name].high for truth, found in runs])
            width = np.nanmedian([found[name].high - found[name].low for _, found in runs])
            error = np.sqrt(np.nanmean([(found[name].mean - truth) ** 2 for truth, found in runs]))
            print(f"{scenario}, {name}: covers {covered:.1%}, median width {width:.3f}, RMS error {error:.3f}")
    for campaign in ("men", "women"):
        for logging, target in (("random", "bts"), ("bts", "random")):
            open_bandit(campaign, logging, target)


if __name__ == "__main__":
    main()
