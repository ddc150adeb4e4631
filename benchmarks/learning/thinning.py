"""What a cap on the rated interactions costs, on Banking77's whole test set: thinning beside keeping the newest.

A fifth of the responses are wrong. Ten intents are rare and old: each has only its first eight rows of the log.
In a second log, the right answer of ten intents changes midway.
"""

import argparse
import shutil
from collections import Counter

import numpy as np

from benchmarks.learning import logs
from benchmarks.learning.harness import best_answers, chat, compose, learn, marks, new_workspace, print_comparison

_RARE_INTENTS, _RARE_ROWS = 10, 8


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--caps", type=int, nargs="+", default=[2000])
    parser.add_argument("--seed", type=int, default=1, help="0, and 100 and up, were used for tuning")
    args = parser.parse_args()
    scenario, intents = logs.noisy(args.seed, 0.2), [intent for _, intent in logs.shuffled("train", args.seed)]
    rare, seen, rows = set(list(dict.fromkeys(intents))[:_RARE_INTENTS]), Counter[str](), []
    for row, intent in zip(scenario.rows, intents, strict=True):
        seen[intent] += 1
        rows += [row] * (intent not in rare or seen[intent] <= _RARE_ROWS)
    queries, right = zip(*scenario.test, strict=True)
    arms = {f"all {len(rows):,}": (rows, len(rows))}
    for cap in args.caps:
        arms |= {f"newest {cap:,}": (rows[-cap:], cap), f"thinned to {cap:,}": (rows, cap)}
    results = {}
    for name, (log, cap) in arms.items():
        workspace = new_workspace("thinning", f"[optimize]\nmax_interactions = {cap}\n[serving]\nint8 = false\n")
        learn(workspace, log, 0)
        results[name] = marks(best_answers(compose(workspace, [chat(query) for query in queries])), right)
        shutil.rmtree(workspace.root)
    is_rare = np.isin(right, list(rare))
    for title, among in (("rare intents", is_rare), ("the others", ~is_rare)):
        print(title)
        print_comparison({name: values[among] for name, values in results.items()}, list(arms)[:2])
    drifting = logs.drifting(args.seed)
    queries, right = zip(*(pair for pair in drifting.test if pair[1] in drifting.affected), strict=True)
    for cap in args.caps:
        workspace = new_workspace("thinning", f"[optimize]\nmax_interactions = {cap}\n[serving]\nint8 = false\n")
        learn(workspace, drifting.rows, 0)
        given = best_answers(compose(workspace, [chat(query) for query in queries]))
        print(f"changed answers, thinned to {cap:,}: {marks(given, right).mean():.3f}")


if __name__ == "__main__":
    main()
