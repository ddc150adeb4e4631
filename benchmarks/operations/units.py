"""The unit costs behind docs/scale.md that no other benchmark gives. Times are CPU, so other work disturbs little."""

import json
import os
import random
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import psutil

from afterword.retrieval.encoder import OnnxEncoder
from afterword.settings import Settings
from afterword.settings.batch import ScaleSettings
from afterword.storage.workspace import Workspace
from afterword.tasks.models.embedder import Embedder
from benchmarks.common import afterword, banking77
from tests.support.clusters import RAY_ENV, ray_cluster
from tests.support.prefect_server import serving_prefect

_ROWS = 100_000
_TASKS = 100


def cpu_seconds(work: Callable[[], object]) -> float:
    """Of this process and all that it has started."""

    def spent() -> float:
        return time.process_time() + sum(sum(p.cpu_times()[:2]) for p in psutil.Process().children(recursive=True))

    before = spent()
    work()
    return spent() - before


def embedding(folder: Path, queries: list[str], responses: list[str]) -> None:
    embedder = Embedder(Workspace(folder), Settings().encoder)
    embedder.encoder = OnnxEncoder(embedder.folder, threads=1)
    for name, texts in (("query", queries), ("response", responses)):
        words = sum(len(text.split()) for text in texts) / len(texts)
        seconds = cpu_seconds(partial(embedder.queries, texts))
        print(f"embedding a {name} of {words:.0f} words: {1000 * seconds / len(texts):.1f} ms")
    texts = [*queries, *responses]
    print(f"a cached embedding: {1e6 * cpu_seconds(partial(embedder.queries, texts)) / len(texts):.0f} µs")
    print(f"its room in the cache: {sum(p.stat().st_size for p in folder.rglob('*.sqlite')) / len(texts):,.0f} bytes")


def warehouse(folder: Path, queries: list[str], response: Callable[[], str]) -> None:
    log = folder / "log.jsonl"
    with log.open("w", encoding="utf-8") as file:
        for n in range(_ROWS):
            row = {"id": f"i{n}", "timestamp": "2026-01-01T00:00:00Z", "session_id": f"s{n // 3}"}
            row |= {"query": queries[n % len(queries)], "response": response()} | ({} if n % 20 else {"score": 1})
            file.write(json.dumps(row) + "\n")
    afterword(folder / "workspace", "ingest", log)
    stored = sum(path.stat().st_size for path in Workspace(folder / "workspace").partitions.rglob("*.parquet"))
    sizes = log.stat().st_size / _ROWS, stored / _ROWS
    print("an interaction: {:.0f} bytes in the log, {:.0f} in the warehouse".format(*sizes))


def tasks(folder: Path) -> None:
    os.environ.update(RAY_ENV)
    with serving_prefect(folder) as server, server.connected(), ray_cluster(folder) as cluster:
        from prefect import flow

        from afterword.flows.mapped import flow_workers

        @flow
        def empty_tasks(address: str | None) -> None:
            with flow_workers(ScaleSettings(ray=address)) as workers:
                workers.map("warm up", [tuple] * 8, print)
                own = time.process_time()
                everywhere = cpu_seconds(partial(workers.map, "nothing", [tuple] * _TASKS, print))
                costs = 1000 * (time.process_time() - own) / _TASKS, 1000 * everywhere / _TASKS
            place = "on Ray" if address else "in the flow's process"
            print("a mapped task {}: {:.0f} ms in the flow, {:.0f} ms with server and workers".format(place, *costs))

        empty_tasks(None)
        empty_tasks(cluster.address)


def main() -> None:
    chance, asked = random.Random(0), sorted({query for query, _ in banking77("train")})

    def response() -> str:
        return " ".join(chance.sample(asked, 8))

    with tempfile.TemporaryDirectory() as scratch:
        embedding(Path(scratch) / "embedding", chance.sample(asked, 2048), [response() for _ in range(256)])
        warehouse(Path(scratch), asked, response)
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as scratch:
        tasks(Path(scratch))


if __name__ == "__main__":
    main()
