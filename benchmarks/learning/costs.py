"""What learning costs: likelihood scoring, and the calls of a run after 1% new interactions."""

import shutil
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from afterword.tasks.models.backend import Continuation
from afterword.tasks.models.local import local_backend
from benchmarks.learning import logs
from benchmarks.learning.harness import (
    SMALL,
    cached,
    learn,
    nearest,
    new_workspace,
    with_examples,
)
from benchmarks.learning.plain_scoring import PlainScorer


def scoring() -> dict[str, Any]:
    """Six examples tried on each of 30 cases beside one other, as a run tries them. The two ways take turns.

    A pair's utility needs its prompt with the example and without. The latter is the same for a case's six pairs, so
    the speed-up is also given against a plain scorer that is handed it for nothing.
    """
    scenario, backend, stock = logs.noisy(0, 0.2, 2000), local_backend(SMALL), PlainScorer(SMALL)
    cases = scenario.test[:30]
    pairs = [
        [Continuation(with_examples(query, shown), intent) for shown in ([found[-1]], [found[-1], example])]
        for (query, intent), found in zip(cases, nearest(scenario.rows, [q for q, _ in cases], 7), strict=True)
        for example in found[:-1]
    ]
    list(backend.score(pairs[0]))
    stock.score(pairs[0][0])
    seconds, differences = {"without": 0.0, "with": 0.0, "shared": 0.0}, []

    def timed(name: str, work: Callable[..., Any], *arguments: object) -> Any:
        began, result = time.perf_counter(), list(work(*arguments))
        seconds[name] += time.perf_counter() - began
        return result

    for start in range(0, len(pairs), 60):
        without, added = zip(*pairs[start : start + 60], strict=True)
        plain = np.subtract(timed("with", map, stock.score, added), timed("without", map, stock.score, without))
        scores = [score.per_token for _, score in sorted(timed("shared", backend.score, [*added, *without[::6]]))]
        differences += np.abs(np.subtract(scores[:60], np.repeat(scores[60:], 6)) - plain).tolist()
    plain_seconds = seconds["with"] + seconds["without"]
    return {
        "plain pairs/s": len(pairs) / plain_seconds,
        "shared pairs/s": len(pairs) / seconds["shared"],
        "speed-up": plain_seconds / seconds["shared"],
        "speed-up if the prompt without is free": seconds["with"] / seconds["shared"],
        "mean difference": float(np.mean(differences)),
        "largest difference": max(differences),
    }


def increment() -> dict[str, Any]:
    rows = logs.noisy(0, 0.2).rows
    workspace = new_workspace("increment", f'[models.target]\nmodel = "{SMALL}"\n', share_embeddings=False)
    first, second = (learn(workspace, part, 2000) for part in (rows[:-100], rows[-100:]))
    costs = [
        {"calls": run.calls, "tokens": sum(u.prompt_tokens for u in run.usage.values()), "seconds": run.seconds}
        for run in (first, second)
    ]
    shutil.rmtree(workspace.root)
    return {name: (costs[0][name], costs[1][name], round(costs[1][name] / costs[0][name], 3)) for name in costs[0]}


MEASURES = {"scoring": scoring, "increment": increment}

if __name__ == "__main__":
    for measure in sys.argv[1:] or MEASURES:
        print(measure, cached(f"cost-{measure}", MEASURES[measure]), flush=True)
