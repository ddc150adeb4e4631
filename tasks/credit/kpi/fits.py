"""Decompose a KPI over a whole warehouse, unless nothing that its last decomposition rested on has changed."""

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
from afterword.tasks.credit.kpi.cohorts import CohortDecomposition, CohortFeatures
from afterword.tasks.credit.kpi.panel import Attribution, Panel, Scale
from afterword.tasks.credit.kpi.regression import Significance
from afterword.tasks.credit.kpi.sessions import SessionDecomposition
from afterword.tasks.credit.kpi.turns import Turns

Fit = tuple[Significance, Attribution]
"""The attribution is in the standard units of `Scale.of`."""

_PER_ROW = ("baseline", "credited")
_PER_TURN = ("credit", "credit_error", "effect", "error", "reach", "driver")


@dataclass(frozen=True)
class FitCache:
    """Keeps each KPI's last fit in `folder`, for the turns that its rows cover. Other turns may come and go."""

    folder: Path
    turns: Turns

    def fit(self, name: str, panel: Panel) -> Fit:
        path, key = self._path(name), self._key(panel)
        # A file that is missing or damaged costs only the fit.
        with suppress(OSError, ValueError, KeyError, EOFError, BadZipFile):
            if kept := _read(path, key, panel):
                return kept
        log.info("Tracing %r to interactions", name)
        decomposition, values = decompose(panel, self.turns), Scale.of(panel.values)(panel.values)
        if isinstance(decomposition, SessionDecomposition):
            fit = decomposition.test(values), decomposition.fit(values)[1]
        else:
            fit = decomposition.test(values), decomposition.fit(values).attribute(panel, self.turns)
        _write(path, key, panel, fit)
        return fit

    def keep_only(self, names: Collection[str]) -> None:
        for path in set(self.folder.glob("*")) - set(map(self._path, names)):
            path.unlink()

    def _path(self, name: str) -> Path:
        return self.folder / f"{digest(name)}.npz"

    def _key(self, panel: Panel) -> str:
        """The numbers of turns, sessions and cells shift as the log grows, so only their order counts."""
        inside, content = panel.cells >= 0, hashlib.sha256()
        used, cells = np.unique(panel.cells[inside], return_inverse=True)
        arrays = [cells, _hashes(panel.rows)]
        for weights in panel.profiles.values():
            covered = weights[:, used]
            arrays += [covered.data, covered.indices, covered.indptr]
        sessions = []
        for block in self.turns.table.blocks("comparing interactions", inside):
            arrays.append(_hashes(block.drop("turn", "session")))
            sessions.append(block["session"].to_numpy())
        for array in (*arrays, np.diff(np.concatenate(sessions)) != 0):
            content.update(array.tobytes())
        encoder = self.turns.embedder.fingerprint, self.turns.embedder.settings.query_prefix
        return digest(content.hexdigest(), panel.grain, panel.is_total, encoder, version("afterword"))


def decompose(panel: Panel, turns: Turns) -> SessionDecomposition | CohortDecomposition:
    if panel.grain != "system":
        return SessionDecomposition(panel, turns)
    features = CohortFeatures(turns, panel.cells >= 0)
    return CohortDecomposition(panel, features, features.sums(turns, panel.cells, len(panel.counts)))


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
