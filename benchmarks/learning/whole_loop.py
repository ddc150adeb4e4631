"""The whole loop through the real command line and flows: 2,000 logged, a fifth of them wrong but rated good."""

from typing import Any

from benchmarks.common import afterword
from benchmarks.learning.harness import SMALL, cached, new_workspace, write_rows
from benchmarks.learning.logs import SYSTEM, noisy

QUERIES = 500


def measure() -> dict[str, Any]:
    scenario = noisy(seed=0, wrong=0.2, size=2000)
    root = new_workspace("whole-loop", f'[models.target]\nmodel = "{SMALL}"\n[composer]\nexamples = 4\n').root
    afterword(root, "ingest", write_rows(root / "log.jsonl", scenario.rows))
    summary = afterword(root, "optimize")
    test = ({"system": SYSTEM, "query": query, "expected": intent} for query, intent in scenario.test[:QUERIES])
    return {"optimize": summary, "eval": afterword(root, "eval", write_rows(root / "test.jsonl", test))}


def main() -> None:
    result = cached("whole-loop", measure)
    run, compared = result["optimize"], result["eval"]
    print(f"{run['status']} after {run['calls']} calls; gate: {run['gate']['verdict']}, {run['gate']['reason']}")
    shares = {name: arm["right"] for name, arm in compared["arms"].items()}
    for name, value in (shares | {f"gain over {n}": gain for n, gain in compared["gain_over"].items()}).items():
        print(f"{name:22} {value['mean']:.3f} ({value['low']:.3f} to {value['high']:.3f})")


if __name__ == "__main__":
    main()
