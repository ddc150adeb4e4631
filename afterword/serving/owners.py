"""Read the tenant and the groups that metadata names, as `store.tenant_in` and `store.groups_in` do in SQL."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

_BLANKS = {"", "NULL", "null", "\\N", "N/A", "n/a", "#N/A", "NaN", "nan", "-"}
_TENANT = re.compile(r"\s*(metadata[._])?tenant([ _-]?id)?\s*", re.IGNORECASE)
_GROUPS = re.compile(r"\s*(metadata[._])?groups\s*", re.IGNORECASE)


def tenant_in(metadata: Mapping[str, Any]) -> str | None:
    names = (cell.get("id", cell) if isinstance(cell, Mapping) else cell for cell in _cells(metadata, _TENANT))
    return next((text for name in names if (text := str(name).strip()) not in _BLANKS), None)


def groups_in(metadata: Mapping[str, Any]) -> list[str]:
    return sorted({name for cell in _cells(metadata, _GROUPS) for name in _names(cell)} - _BLANKS)


def _names(cell: object) -> list[str]:
    if isinstance(cell, list | tuple | set | frozenset):
        return [str(name).strip() for name in cell if name is not None]
    return [name.strip(" \t\r[]{}\"'") for name in re.split(r"[,;|\n]", str(cell))]


def _cells(metadata: Mapping[str, Any], name: re.Pattern[str]) -> Iterator[Any]:
    inner = metadata.get("metadata")
    for cells in (metadata, inner if isinstance(inner, Mapping) else {}):
        yield from (cell for key, cell in cells.items() if cell is not None and name.fullmatch(str(key)))
