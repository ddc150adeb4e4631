"""Time every screen of the review page, and a decision, on a large warehouse, beside the command line.

python -m benchmarks.ui.pages [--interactions 1000000] [--contexts 100000] [--repeats 3]

The workspace is built once and kept. "first" is a visit just after the page has started, while it still counts over
the whole log. The other figures are medians once it has finished. CPU seconds are those of all threads.
"""

import argparse
import os
import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from fastapi.testclient import TestClient

from afterword.core.contexts import Context
from afterword.retrieval.encoder import normalise
from afterword.retrieval.index import ContextIndex, Entry
from afterword.retrieval.retriever import Retriever
from afterword.settings import Settings
from afterword.storage.workspace import Workspace
from afterword.tasks.models.embedder import Embedder
from afterword.tasks.release.artifacts import add_version
from afterword.tasks.release.versions import pointed_to, serve_version
from afterword.tasks.warehouse.connection import open_snapshot, open_warehouse
from afterword.tasks.warehouse.locks import locked
from afterword.tasks.warehouse.statements import set_variables
from afterword.ui.access import Access
from afterword.ui.app import create_app
from benchmarks.common import CACHE, afterword, banking77

_TOPICS = 300


def build(workspace: Workspace, interactions: int, contexts: int) -> None:
    """The contexts' vectors are random, around a few hundred topics. The earlier version has a tenth of them."""
    wordings = pl.DataFrame(banking77("train"), schema=["query", "intent"], orient="row").with_row_index("n")
    with open_warehouse(workspace, holder="benchmark", snapshot=True) as db:
        if not db.execute("from store.versions").fetchall():
            db.register("wordings", wordings)
            set_variables(db, interactions=interactions, contexts=contexts)
            db.execute(f"begin; {Path(__file__).with_name('warehouse.sql').read_text()}; commit")
        rows = db.execute("select id, kind, text, response from store.contexts").fetchall()
    embedder, random = Embedder(workspace, Settings().encoder), np.random.default_rng(0)
    topics = embedder.queries(wordings["query"].sample(_TOPICS, seed=0).to_list())
    noise = normalise(random.standard_normal((contexts, topics.shape[1]), np.float32))
    vectors = normalise(topics[random.integers(_TOPICS, size=contexts)] + 0.5 * noise)
    entries = [Entry(Context(*row), vector[None]) for row, vector in zip(rows, vectors, strict=True)]
    for size in (contexts // 10, contexts):
        retriever = Retriever({"example": ContextIndex.build(entries[:size])}, Settings().composer)
        version = add_version(workspace, retriever, embedder, gate="unverified", int8=False)
    serve_version(workspace, version)


def timed(work: Callable[[], object]) -> tuple[float, float]:
    """Seconds on the clock, and CPU seconds with those of child processes."""
    began, used = time.perf_counter(), sum(os.times()[:4])
    work()
    return time.perf_counter() - began, sum(os.times()[:4]) - used


def report(name: str, work: Callable[[], object], repeats: int, first: float | None = None) -> None:
    clock, cpu = map(statistics.median, zip(*(timed(work) for _ in range(repeats)), strict=True))
    print(f"| {name} | {'' if first is None else f'{first:.2f}'} | {clock:.2f} | {cpu:.2f} |", flush=True)


def measure(workspace: Workspace, repeats: int) -> None:
    with open_snapshot(workspace) as db:
        ids = [name for (name,) in db.execute("select id from contexts where status = 'active' limit 20").fetchall()]
        [(call,)] = db.execute("select id from interactions limit 1 offset 500").fetchall()
    page = TestClient(create_app(workspace, Access()), "http://127.0.0.1")

    def visit(path: str, **form: object) -> None:
        (page.post(path, data=form) if form else page.get(path)).raise_for_status()

    paths = [
        *("/", "/review", "/review?tab=private", "/review?tab=gaps", "/review?tab=decisions", "/contexts"),
        *("/contexts?search=card&scope=shared&utility=helps&order=served", "/contexts?page=4000"),
        *(f"/context?id={ids[0]}", "/interactions", "/interactions?outcome=bad&task=task1"),
        *("/interactions?search=no such words", "/interactions?search=card&outcome=bad", "/interactions?tab=clusters"),
        *(f"/conversation?id={call}", "/versions", "/run"),
    ]
    print("| request | first, s | s | CPU s |\n|---|---|---|---|")
    site, comparing = page.app.state.site, "/versions?from=1&to=2"
    with page:
        first = {path: timed(partial(visit, path))[0] for path in (*paths, comparing)}
        while "data-counting" in page.get("/").text + page.get(comparing).text:
            site.figures.wait()
            site.comparison.wait()
        for path, seconds in first.items():
            report(f"`{path}`", partial(visit, path), repeats, seconds)
        report(
            "playground, without the model's answers", partial(visit, "/playground", query="Where is my card?"), repeats
        )
        with locked(workspace, "warehouse", holder="an ingest"):
            for chosen in (ids[:1], ids):
                approve = partial(visit, "/decide", ids=chosen, review="approved", back="/review")
                report(f"approve {len(chosen)} and show the next page, during an ingest", approve, repeats)
        report("store those decisions, in the background", site.writer.close, 1)
    report("`afterword review list`", partial(afterword, workspace.root, "review", "list"), 1)
    report("`afterword review approve`", partial(afterword, workspace.root, "review", "approve", ids[0]), 1)
    served = "select context_id, count(*) as n from exposures group by all order by n desc limit 20"
    report("`afterword sql`, for the most served contexts", partial(afterword, workspace.root, "sql", served), 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--interactions", type=int, default=1_000_000)
    parser.add_argument("--contexts", type=int, default=100_000)
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    workspace = Workspace((CACHE / "ui" / f"{args.interactions}-{args.contexts}").resolve())
    if not pointed_to(workspace):
        build(workspace, args.interactions, args.contexts)
    print(
        f"{args.interactions:,} interactions, {args.contexts:,} contexts, {workspace.snapshot.stat().st_size >> 20} MB"
    )
    measure(workspace, args.repeats)


if __name__ == "__main__":
    main()
