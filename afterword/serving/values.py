"""An app's objects as JSON values that can be stored."""

from collections.abc import Mapping
from typing import Any

from afterword.core.values import plain

# Ingest refuses an event that is nested over 100 deep, and an event adds a few levels of its own.
_DEEPEST = 90
CUT = "[nested too deeply]"


def storable(value: Any, _holders: tuple[int, ...] = ()) -> Any:
    """Copy a value. What lies deeper than `_DEEPEST`, or holds itself, becomes `CUT`."""
    if value is None or isinstance(value, str | int | float | type):
        return value
    if len(_holders) >= _DEEPEST or id(value) in _holders:
        return CUT
    holders = (*_holders, id(value))
    if hasattr(value, "model_dump"):
        value = plain(value)
    if isinstance(value, Mapping):
        return {key: storable(inner, holders) for key, inner in value.items()}
    return [storable(inner, holders) for inner in value] if isinstance(value, list | tuple) else value
