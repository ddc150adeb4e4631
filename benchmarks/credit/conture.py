"""ConTurE: from each dialogue's rating alone, how well does credit agree with people's ratings of the turns?

The model is fitted on all dialogues. Its features and priors were chosen with the turn ratings of every third one
(validation), and the rest are reported, as Spearman correlations with intervals over resampled dialogues.
"""

import argparse
import json

import numpy as np
import polars as pl

from benchmarks.common import DATA
from benchmarks.credit.harness import METHODS, credit_by_method, report, report_resampled, resamples, spearman


def dialogues(seed: int) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The seed renames the dialogues, which changes their folds and the landmarks."""
    data = json.loads((DATA / "conture" / "data.json").read_text(encoding="utf-8"))
    turns, ratings = [], []
    for name, dialogue in zip(np.random.default_rng(seed).permutation(len(data)), data, strict=True):
        said = [turn["user"].partition(":")[2].strip() for turn in dialogue["turns"]]
        for place, turn in enumerate(dialogue["turns"]):
            turns.append(
                {
                    "id": f"{dialogue['dialog_id']}-{place}",
                    "session_id": str(name),
                    "query": said[place],
                    "response": turn["chatbot"].partition(":")[2].strip(),
                    "follow_up": said[place + 1] if place + 1 < len(said) else None,
                    "rating": turn["overall impression"],
                    "part": "validation" if dialogue["dialog_id"] % 3 == 0 else "test",
                }
            )
        given = [rater["human (overall)"] for rater in dialogue["dialog_ratings"]]
        ratings.append({"session_id": str(name), "value": np.mean([v for v in given if v != "N/A"])})
    return pl.DataFrame(turns), pl.DataFrame(ratings)


def credited(seed: int, *, follow_ups: bool) -> pl.DataFrame:
    turns, ratings = dialogues(seed)
    outcomes = turns.select(interaction_id="id", follow_up="follow_up").filter(follow_ups)
    rows, summary = credit_by_method(turns.select("id", "session_id", "query", "response"), ratings, outcomes=outcomes)
    print(f"seed {seed}: {summary.status}, p = {summary.p_value:.3f}, timing {summary.timing}", flush=True)
    return rows.hstack(turns.select("rating", "part"))


def within(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.with_columns(pl.col("rating", *METHODS) - pl.col("rating", *METHODS).mean().over("session_id"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--part", choices=["validation", "test"], default="test")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--no-follow-ups", action="store_true", help="do not log the next message as the follow-up")
    args = parser.parse_args()
    runs = [credited(seed, follow_ups=not args.no_follow_ups).filter(part=args.part) for seed in range(args.seeds)]
    for title, scored in (("all turns", runs), ("within dialogues", [within(rows) for rows in runs])):
        report(f"Spearman, {title}, over seeds", {m: [spearman(r[m], r["rating"]) for r in scored] for m in METHODS})
        samples = list(resamples(scored[0]))
        figures = {m: np.array([spearman(r[m], r["rating"]) for r in samples]) for m in METHODS}
        figures["lead over equal"] = figures["decomposition"] - figures["equal"]
        report_resampled("The first seed, over resampled dialogues", figures)


if __name__ == "__main__":
    main()
