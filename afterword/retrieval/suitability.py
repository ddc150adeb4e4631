"""What decides, besides similarity, whether an example suits a request: its format, its shape and its domain."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import NamedTuple, Self
from zlib import crc32

import numpy as np

from afterword.core.contexts import Context
from afterword.core.formats import format_fault
from afterword.core.messages import Message, system_of
from afterword.retrieval.arrays import Arrays, Mask, Rows
from afterword.retrieval.encoder import Vectors
from afterword.retrieval.query import Query
from afterword.retrieval.shapes import ShapeModel

TEXT, JSON, JSON_ON_REQUEST = -1, -2, -3
"""An example's format. `JSON` also goes to calls that ask for none. Any other number is a `prompt_number`."""

_CACHED_FORMATS = 64


class Traits(NamedTuple):
    """Of one example."""

    format: int
    threshold: float
    """A query that is less similar than this to every example is from another domain."""
    model: ShapeModel | None = None
    shape: int = 0


@dataclass(frozen=True, eq=False)
class _Columns(Arrays):
    formats: Rows
    thresholds: Vectors
    models: Rows
    """-1 for none."""
    shapes: Rows


@dataclass(frozen=True, eq=False)
class Suitability:
    """The traits of an index's examples, by their place in it."""

    columns: _Columns
    models: Sequence[ShapeModel]

    @classmethod
    def build(cls, traits: Sequence[Traits]) -> Self:
        models = {model: n for n, model in enumerate(dict.fromkeys(own.model for own in traits if own.model))}
        columns = _Columns(
            np.array([own.format for own in traits]),
            np.array([own.threshold for own in traits], dtype=np.float32),
            np.array([models[own.model] if own.model else -1 for own in traits]),
            np.array([own.shape for own in traits]),
        )
        return cls(columns, list(models))

    def only(self, kept: Rows) -> Self:
        """A model goes with the last of its examples."""
        old = self.columns
        columns = (column[kept].tolist() for column in (old.formats, old.thresholds, old.models, old.shapes))
        rows = zip(*columns, strict=True)
        return self.build([Traits(f, t, self.models[m] if m >= 0 else None, s) for f, t, m, s in rows])

    def covers(self, examples: Rows, similarity: Vectors) -> bool:
        return bool((similarity >= self.columns.thresholds[examples]).any())

    def penalties(self, query: Query, examples: Rows) -> Vectors | None:
        """What their shapes cost these examples. None if no model knows them."""
        models, penalties = self.columns.models[examples], None
        for number in np.flatnonzero(np.bincount(models + 1)[1:]).tolist():
            penalties = np.zeros(len(examples), dtype=np.float32) if penalties is None else penalties
            own, by_shape = models == number, self.models[number].penalties(query.text, query.vector)
            penalties[own] = by_shape[self.columns.shapes[examples[own]]]
        return penalties

    def may_fit(self, query: Query, examples: Rows) -> Mask:
        """Whether they are of the request's format, as far as is known without reading them."""
        formats = self.columns.formats[examples]
        if query.response_format:
            return np.asarray((formats != TEXT) & ~self._misfits_of(query)[examples])
        free: Mask = (formats == TEXT) | (formats == JSON)
        return free if free.all() else free | (formats == prompt_number(query.messages))

    def fits(self, query: Query, example: int, context: Context) -> bool:
        if (
            query.response_format
            and not context.tool_calls
            and format_fault(context.response or "", query.response_format)
        ):
            self._misfits_of(query)[example] = True
            return False
        return True

    def _misfits_of(self, query: Query) -> Mask:
        return self._misfits(json.dumps(query.response_format, default=str))

    @cached_property
    def _misfits(self) -> Callable[[str], Mask]:
        """By format, the examples that were found not to fit it, so that no search reads them again."""
        size = len(self.columns.formats)
        return lru_cache(_CACHED_FORMATS)(lambda _: np.zeros(size, dtype=bool))

    def save(self, folder: Path) -> None:
        self.columns.save(folder)
        for number, model in enumerate(self.models):
            model.save(folder / str(number))

    @classmethod
    def load(cls, folder: Path) -> Self:
        columns = _Columns.load(folder)
        return cls(columns, [ShapeModel.load(folder / str(number)) for number in range(columns.models.max() + 1)])


def prompt_number(messages: Sequence[Message]) -> int:
    """As a format, it marks JSON that also goes to the calls with this system prompt."""
    return crc32(system_of(messages).encode(errors="replace"))
