"""An app's objects as JSON values that can be stored."""

from collections.abc import Mapping
from typing import Any

# JSON readers give up at a few hundred levels, and an event that cannot be read is lost.
DEEPEST = 100
CUT = "[nested too deeply]"


def plain(value: Any, _holders: tuple[int, ...] = ()) -> Any:
    """Copy a value. A client library's object becomes the JSON that it stands for, without what `parse` added.

    What lies deeper than `DEEPEST`, or holds itself, becomes `CUT`.
    """
    if value is None or isinstance(value, str | int | float | type):
        return value
    if len(_holders) >= DEEPEST or id(value) in _holders:
        return CUT
    holders = (*_holders, id(value))
    if hasattr(value, "model_dump"):
        # OpenAI's and Anthropic's objects, which have `to_dict`, list every field that the API may send.
        added, sparse = getattr(value, "__api_exclude__", None), hasattr(value, "to_dict")
        value = value.model_dump(by_alias=True, exclude_unset=sparse, exclude=added, warnings=False)
    if isinstance(value, Mapping):
        return {key: plain(inner, holders) for key, inner in value.items()}
    return [plain(inner, holders) for inner in value] if isinstance(value, list | tuple) else value
