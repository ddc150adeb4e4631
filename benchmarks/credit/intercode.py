"""InterCode SQL: from each episode's final result alone, how well does credit rank the turns whose SQL was right?

Credit for endings was designed on the GPT-4 log; the GPT-3.5 log was not used for that.
"""

import argparse
import gzip
import json

import numpy as np
import polars as pl
from sklearn.metrics import average_precision_score, roc_auc_score

from benchmarks.common import DATA
from benchmarks.credit.harness import METHODS, credit_by_method, report, report_resampled, resamples

_FILES = {"gpt-4": "ic_sql_multiturn_gpt-4_10_turns.json", "gpt-3.5": "ic_sql_multiturn_gpt-3.5_10_turns.json.gz"}


def episodes(model: str, seed: int) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The seed renames the episodes, which changes their folds and the landmarks."""
    saved = (DATA / "intercode_sql_logs" / _FILES[model]).read_bytes()
    data = json.loads(gzip.decompress(saved) if _FILES[model].endswith(".gz") else saved).values()
    turns, results = [], []
    for name, episode in zip(np.random.default_rng(seed).permutation(len(data)), data, strict=True):
        history = episode["turn_history"]
        steps = zip(history["actions"], history["observations"], history["rewards"], strict=True)
        turns += [
            {
                "id": f"{name}-{place}",
                "session_id": str(name),
                "query": episode["query"],
                "response": action,
                "tool_output": str(observation),
                "right": reward == 1,
            }
            for place, (action, observation, reward) in enumerate(steps)
        ]
        results.append({"session_id": str(name), "value": float(episode["summary"]["max_reward"] == 1)})
    return pl.DataFrame(turns), pl.DataFrame(results)


def credited(model: str, seed: int, *, shuffled: bool) -> pl.DataFrame:
    turns, results = episodes(model, seed)
    if shuffled:
        turns = turns.sample(fraction=1, shuffle=True, seed=seed)
    outcomes = turns.select(interaction_id="id", tool_output="tool_output")
    rows, summary = credit_by_method(turns.select("id", "session_id", "query", "response"), results, outcomes=outcomes)
    print(f"seed {seed}: {summary.status}, p = {summary.p_value:.3f}, timing {summary.timing}", flush=True)
    return rows.hstack(turns.select("right"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=_FILES)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--shuffled", action="store_true", help="hide the order: a run stops at its first right turn")
    args = parser.parse_args()
    runs = [credited(args.model, seed, shuffled=args.shuffled) for seed in range(args.seeds)]
    samples = list(resamples(runs[0], 100))
    for title, measure in (("AUC", roc_auc_score), ("Average precision", average_precision_score)):
        report(f"{title}, over seeds", {m: [measure(rows["right"], rows[m]) for rows in runs] for m in METHODS})
        figures = {m: [measure(rows["right"], rows[m]) for rows in samples] for m in METHODS}
        report_resampled("The first seed, over resampled episodes", figures)


if __name__ == "__main__":
    main()
