"""Decompose a KPI, unless nothing that its last decomposition rested on has changed."""

import hashlib
import json
from collections.abc import Collection
from contextlib import suppress
from dataclasses import asdict, dataclass
from importlib.metadata import version
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
import polars as pl

from afterword.core.hashing import digest
from afterword.core.progress import log
from afterword.storage.files import replacing
from afterword.tasks.credit.kpi.cohorts import CohortDecomposition
from afterword.tasks.credit.kpi.features import Features
from afterword.tasks.credit.kpi.panel import Attribution, Floats, Panel
from afterword.tasks.credit.kpi.regression import Significance
from afterword.tasks.credit.kpi.sessions import SessionDecomposition
from afterword.tasks.credit.scratch import ScratchTable
from afterword.tasks.models.embedder import Embedder

Fit = tuple[Significance, Attribution]
"""The attribution is in the standard units of `standardise`."""

_TAIL = 0.02
_PER_ROW = ("baseline", "credited")
_PER_TURN = ("credit", "credit_error", "effect", "error", "reach", "driver")


@dataclass(frozen=True)
class FitCache:
    """Keeps each KPI's last fit in `folder`, for the turns that its rows cover. Other turns may come and go."""

    folder: Path
    embedder: Embedder
    turns: ScratchTable

    def fit(self, name: str, panel: Panel) -> Fit:
        path, key = self._path(name), self._key(panel)
        # A file that is missing or damaged costs only the fit.
        with suppress(OSError, ValueError, KeyError, EOFError, BadZipFile):
            if kept := _read(path, key, panel):
                return kept
        log.info("Tracing %r to interactions", name)
        model, (values, _, _) = build_model(panel, self.embedder, self.turns), standardise(panel.values)
        fit = model.test(values), model.attribute(values)
        _write(path, key, panel, fit)
        return fit

    def keep_only(self, names: Collection[str]) -> None:
        for path in set(self.folder.glob("*")) - set(map(self._path, names)):
            path.unlink()

    def _path(self, name: str) -> Path:
        return self.folder / f"{digest(name)}.npz"

    def _key(self, panel: Panel) -> str:
        """The numbers of turns, sessions, cells and rows shift as the log grows, so only their order counts."""
        inside, content = panel.cells >= 0, hashlib.sha256()
        used, cells = np.unique(panel.cells[inside], return_inverse=True)
        arrays = [cells, _hashes(panel.rows.drop("kpi_row"))]
        for weights in panel.profiles.values():
            covered = weights[:, used]
            arrays += [covered.data, covered.indices, covered.indptr]
        sessions = []
        for block in self.turns.blocks("comparing interactions", inside):
            arrays.append(_hashes(block.drop("turn", "session")))
            sessions.append(block["session"].to_numpy())
        for array in (*arrays, np.diff(np.concatenate(sessions)) != 0):
            content.update(array.tobytes())
        encoder = self.embedder.fingerprint, self.embedder.settings.query_prefix
        return digest(content.hexdigest(), panel.grain, panel.is_total, encoder, version("afterword"))


def build_model(panel: Panel, embedder: Embedder, turns: ScratchTable) -> SessionDecomposition | CohortDecomposition:
    features = Features(embedder, turns.sample(panel.cells >= 0))
    return (CohortDecomposition if panel.grain == "system" else SessionDecomposition)(panel, features, turns)


def standardise(values: Floats) -> tuple[Floats, float, float]:
    """Return the values in standard units, and their mean and spread. One huge order must not set every credit."""
    largest = float(np.abs(values).max())
    kept = values / largest
    low, high = np.quantile(kept, [_TAIL, 1 - _TAIL], method="nearest")
    if high > low:
        kept = np.clip(kept, low - (high - low) / 2, high + (high - low) / 2)
    return (kept - kept.mean()) / kept.std(), float(kept.mean()) * largest, float(kept.std()) * largest


def _hashes(frame: pl.DataFrame) -> np.ndarray:
    return frame.hash_rows().to_numpy()


def _write(path: Path, key: str, panel: Panel, fit: Fit) -> None:
    significance, attribution = fit
    fields, inside = vars(attribution), panel.cells >= 0
    arrays = {name: fields[name] for name in _PER_ROW}
    arrays |= {name: fields[name][inside] for name in _PER_TURN if fields[name] is not None}
    facts = json.dumps({"key": key, "significance": asdict(significance), "profile": attribution.profile})
    with replacing(path) as scratch, scratch.open("wb") as file:
        np.savez(file, facts=facts, **arrays)


def _read(path: Path, key: str, panel: Panel) -> Fit | None:
    with path.open("rb") as file, np.load(file, allow_pickle=False) as kept:
        facts = json.loads(str(kept["facts"]))
        if facts["key"] != key:
            return None
        arrays = {name: kept[name] for name in _PER_ROW}
        for name in set(_PER_TURN) & set(kept):
            covered = kept[name]
            arrays[name] = np.zeros(len(panel.cells), covered.dtype)
            arrays[name][panel.cells >= 0] = covered
    return Significance(**facts["significance"]), Attribution(**arrays, profile=facts["profile"])
