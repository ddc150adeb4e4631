"""Keep each KPI's model in the warehouse between runs. A model that cannot be used costs only its fit."""

import io
import pickle
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from afterword.core.hashing import digest
from afterword.tasks.warehouse.statements import Connection

_OWN = "afterword.tasks.credit."
_ARRAYS = {
    ("numpy", "dtype"),
    ("numpy", "ndarray"),
    ("numpy._core.multiarray", "_reconstruct"),
    ("numpy._core.multiarray", "scalar"),
    ("numpy._core.numeric", "_frombuffer"),
}


class _Reader(pickle.Unpickler):
    """Builds arrays and this package's classes, and calls nothing else: a warehouse may come from anybody."""

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) in _ARRAYS:
            return super().find_class(module, name)
        if module.startswith(_OWN) and name.isidentifier():
            found = super().find_class(module, name)
            if isinstance(found, type) and found.__module__ == module:
                return found
        raise pickle.UnpicklingError(f"{module}.{name} is no part of a model")


def read_models(db: Connection) -> dict[str, object]:
    models = {}
    for name, blob in db.execute("select kpi, model from store.kpi_models").fetchall():
        with suppress(Exception):  # Damaged bytes raise errors of any kind.
            if blob.startswith(_edition()):
                models[name] = _Reader(io.BytesIO(blob.removeprefix(_edition()))).load()
    return models


def keep_models(db: Connection, models: Mapping[str, tuple[object, Sequence[int] | None]]) -> None:
    """Each comes with the keys of the turns that `forget` must drop it for; with None, for any."""
    db.execute("delete from store.kpi_models")
    for name, (model, turns) in models.items():
        blob = _edition() + pickle.dumps(model, protocol=5)
        db.execute("insert into store.kpi_models values (?, ?, ?)", [name, turns, blob])


@cache
def _edition() -> bytes:
    """Other code would read other meanings into the same fields."""
    return digest([path.read_text(encoding="utf-8") for path in sorted(Path(__file__).parent.glob("*.py"))]).encode()
