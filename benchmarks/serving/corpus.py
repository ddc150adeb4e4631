"""Workspaces of Banking77 examples, built once. Past its 10,000 rows, contexts are perturbed copies."""

from pathlib import Path

import numpy as np

from afterword.core.contexts import Context
from afterword.retrieval.artifact import current_version
from afterword.retrieval.encoder import Vectors, normalise
from afterword.retrieval.index import ContextIndex, Entry
from afterword.retrieval.retriever import Retriever
from afterword.settings import Settings
from afterword.storage.workspace import Workspace
from afterword.tasks.models.embedder import Embedder
from afterword.tasks.release.artifacts import add_version
from afterword.tasks.release.versions import serve_version
from benchmarks.common import CACHE, afterword, banking77
from benchmarks.learning import logs
from benchmarks.learning.harness import write_rows

FOLDER = CACHE / "serving"
REAL = 10_000
# The length of the noise added to a unit vector. A copy's cosine with its original is 0.89, as a paraphrase's is.
NOISE = 0.5


def embedder() -> Embedder:
    return Embedder(Workspace(FOLDER / "embeddings"), Settings().encoder)


def rows() -> list[tuple[str, str]]:
    return banking77("train")[:REAL]


def queries() -> tuple[list[str], list[str]]:
    """Distinct test queries: those that publishing checks on, and those that are measured."""
    texts = sorted({text for text, _ in banking77("test")})
    np.random.default_rng(0).shuffle(texts)
    return texts[:300], texts[300:]


def vectors(size: int) -> Vectors:
    real, random = embedder().queries([text for text, _ in rows()]), np.random.default_rng(0)
    copies = (real + NOISE * normalise(random.standard_normal(real.shape, np.float32)) for _ in range(size // REAL - 1))
    return np.concatenate([real, *map(normalise, copies)])[:size]


def publish(workspace: Workspace, size: int) -> None:
    pairs = rows()
    entries = [
        Entry(Context(f"e{row}", "example", *pairs[row % REAL], sources=(f"i{row}",)), vector[None])
        for row, vector in enumerate(vectors(size))
    ]
    retriever = Retriever({"example": ContextIndex.build(entries)}, Settings().composer)
    serve_version(workspace, add_version(workspace, retriever, embedder(), gate="unverified", queries=queries()[0]))


def learned() -> Path:
    """What `optimize` publishes from a noisy log of the real rows: with a network, biases, formats and abstention."""
    workspace = Workspace(FOLDER / "learned")
    if current_version(workspace) is None:
        FOLDER.mkdir(parents=True, exist_ok=True)
        afterword(workspace.root, "ingest", write_rows(FOLDER / "log.jsonl", logs.noisy(0, 0.2, REAL).rows))
        afterword(workspace.root, "optimize", "--budget", 0)
    return workspace.root


def workspace_of(size: int) -> Path:
    workspace = Workspace(FOLDER / str(size))
    if current_version(workspace) is None:
        publish(workspace, size)
    return workspace.root
