"""Reach a record's cells by a column's name, or by a path into nested values."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from afterword.core.values import as_text, dig
from afterword.tasks.ingest.reading.json_records import decoded
from afterword.tasks.ingest.reading.sheets import column_key
from afterword.tasks.ingest.rows import Fields, RowError

Path = tuple[str, ...]

_PLACEHOLDER = re.compile(r"\{([^{}]+)\}")


def fixed_fields(templates: Mapping[str, str], value: Fields) -> Fields:
    """The values of --set for one record."""

    def cell(match: re.Match[str]) -> str:
        found = follow(value, (match[1],) if match[1] in value else locate(match[1], [value]) or ())
        if found is None or found is value:
            raise RowError(f"it has no {match[1]}, which --set needs")
        return as_text(found)

    return {name: _PLACEHOLDER.sub(cell, template) for name, template in templates.items()}


def split_path(column: str) -> Path:
    return tuple(filter(None, re.split(r"[.\[\]]", column.removeprefix("$.")))) or (column,)


def locate(column: str, sample: Sequence[Fields]) -> Path | None:
    """A column of that very name, else a path into one: `request.messages[-1].content`."""
    names = {column_key(key): key for key in {key for record in sample for key in record}}
    if column in names.values() or column_key(column) in names:
        return (column if column in names.values() else names[column_key(column)],)
    top, *rest = split_path(column)
    path = (names.get(column_key(top), top), *rest)
    return path if any(follow(record, path) is not None for record in sample) else None


def follow(value: Any, path: Path) -> Any:
    """A key applied to a list is applied to each of its entries."""
    for depth, key in enumerate(path):
        value = decoded(value)
        if isinstance(value, list) and not re.fullmatch(r"-?\d+", key):
            return [follow(entry, path[depth + (key == "*") :]) for entry in value]
        value = dig(value, int(key) if isinstance(value, list) else key)
    return value


def without(value: Fields, path: Path) -> Fields:
    """What is left for the metadata once a field has been taken."""
    rest = dict(value)
    inner = rest.pop(path[0], None)
    if len(path) > 1 and isinstance(inner := decoded(inner), dict) and (inner := without(inner, path[1:])):
        rest[path[0]] = inner
    return rest
