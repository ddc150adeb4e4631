"""Filter documents by their metadata, as in `where={"product": ["cards", "loans"], "year": {"gte": 2024}}`."""

import json
import operator
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from afterword.core.errors import InputError
from afterword.retrieval.arrays import Mask, load_bytes

Where = Mapping[str, Any]
_Value = str | float | bool

_FILE = "metadata.json"
_COMPARISONS = {"gt": operator.gt, "gte": operator.ge, "lt": operator.lt, "lte": operator.le}
_DAY = re.compile(r"\d{4}-\d\d-\d\d")
_NUMBER = re.compile(r"-?(?:0|[1-9]\d{0,14})(?:\.\d+)?")
_REMEDY = f"Give a value, a list of values, or a dict with any of: not, {', '.join(_COMPARISONS)}."


class MetadataFilter:
    """Parsed on the first search that has a filter. Nested fields are named with dots; a list matches by any item."""

    def __init__(self, read: Callable[[], Sequence[Mapping[str, Any]]]) -> None:
        self._read = read

    @classmethod
    def build(cls, metadata_of_each_document: Sequence[Mapping[str, Any]]) -> Self:
        return cls(lambda: metadata_of_each_document)

    def only(self, numbers: Sequence[int]) -> Self:
        """The filter for these documents alone."""
        documents = self._read()
        return self.build([documents[number] for number in numbers])

    def matching(self, where: Where) -> Mask:
        """One flag per document: whether it meets every condition."""
        mask = ~self._holding("", ())
        for name, wanted in where.items():
            for test, bound in wanted.items() if isinstance(wanted, Mapping) else [(None, wanted)]:
                mask &= self._meeting(name, test, bound)
        return mask

    def _meeting(self, name: str, test: str | None, bound: Any) -> Mask:
        if test is None or test == "not":
            several = bound if isinstance(bound, list | tuple | set | frozenset) else [bound]
            return self._holding(name, [form for value in several for form in _forms(_checked(name, value))]) ^ (
                test == "not"
            )
        if test not in _COMPARISONS:
            raise InputError(f"The filter on `{name}` has the unknown test `{test}`.", _REMEDY)
        limit: Any = _checked(name, bound)
        pairs = ((value, _comparable(value, limit)) for value in self._index[1].get(name, ()))
        return self._holding(name, [value for value, it in pairs if it is not None and _COMPARISONS[test](it, limit)])

    def _holding(self, name: str, values: Sequence[_Value]) -> Mask:
        size, fields = self._index
        mask = np.zeros(size, dtype=bool)
        mask[[number for value in values for number in fields.get(name, {}).get(value, ())]] = True
        return mask

    @cached_property
    def _index(self) -> tuple[int, dict[str, dict[_Value, list[int]]]]:
        documents = self._read()
        fields: dict[str, dict[_Value, list[int]]] = {}
        for number, metadata in enumerate(documents):
            for name, value in _flattened("", metadata):
                fields.setdefault(name, {}).setdefault(value, []).append(number)
        return len(documents), fields

    def save(self, folder: Path) -> None:
        (folder / _FILE).write_text(json.dumps(self._read()), encoding="utf-8")

    @classmethod
    def load(cls, folder: Path) -> Self:
        content = load_bytes(folder / _FILE)
        return cls(lambda: json.loads(content.tobytes()))


def checked_filter(where: object) -> Where | None:
    """Raises InputError for a filter that is not well formed."""
    if where is None:
        return None
    if not isinstance(where, Mapping):
        raise InputError(f"`where` is a {type(where).__name__}.", 'Give a dict, such as {"product": "cards"}.')
    MetadataFilter.build([]).matching(where)
    return dict(where)


def meets(where: Where | None, fields: Mapping[str, Any]) -> bool:
    return not where or bool(MetadataFilter.build([fields]).matching(where)[0])


def _checked(name: str, value: object) -> _Value:
    if isinstance(value, date):
        return value.isoformat()
    if not isinstance(value, str | int | float):
        raise InputError(f"The filter on `{name}` compares it with {value!r}.", _REMEDY)
    return value


def _forms(value: _Value) -> list[_Value]:
    """Metadata from a CSV file holds its numbers as text, and so does a filter from a web form."""
    if isinstance(value, str):
        return [value, float(value)] if _NUMBER.fullmatch(value) else [value]
    return [value, json.dumps(value)]


def _comparable(value: _Value, limit: _Value) -> Any:
    """None if they cannot be compared. Against a day, a time counts as its day."""
    if not isinstance(value, str):
        return None if isinstance(limit, str) else value
    if isinstance(limit, str):
        return value[: len(limit)] if _DAY.fullmatch(limit) else value
    return float(value) if _NUMBER.fullmatch(value) else None


def _flattened(name: str, value: object) -> Iterator[tuple[str, _Value]]:
    if isinstance(value, Mapping):
        for key, inner in value.items():
            yield from _flattened(f"{name}.{key}" if name else key, inner)
    elif isinstance(value, list | tuple):
        for inner in value:
            yield from _flattened(name, inner)
    elif isinstance(value, str | int | float):
        yield name, value
