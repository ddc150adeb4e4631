"""Examples and answers for function calls, code and prose, beside similarity, BM25, DSPy and an earlier release.

`python -m benchmarks.learning.open_answers calls:noisy regex:clean --answers 150`. DSPy's arm needs DSPy in this
Python, and the release's a checkout of it in AFTERWORD_RELEASE.
The arm "reversed" is similarity with the best example last.
"""

import json
import os
import subprocess
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from typing import Any

import numpy as np

import afterword
from afterword.core.contexts import Context
from afterword.retrieval.composer import render
from afterword.retrieval.encoder import Vectors
from afterword.settings.layout import Layout
from afterword.storage.workspace import Workspace
from afterword.tasks.grading.intervals import mean_interval
from benchmarks.documents.baselines import bm25
from benchmarks.learning.harness import (
    MEDIUM,
    answers,
    cached,
    embedder,
    learn,
    new_workspace,
    print_comparison,
    target_settings,
    write_rows,
)
from benchmarks.learning.open_logs import SOURCES, Case, Log, Source, log_of

QUERIES = 600
WRONG_SHARES = {"noisy": 0.2, "clean": 0.0}

Composed = list[dict[str, Any]]
"""For each query, its `messages` and its `contexts`, as `compose --json` gives them."""


def requests(cases: Sequence[Case]) -> list[dict[str, Any]]:
    return [{"messages": case.chat, "task": case.task} for case in cases]


def composed(workspace: Workspace, cases: Sequence[Case]) -> Composed:
    with afterword.load(workspace.root, strict=True) as aw:
        return [prompt.to_dict() for prompt in aw.compose_many(requests(cases))]


def by_afterword(name: str, log: Log, cases: Sequence[Case], options: Namespace) -> Composed:
    workspace = new_workspace(name, target_settings(options.model))
    learn(workspace, log.rows, options.budget)
    return composed(workspace, cases)


def by_release(name: str, log: Log, cases: Sequence[Case], options: Namespace) -> Composed:
    workspace, tree = new_workspace(name, target_settings(options.model)), os.environ["AFTERWORD_RELEASE"]

    def command(*arguments: object) -> str:
        line = [sys.executable, "-m", "afterword", *map(str, arguments), "--workspace", str(workspace.root), "--json"]
        return subprocess.check_output(line, cwd=tree, env=os.environ | {"PYTHONPATH": tree}, text=True)

    command("ingest", write_rows(workspace.root / "log.jsonl", log.rows))
    command("optimize", "--budget", options.budget)
    lines = command("compose", "--file", write_rows(workspace.root / "asked.jsonl", requests(cases))).splitlines()
    return list(map(json.loads, lines))


def by_score(
    log: Log, cases: Sequence[Case], score: Callable[[list[str], list[str]], Vectors], **layout: str
) -> Composed:
    scores, prompts = score([row["query"] for row in log.rows], [case.query for case in cases]), []
    tasks = np.array([row.get("task") for row in log.rows])
    for case, own in zip(cases, scores, strict=True):
        best = np.argsort(-np.where(tasks == case.task, own, -np.inf), kind="stable")[: Layout().examples]
        rows = [log.rows[number] for number in best]
        examples = [Context(row["id"], "example", row["query"], row["response"], (row["id"],)) for row in rows]
        prompts.append(
            {"messages": render(case.chat, examples, Layout(**layout)), "contexts": [e.to_dict() for e in examples]}
        )
    return prompts


def dense(texts: list[str], queries: list[str]) -> Vectors:
    return embedder.queries(queries) @ embedder.queries(texts).T


def dspy_answers(log: Log, source: Source, cases: Sequence[Case], model: str) -> list[str]:
    """Its program has one system prompt and no history."""
    from benchmarks.learning.answers import dspy_knn

    given = {}
    for task in dict.fromkeys(case.task for case in cases):
        own, rows = [c for c in cases if c.task == task], [row for row in log.rows if row.get("task") == task]
        texts = dspy_knn(rows, [case.query for case in own], model, source.max_tokens, own[0].system)
        given |= dict(zip(map(id, own), texts, strict=True))
    return [given[id(case)] for case in cases]


def print_examples(arms: dict[str, Composed], log: Log, source: Source, cases: Sequence[Case]) -> None:
    """A fitting example is right and has the answer's skeleton. An empty place counts as one that does not fit."""
    print(f"{'':12} {'wrong examples':26} fitting examples")
    for arm, prompts in arms.items():
        wrong, fitting = [], []
        for case, prompt in zip(cases, prompts, strict=True):
            examples = [context for context in prompt["contexts"] if context["kind"] == "example"]
            right = [example["response"] for example in examples if example["sources"][0] not in log.wrong]
            wrong += [1 - len(right) / len(examples)] if examples else []
            fitting.append(sum(source.skeleton(text) == source.skeleton(case.answer) for text in right))
        print(f"{arm:12} {mean_interval(wrong):.3f}    {mean_interval(np.array(fitting) / Layout().examples):.3f}")


def compare(name: str, options: Namespace) -> None:
    kind, noise = name.split(":")
    source = SOURCES[kind](options.split)
    log, cases = log_of(source, WRONG_SHARES[noise]), source.asked[:QUERIES]

    def learned(arm: str, compose: Callable[[str, Log, Sequence[Case], Namespace], Composed]) -> Composed:
        label = f"open-{kind}-{noise}-{options.split}-{arm}-{options.budget}"
        return cached(label, lambda: compose(label, log, cases, options))

    makers = {
        "Afterword": lambda: learned("afterword", by_afterword),
        "similarity": lambda: by_score(log, cases, dense),
        "reversed": lambda: by_score(log, cases, dense, example_order="best_last"),
        "release": lambda: learned("release", by_release),
        "BM25": lambda: by_score(log, cases, bm25),
    }
    arms = {arm: make() for arm, make in makers.items() if arm in options.arms}
    print(f"\n{name}: {len(log.rows)} rows, {len(log.wrong)} wrong; {len(cases)} {options.split} queries")
    print_examples(arms, log, source, cases)
    if asked := cases[: options.answers]:
        given = {
            arm: answers(options.model, [prompt["messages"] for prompt in prompts[: len(asked)]], source.max_tokens)
            for arm, prompts in arms.items()
        }
        if "DSPy" in options.arms:
            given["DSPy"] = dspy_answers(log, source, asked, options.model)
        marks = {arm: np.array(list(map(Case.is_answered_by, asked, texts)), float) for arm, texts in given.items()}
        print(f"answers to {len(asked)}")
        print_comparison(marks, [arm for arm in marks if arm != "Afterword"])


def main() -> None:
    available = ["release"] * ("AFTERWORD_RELEASE" in os.environ) + ["DSPy"] * bool(find_spec("dspy"))
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("logs", nargs="*", default=[f"{kind}:{noise}" for kind in SOURCES for noise in WRONG_SHARES])
    parser.add_argument("--arms", nargs="+", default=["Afterword", "similarity", "BM25", *available])
    parser.add_argument("--answers", type=int, default=300, help="queries that the model answers")
    parser.add_argument("--split", choices=["validation", "test"], default="test")
    parser.add_argument("--budget", type=int, default=0)
    parser.add_argument("--model", default=MEDIUM)
    options = parser.parse_args()
    for name in options.logs:
        compare(name, options)


if __name__ == "__main__":
    main()
