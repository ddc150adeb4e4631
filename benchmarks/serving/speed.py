"""Time `compose` and loading beside sentence-transformers + FAISS and DSPy's KNN, on one thread, taking turns."""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path

import faiss
import numpy as np

from afterword.retrieval.artifact import Artifact
from afterword.retrieval.query import Query
from benchmarks.serving import corpus

TURN = 25
BASELINE = "sentence-transformers + FAISS"
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "RAYON_NUM_THREADS"), "1")
# Bytecode is cached, as it is for an installed package.
ENVIRONMENT = os.environ | ONE_THREAD | {"PYTHONDONTWRITEBYTECODE": ""}


class Contestant:
    def __init__(self, python: str, name: str, path: Path) -> None:
        command = [python, "-P", Path(__file__).with_name("contestants.py"), name, path]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        self.process = subprocess.Popen(command, text=True, env=ENVIRONMENT, **pipes)
        self.load_seconds = json.loads(self.process.stdout.readline())
        self.seconds: list[list[float]] = []
        self.peak_mb = 0.0

    def take_turn(self, queries: list[str]) -> None:
        print(json.dumps(queries), file=self.process.stdin, flush=True)
        reply = json.loads(self.process.stdout.readline())
        self.seconds += reply["seconds"]
        self.peak_mb = reply["peak_mb"]

    def stop(self) -> None:
        self.process.communicate()


def baseline_files() -> Path:
    folder, vectors = corpus.FOLDER / "baseline", corpus.vectors(corpus.REAL)
    folder.mkdir(exist_ok=True)
    index = faiss.IndexFlatIP(vectors.shape[1])
    index.add(vectors)
    faiss.write_index(index, str(folder / "index.faiss"))
    np.save(folder / "vectors.npy", vectors)
    (folder / "rows.json").write_text(json.dumps(corpus.rows()))
    return folder


def retrieval(workspace: Path, queries: list[str]) -> dict[str, object]:
    """Recall of the search against an exact one, and how often the best example has the query's intent."""
    artifact = Artifact.load(workspace / "artifacts" / "v0001")
    index, intents = artifact.retriever.indexes["example"], dict(corpus.banking77("test"))
    result: dict[str, object] = {"checks_at_publish": artifact.manifest.checks}
    for name, vectors in (
        ("served", artifact.encoder.encode(queries)),
        ("float32", corpus.embedder().queries(queries)),
    ):
        exact = faiss.knn(np.pad(vectors, ((0, 0), (0, 1))), index.vectors.matrix, 10, faiss.METRIC_INNER_PRODUCT)[1]
        found = [index.search(Query(text, vector), 10) for text, vector in zip(queries, vectors, strict=True)]
        shared = [len({c.id for c in cs} & {f"e{row}" for row in rows}) for cs, rows in zip(found, exact, strict=True)]
        right = [contexts[0].response == intents[text] for text, contexts in zip(queries, found, strict=True)]
        result[name] = {"recall_at_10": round(np.mean(shared) / 10, 4), "right_intent": round(np.mean(right), 4)}
    return result


def speed_up(ours: Contestant, theirs: Contestant) -> str:
    """The ratio of the medians, with a 95% interval from resampling the turns."""
    seconds = np.array([theirs.seconds, ours.seconds]).reshape(2, -1, TURN, 2)
    draws = np.random.default_rng(0).integers(seconds.shape[1], size=(500, seconds.shape[1]))
    ratios = [np.divide(*np.median(seconds[:, turns], axis=(1, 2))) for turns in (slice(None), *draws)]
    low, high = np.percentile(ratios[1:], [2.5, 97.5], axis=0)
    wall, processor = (f"{ratios[0][clock]:.2f} ({low[clock]:.2f} to {high[clock]:.2f})" for clock in (0, 1))
    return f"{wall} times as fast, and {processor} in processor time"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dspy", metavar="PYTHON", help="an interpreter that has dspy and sentence-transformers")
    parser.add_argument("--large", type=int, metavar="CONTEXTS", help="also time an index of this size")
    parser.add_argument("--queries", type=int, default=1000)
    parser.add_argument("--starts", type=int, default=3, help="how often each is loaded")
    parser.add_argument("--times-only", action="store_true", help="skip recall and accuracy")
    args = parser.parse_args()
    sizes = {size: corpus.workspace_of(size) for size in (corpus.REAL, args.large) if size}
    baseline = baseline_files()
    entries = {f"afterword, {size:,}": (sys.executable, "afterword", path) for size, path in sizes.items()}
    entries["afterword, learned"] = sys.executable, "afterword", corpus.learned()
    entries[BASELINE] = sys.executable, "faiss", baseline
    entries |= {"DSPy KNN": (args.dspy, "dspy", baseline)} if args.dspy else {}
    queries, running, loads = corpus.queries()[1], {}, {name: [] for name in entries}
    for _ in range(args.starts):
        for name, entry in entries.items():
            if name in running:
                running[name].stop()
            running[name] = Contestant(*entry)
            loads[name].append(running[name].load_seconds)
    for start in range(0, min(args.queries, len(queries)) - TURN + 1, TURN):
        for contestant in running.values():
            contestant.take_turn(queries[start : start + TURN])
    for name, contestant in running.items():
        contestant.stop()
        (median, cpu), (p99, _) = np.percentile(contestant.seconds, [50, 99], axis=0) * 1000
        load, load_cpu = np.median(loads[name], axis=0)
        print(
            f"{name}: median {median:.2f} ms (processor {cpu:.2f}), p99 {p99:.2f} ms; import and load {load:.2f} s"
            f" (processor {load_cpu:.2f}); peak resident {contestant.peak_mb:.0f} MB",
            flush=True,
        )
    for name in [name for name in running if name.startswith("afterword")]:
        print(f"{name}: {speed_up(running[name], running[BASELINE])}")
    for size, path in {} if args.times_only else sizes.items():
        print(f"{size:,}:", json.dumps(retrieval(path, queries if size == corpus.REAL else queries[: args.queries])))


if __name__ == "__main__":
    main()
