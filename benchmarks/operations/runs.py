"""A first `optimize --budget 0` beside embedding its texts alone, and a repeated one beside `sql "select 1"`.

Each is a command in a process of its own, with no Prefect server. Processor time includes its threads and children.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks.common import afterword
from benchmarks.learning import logs
from benchmarks.learning.harness import write_rows

EMBED = """
import json, sys
from pathlib import Path
from afterword.settings import Settings
from afterword.storage.workspace import Workspace
from afterword.tasks.models.embedder import Embedder

log = Path(sys.argv[1])
Embedder(Workspace(log.parent), Settings().encoder).queries([json.loads(line)["query"] for line in log.open()])
"""


def timed(work: Callable[[], object]) -> tuple[float, float]:
    """Processor seconds and seconds."""
    before, started = sum(os.times()[2:4]), time.perf_counter()
    work()
    return sum(os.times()[2:4]) - before, time.perf_counter() - started


def compare(contestants: dict[str, Callable[[], object]], repeats: int) -> None:
    """They take turns, and the medians are printed. The second is the baseline."""
    turns = [[timed(work) for work in contestants.values()] for _ in range(repeats)]
    medians = [[statistics.median(clock) for clock in zip(*own, strict=True)] for own in zip(*turns, strict=True)]
    for name, (processor, wall) in zip(contestants, medians, strict=True):
        print(f"{name}: {processor:.2f} processor seconds, {wall:.2f} s")
    ratios = (ours / theirs for ours, theirs in zip(*medians, strict=True))
    print("ratio: {:.2f} in processor time, {:.2f} by the clock".format(*ratios), flush=True)


def optimize(workspace: Path, status: str) -> None:
    summary = afterword(workspace, "optimize", "--budget", 0)
    assert summary["status"] == status, summary["message"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000)
    parser.add_argument("--repeats", type=int, default=5, help="of the run with nothing new")
    args = parser.parse_args()
    # Bytecode is cached, as it is for an installed package.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    os.environ.pop("PREFECT_API_URL", None)
    with tempfile.TemporaryDirectory() as folder:
        log, workspace = write_rows(Path(folder, "log.jsonl"), logs.noisy(0, 0.2, args.rows).rows), Path(folder, "own")
        afterword(workspace, "ingest", log)
        embed = partial(subprocess.run, [sys.executable, "-c", EMBED, log], check=True)
        compare({"first run": partial(optimize, workspace, "published"), "embedding alone": embed}, 1)
        select = partial(afterword, workspace, "sql", "select 1")
        compare({"nothing new": partial(optimize, workspace, "unchanged"), "select 1": select}, args.repeats)


if __name__ == "__main__":
    main()
