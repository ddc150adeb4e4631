"""The queries that get no example, from the log's own domain and from others; and what shapes cost `compose`."""

import sys
import time
from collections.abc import Sequence

import numpy as np

import afterword
from afterword.storage.workspace import Workspace
from afterword.tasks.grading.intervals import share_interval
from benchmarks.learning import logs
from benchmarks.learning.harness import best_answers, compose, learn, marks, new_workspace, print_comparison
from benchmarks.learning.open_answers import QUERIES
from benchmarks.learning.open_logs import SIZE, SOURCES, Case, log_of

_PLAIN = "[tuning]\nabstention = false\nshapes = false\n"


def domain(name: str) -> tuple[list[logs.Row], list[Case]]:
    if name == "banking":
        scenario = logs.noisy(0, 0.2, SIZE)
        return scenario.rows, [Case(query, intent, logs.SYSTEM) for query, intent in scenario.test[: 3 * QUERIES]]
    source = SOURCES[name]("test")
    return log_of(source, 0.2).rows, source.asked[:QUERIES]


def milliseconds(workspaces: Sequence[Workspace], cases: Sequence[Case]) -> np.ndarray:
    """The median time of `compose` in each. They take turns, so that the machine's load bears on all alike."""
    loaded, times = [afterword.load(workspace.root, strict=True) for workspace in workspaces], []
    for case in cases[:QUERIES]:
        for aw in loaded:
            start = time.perf_counter()
            aw.compose(case.chat)
            times.append(time.perf_counter() - start)
    for aw in loaded:
        aw.close()
    return 1000 * np.median(np.reshape(times, (-1, len(loaded))), axis=0)


def main(names: Sequence[str]) -> None:
    domains = {name: domain(name) for name in ("banking", "calls", "regex")}
    for name in names:
        rows, own = domains[name]
        arms = {arm: new_workspace(f"abstention-{arm}", text) for arm, text in (("without", _PLAIN), ("with", ""))}
        for workspace in arms.values():
            learn(workspace, rows, 0)
        print(f"\n{name}: the share of queries with no example, without and with abstention")
        for other, (_, cases) in domains.items():
            chats = [case.chat for case in cases]
            empty = (sum(not prompt.contexts for prompt in compose(workspace, chats)) for workspace in arms.values())
            print(f"{other:10}", *(f"{share_interval(count, len(chats)):.3f}" for count in empty), sep="   ")
        print("compose, in ms, without shapes or abstention and with:", milliseconds(list(arms.values()), own).round(2))
        if name == "banking":
            best = {arm: best_answers(compose(workspace, [c.chat for c in own])) for arm, workspace in arms.items()}
            print_comparison({arm: marks(given, [c.answer for c in own]) for arm, given in best.items()}, ["without"])


if __name__ == "__main__":
    main(sys.argv[1:] or ["banking", "calls", "regex"])
