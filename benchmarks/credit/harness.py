"""Run the credit stage on a log held in memory, with each method on its own copy of the KPI."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import polars as pl
from scipy.stats import spearmanr

from afterword.settings.reading import read_settings
from afterword.storage.workspace import Workspace
from afterword.tasks.credit.stage import assign_credit
from afterword.tasks.credit.summary import KpiSummary
from afterword.tasks.grading.intervals import mean_interval
from afterword.tasks.models.embedder import Embedder
from afterword.tasks.run import Run
from afterword.tasks.warehouse.partitions.tables import writable
from benchmarks.common import CACHE

METHODS = ("decomposition", "equal", "last_touch", "time_decay")


@contextmanager
def loaded(settings: str, **tables: pl.DataFrame) -> Iterator[Run]:
    """A scratch workspace that holds `tables`, and shares its embeddings with the other runs."""
    with tempfile.TemporaryDirectory() as folder:
        workspace = Workspace(Path(folder))
        workspace.settings_file.write_text(settings)
        run = Run("20250101T000000-benchmark", "credit", workspace, read_settings(workspace))
        share_embeddings(workspace)
        with run.warehouse() as db:
            for name, frame in tables.items():
                db.register("frame", frame)
                db.execute(f"insert into {writable(name)} by name from frame")
        yield run


def share_embeddings(workspace: Workspace) -> None:
    name = f"embeddings-{Embedder(workspace, read_settings(workspace).encoder).fingerprint}.sqlite"
    for folder in (shared := CACHE / "credit" / "cache", workspace.cache):
        folder.mkdir(parents=True, exist_ok=True)
    (workspace.cache / name).symlink_to(shared.resolve() / name)


def credit_by_method(
    interactions: pl.DataFrame, kpi: pl.DataFrame, options: str = "", **tables: pl.DataFrame
) -> tuple[pl.DataFrame, KpiSummary]:
    """Return the interactions with a column of credit for each method, and the decomposition's summary."""
    settings = "".join(f'[kpis.{method}]\nmethod = "{method}"\n{options}\n' for method in METHODS)
    kpis = pl.concat(kpi.with_columns(name=pl.lit(method)) for method in METHODS)
    with loaded(settings, interactions=interactions, kpis=kpis, **tables) as run:
        summary = assign_credit(run)
        with run.warehouse() as db:
            credits = pl.DataFrame(db.sql("select interaction_id as id, kpi, credit from credits").to_arrow_table())
    by_method = interactions.join(credits.pivot("kpi", index="id"), on="id", how="left", maintain_order="left")
    return by_method.with_columns(pl.col(METHODS).fill_null(0).round(12)), summary.kpis[0]


def spearman(first: Sequence[float], second: Sequence[float]) -> float:
    """A constant ranks nothing: 0."""
    return float(spearmanr(first, second).statistic) if np.ptp(np.asarray(first)) > 1e-9 else 0.0


def report(title: str, samples: Mapping[str, Sequence[float]]) -> None:
    print(title, *(f"  {name:24}{mean_interval(values)}" for name, values in samples.items()), sep="\n", flush=True)


def report_resampled(title: str, samples: Mapping[str, Sequence[float]]) -> None:
    """Each sample holds the figure on the whole data, then on each resample of it."""
    print(title)
    for name, (whole, *resampled) in samples.items():
        low, high = np.quantile(resampled, [0.025, 0.975])
        print(f"  {name:24}{whole:.3f} ({low:.3f} to {high:.3f})", flush=True)


def resamples(rows: pl.DataFrame, count: int = 200) -> Iterator[pl.DataFrame]:
    """The rows themselves, then bootstrap samples of their sessions."""
    yield rows
    sessions, random = rows["session_id"].unique(maintain_order=True), np.random.default_rng(0)
    for _ in range(count):
        yield sessions.gather(random.integers(len(sessions), size=len(sessions))).to_frame().join(rows, on="session_id")
