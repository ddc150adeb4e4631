"""Loose JSON values: get them out of objects and text, and look into them without failing."""

import ast
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import fields, is_dataclass
from functools import lru_cache
from typing import Any

from afterword.core.errors import InputError

Body = dict[str, Any]

_DECODER = json.JSONDecoder(strict=False, parse_constant=lambda _: None)
_PYTHON_LITERAL = re.compile(r"\[*[{(]'")
_LONGEST_LITERAL = 1 << 20


class DecodeError(InputError):
    """Its cause is a clause that says what was found in place of a request or a reply."""


@contextmanager
def malformed_as(cause: str) -> Iterator[None]:
    """Turn whatever a value of an unexpected shape raises into a DecodeError."""
    try:
        yield
    except DecodeError:
        raise
    except (AttributeError, LookupError, TypeError, ValueError, SyntaxError, RecursionError) as error:
        raise DecodeError(f"{cause} ({type(error).__name__})") from error


def plain(value: Any) -> Any:
    """Turn a library's objects into the JSON values that they stand for, without what `parse` added."""
    if value is None or isinstance(value, str | int | float | type):
        return value
    if type(value) is dict or isinstance(value, Mapping):
        return {key: inner if type(inner) is str else plain(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [plain(inner) for inner in value]
    if hasattr(value, "model_dump"):
        # An API client's object holds what was sent. A framework's keeps its type in a field that is never set.
        sent, added = hasattr(value, "to_dict"), getattr(value, "__api_exclude__", None)
        return value.model_dump(
            mode="json" if sent else "python",
            by_alias=True,
            exclude_unset=sent,
            exclude_none=not sent,
            exclude=added,
            warnings=False,
            serialize_as_any=not sent,
        )
    return {one.name: plain(getattr(value, one.name)) for one in fields(value)} if is_dataclass(value) else value


def unquoted(value: Any) -> Any:
    """Tracing products encode text as JSON once more each time that they pass it on."""
    while isinstance(value, str) and value.startswith('"') and value.endswith('"'):
        try:
            value = _DECODER.decode(value)
        except ValueError:
            break
    return value


def parsed(value: Any) -> Any:
    """The object or list that text holds, as JSON or as Python prints it. Anything else is returned as it is."""
    text = unquoted(value)
    if not isinstance(text, str) or not text.lstrip().startswith(("{", "[")):
        return value
    try:
        if _PYTHON_LITERAL.match(text) and len(text) < _LONGEST_LITERAL:
            return plain(ast.literal_eval(text.replace("}\n {", "}, {")))  # NumPy prints no commas.
        return _DECODER.decode(text)
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        return value


def as_text(value: Any) -> str:
    return (
        value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=str)
    )


def dig(value: Any, *path: str | int) -> Any:
    """Follow keys and list indexes; None where the path ends early."""
    for key in path:
        try:
            value = None if isinstance(value, str) else value[key]
        except (LookupError, TypeError):
            return None
    return value


def first(body: Mapping[str, Any], *names: str) -> Any:
    for name in names:
        if (value := body.get(name)) is not None and value != "":
            return value
    return None


def present(**given: Any) -> Body:
    return {name: value for name, value in given.items() if value not in (None, "", [], {})}


def mapping(value: Any) -> Body:
    """The object that a value is or encodes, or an empty one."""
    value = parsed(value)
    return value if isinstance(value, dict) else {}


def listed(value: Any) -> list[Any]:
    value = parsed(value)
    return value if isinstance(value, list) else [] if value in (None, "") else [value]


def snake_keys(body: Body) -> Body:
    """Wire formats and JavaScript write finishReason where Python writes finish_reason."""
    return {_snake(key): value for key, value in body.items()}


@lru_cache(1024)
def _snake(key: object) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", str(key)).lower()


def unknown(value: Any, what: str) -> DecodeError:
    """Names keys and types only, since the values may be private."""
    keys = ", ".join(str(key)[:30] for key in list(value)[:8]) if isinstance(value, dict) else ""
    found = f"an object with the keys {keys}" if keys else f"a value of type {type(value).__name__}"
    return DecodeError(f"{found} is not {what} in any known dialect", "Give messages with a role and content.")
