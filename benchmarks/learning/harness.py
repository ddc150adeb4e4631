"""What the learning benchmarks share: cached results, workspaces, the similarity baseline and the answering model."""

import json
import os
import shutil
import tomllib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from pydantic_core import to_jsonable_python

import afterword
from afterword.core.answer_keys import answer_key
from afterword.core.contexts import Context
from afterword.core.messages import Message
from afterword.flows.optimize import optimize
from afterword.retrieval.composer import render
from afterword.serving.prompt import Prompt
from afterword.settings import Settings
from afterword.settings.layout import Layout
from afterword.settings.models import EncoderSettings
from afterword.storage.workspace import Workspace
from afterword.tasks.grading.intervals import mean_interval
from afterword.tasks.ingest.stage import ingest_paths
from afterword.tasks.models.client import Llm
from afterword.tasks.models.embedder import Embedder
from afterword.tasks.run import Run, recorded_run
from benchmarks.common import CACHE
from benchmarks.learning.logs import SYSTEM, Row

HOME = CACHE / "learning"
SMALL, MEDIUM, LARGE = (f"HuggingFaceTB/SmolLM2-{size}-Instruct" for size in ("135M", "360M", "1.7B"))
LABEL_TOKENS = 24

embedder = Embedder(Workspace(HOME), EncoderSettings())


def cached(name: str, compute: Callable[[], Any]) -> Any:
    """Delete the file to measure again."""
    path = HOME / "results" / f"{name}.json"
    if not path.exists():
        text = json.dumps(to_jsonable_python(compute(), inf_nan_mode="null"))
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    return json.loads(path.read_text())


def write_rows(path: Path, rows: Iterable[Row]) -> Path:
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def new_workspace(name: str, settings: str, *, share_embeddings: bool = True) -> Workspace:
    """Workspaces never share LLM calls, since a cached call would not count against the budget."""
    workspace = Workspace(HOME / "workspaces" / name)
    shutil.rmtree(workspace.root, ignore_errors=True)
    workspace.cache.mkdir(parents=True)
    workspace.settings_file.write_text(settings)
    if share_embeddings:
        embedder.queries(["made if it is missing"])
        for shared in (*(HOME / "cache").glob("embeddings-*.sqlite"), HOME / "cache" / "names.sqlite"):
            (workspace.cache / shared.name).symlink_to(shared)
    return workspace


def learn(workspace: Workspace, rows: Sequence[Row], budget: int) -> Any:
    """Ingest and optimise with the flows' own tasks, sparing the wait for a Prefect server."""
    with recorded_run(workspace, "optimize") as run:
        loaded = ingest_paths(run, [write_rows(workspace.root / f"log-{run.id}.jsonl", rows)])
        assert not loaded.errors and not loaded.rejected, loaded
        summary = optimize(replace(run, budget=budget))
    assert summary.status == "published", summary.message
    return summary


def chat(query: str, system: str = SYSTEM) -> list[Message]:
    return [{"role": "system", "content": system}, {"role": "user", "content": query}]


def compose(workspace: Workspace, chats: Sequence[Sequence[Message]]) -> list[Prompt]:
    with afterword.load(workspace.root, strict=True) as aw:
        return aw.compose_many(chats)


def best_answers(prompts: Sequence[Prompt]) -> list[str]:
    return [next((c.response or "" for c in prompt.contexts if c.kind == "example"), "") for prompt in prompts]


def nearest(rows: Sequence[Row], queries: Sequence[str], count: int = 4) -> list[list[Context]]:
    """The baseline: the most similar of the well-rated and the corrected interactions."""
    kept = [row for row in rows if row.get("correction") or row.get("score", 0) > 0.5]
    examples = [Context(row["id"], "example", row["query"], row.get("correction") or row["response"]) for row in kept]
    similarity = embedder.queries(queries) @ embedder.queries([example.text for example in examples]).T
    return [[examples[number] for number in np.argsort(-scores, kind="stable")[:count]] for scores in similarity]


def vote(examples: Sequence[Context]) -> str:
    """The commonest answer; of equals, the nearest."""
    answers = [example.response or "" for example in examples]
    return max(answers, key=answers.count)


def with_examples(query: str, examples: Sequence[Context], system: str = SYSTEM) -> list[Message]:
    return render(chat(query, system), examples, Layout())


def target_settings(name: str) -> str:
    """The model runs in this process, unless AFTERWORD_BENCHMARK_URL names an endpoint that serves it."""
    endpoint = f'base_url = "{url}"\ntimeout = 900\n' if (url := os.environ.get("AFTERWORD_BENCHMARK_URL")) else ""
    return f'[optimize]\ndaily_calls = 1_000_000\n[models.target]\nmodel = "{name}"\n{endpoint}'


def model(name: str) -> Llm:
    settings = Settings.model_validate(tomllib.loads(target_settings(name)))
    return replace(Run("benchmark", "benchmark", Workspace(HOME), settings), budget=10**9).models.target


def answers(name: str, prompts: Sequence[Sequence[Message]], max_tokens: int = LABEL_TOKENS) -> list[str]:
    return [reply.text if reply else "" for reply in model(name).generate(prompts, max_tokens=max_tokens)]


def marks(given: Sequence[str], expected: Sequence[str]) -> np.ndarray:
    return np.array([answer_key(a) == answer_key(b) for a, b in zip(given, expected, strict=True)], dtype=float)


def print_comparison(arms: dict[str, np.ndarray], against: Sequence[str]) -> None:
    """Each arm has one mark for each query, averaged over seeds; intervals are paired over queries."""
    print(f"{'':34} {'right':>6}" + "".join(f"   {'minus ' + name:28}" for name in against))
    for name, values in arms.items():
        gains = (f"{mean_interval(values - arms[other]):+.3f}" if other != name else "" for other in against)
        print(f"{name:34} {values.mean():6.3f}" + "".join(f"   {gain:28}" for gain in gains), flush=True)
