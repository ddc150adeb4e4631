"""What learning costs: likelihood scoring, a run after 1% new interactions, and a log of 100,000."""

import resource
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from afterword.core.hashing import digest
from afterword.retrieval.encoder import normalise
from afterword.tasks.models.backend import Continuation
from afterword.tasks.models.cache import Cache
from afterword.tasks.models.local import local_backend
from benchmarks.common import afterword
from benchmarks.learning import logs
from benchmarks.learning.harness import (
    SMALL,
    cached,
    embedder,
    learn,
    nearest,
    new_workspace,
    with_examples,
    write_rows,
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


def scale(size: int) -> dict[str, Any]:
    """Real queries, numbered to be distinct, whose embeddings are put in the cache as the real ones with noise.

    One row in twenty is a failure with a correction.
    """
    real, chance = logs.noisy(0, 0.2).rows, np.random.default_rng(0)
    rows = [
        logs.row(n, f"{real[n % len(real)]['query']} ({n:x})", real[n % len(real)]["response"]) for n in range(size)
    ]
    for row in rows[::20]:
        row.update(score=0, correction=row["response"], response=real[chance.integers(len(real))]["response"])
    vectors = embedder.queries([row["query"] for row in real])[np.arange(size) % len(real)]
    vectors = normalise(vectors + chance.normal(0, 0.015, vectors.shape))
    workspace = new_workspace(f"scale-{size}", "[serving]\nint8 = false\n", share_embeddings=False)
    cache = Cache(workspace.cache / f"embeddings-{embedder.fingerprint}.sqlite")
    cache.put({digest(row["query"]): vector.tobytes() for row, vector in zip(rows, vectors, strict=True)})
    afterword(workspace.root, "ingest", write_rows(workspace.root / "log.jsonl", rows))
    command = [sys.executable, "-m", __spec__.name, "optimize", str(workspace.root)]
    seconds, cpu, peak = map(float, subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.split())
    shutil.rmtree(workspace.root)
    return {"seconds": seconds, "CPU seconds": cpu, "peak GB": peak}


def _optimize_here(root: str) -> None:
    from afterword.flows.optimize import optimize
    from afterword.storage.workspace import Workspace
    from afterword.tasks.run import recorded_run

    with recorded_run(Workspace.locate(root), "optimize") as run:
        summary = optimize(replace(run, budget=0))
    assert summary.status == "published", summary.message
    print(summary.seconds, time.process_time(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6)


MEASURES = {
    "scoring": scoring,
    "increment": increment,
    "25000": lambda: scale(25_000),
    "100000": lambda: scale(100_000),
}

if __name__ == "__main__":
    if sys.argv[1:2] == ["optimize"]:
        _optimize_here(sys.argv[2])
    else:
        for measure in sys.argv[1:] or MEASURES:
            print(measure, cached(f"cost-{measure}", MEASURES[measure]), flush=True)
