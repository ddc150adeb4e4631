"""What the benchmarks share: where the public data and the caches are, and the real command line."""

import csv
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parent.parent
DATA = Path(os.environ.get("AFTERWORD_BENCHMARK_DATA") or ROOT.parent / "shared" / "data")
CACHE = Path(os.environ.get("AFTERWORD_BENCHMARK_CACHE") or ROOT / "benchmarks" / ".cache")


def afterword(workspace: Path, *arguments: object) -> Any:
    """Run the command line in a process of its own, and return its JSON result."""
    command = [sys.executable, "-m", "afterword", *map(str, arguments), "--workspace", str(workspace), "--json"]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def banking77(split: str) -> list[tuple[str, str]]:
    """Return (query, intent) pairs from the "train" or "test" split."""
    with (DATA / "banking77" / f"{split}.csv").open(encoding="utf-8", newline="") as file:
        return [(row["text"].strip(), row["category"]) for row in csv.DictReader(file)]
