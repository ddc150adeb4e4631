"""Does the loop close on a KPI alone? Learn with `optimize` at budget 0, then check each test query's first example."""

import argparse
import json
from dataclasses import replace

import numpy as np
import polars as pl

import afterword
from afterword.flows.optimize import optimize
from benchmarks.common import CACHE, banking77
from benchmarks.credit.harness import METHODS, loaded, report
from benchmarks.credit.mistakes import mistaken_log

ARMS = ("keep every response", "true labels", *METHODS, "no KPI")
_QUICK = "[tuning]\nnetwork = false\n[serving]\nint8 = false"


def accuracy(arm: str, seed: int, size: int, queries: int, defaults: bool) -> float:
    log, resolved = mistaken_log(seed, size)
    tables = {"interactions": log.drop("right")}
    if arm in METHODS:
        tables["kpis"] = resolved
    elif arm != "no KPI":
        score = pl.col("right").cast(float) if arm == "true labels" else pl.lit(1.0)
        tables["outcomes"] = log.select(interaction_id="id", timestamp="timestamp", score=score)
    test = banking77("test")
    asked = [test[row] for row in np.random.default_rng(seed).permutation(len(test))[:queries]]
    settings = f'[kpis.resolved]\nmethod = "{arm}"\n' if arm in METHODS else ""
    with loaded(settings + ("" if defaults else _QUICK), **tables) as run:
        optimize(replace(run, budget=0))
        with afterword.load(run.workspace.root, strict=True) as aw:
            prompts = aw.compose_many([query for query, _ in asked])
    firsts = [prompt.contexts[0].response if prompt.contexts else None for prompt in prompts]
    return float(np.mean([first == intent for first, (_, intent) in zip(firsts, asked, strict=True)]))


def remembered(*call: object) -> float:
    path = CACHE / "credit" / "loop" / f"{'-'.join(map(str, call))}.json"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(accuracy(*call)))
        print(*call, path.read_text(), flush=True)
    return json.loads(path.read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"Finished arms are kept in {CACHE}/credit/loop.")
    parser.add_argument("--size", type=int, default=5000)
    parser.add_argument("--queries", type=int, default=1000)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(3), help="100 and up were used for tuning")
    parser.add_argument("--defaults", action="store_true", help="also train the network and quantise: 3 times slower")
    args = parser.parse_args()
    shape = args.size, args.queries, args.defaults
    found = {arm: np.array([remembered(arm, seed, *shape) for seed in args.seeds]) for arm in ARMS}
    report("The first example has the right intent", found)
    floor, ceiling = found["keep every response"], found["true labels"]
    report("Share of the true labels' gain", {m: (found[m] - floor) / (ceiling - floor) for m in METHODS})
    report("Lead of decomposition over", {arm: found["decomposition"] - found[arm] for arm in ARMS[3:]})


if __name__ == "__main__":
    main()
