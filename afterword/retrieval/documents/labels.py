"""Say where in its document a chunk stands."""

from collections.abc import Mapping
from typing import Any

_MAX_LABEL = 160


def label(details: Mapping[str, Any]) -> str:
    """The title and the heading path, on one line."""
    names = dict.fromkeys(" ".join(name.split()) for name in (details.get("title") or "", *details.get("headings", ())))
    path = " > ".join(filter(None, names))
    return path if len(path) <= _MAX_LABEL else f"{path[: _MAX_LABEL // 2]}\u2026{path[1 - _MAX_LABEL // 2 :]}"


def labelled(text: str, details: Mapping[str, Any]) -> str:
    """What is embedded for a chunk."""
    return "\n".join(filter(None, (label(details), text)))
