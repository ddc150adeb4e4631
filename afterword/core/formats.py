"""The format that a request asks for, and whether an answer is in it."""

import json
import operator
import re
from collections.abc import Iterator, Mapping, Set
from functools import lru_cache
from typing import Any, Literal

from pydantic_core import SchemaError, SchemaValidator, core_schema

from afterword.core.values import dig, listed, mapping

AnswerKind = Literal["label", "json", "code", "prose"]
ResponseFormat = Mapping[str, Any]
"""In the shape of chat completions."""

_FENCED = re.compile(r"```(?:[\w+-]*\n|json)?(.*?)```|`([^`]*)`", re.DOTALL)
_PLACES = ("response_format",), ("text", "format"), ("output_config", "format"), ("output_format",)
_TYPES = {"object": dict, "array": list, "string": str, "boolean": bool, "null": type(None)}
_AT_LEAST, _AT_MOST = (operator.ge, "at least"), (operator.le, "at most")
_BOUNDS = {"minimum": _AT_LEAST, "maximum": _AT_MOST}
_BOUNDS |= {"exclusiveMinimum": (operator.gt, "over"), "exclusiveMaximum": (operator.lt, "under")}
_SIZES: dict[type, tuple[str, str]] = {
    str: ("Length", "characters"),
    list: ("Items", "items"),
    dict: ("Properties", "keys"),
}
# Whatever walks a value recurses.
_DEEPEST = 100


def unfenced(text: str) -> str:
    found = _FENCED.fullmatch(text.strip())
    return (found[1] or found[2] or "" if found else text).strip()


def json_in(text: str) -> dict[str, Any] | list[Any] | None:
    """The object or list that is the whole answer, with or without a code fence."""
    if not (text := unfenced(text)).startswith(("{", "[")):
        return None
    try:
        value: dict[str, Any] | list[Any] = json.loads(text, parse_float=_number)
    except (ValueError, RecursionError):
        return None
    return None if is_too_deep(text, value) else value


def is_too_deep(text: str, value: Any) -> bool:
    """`value` is what `text` holds."""
    return text.count("[") + text.count("{") > _DEEPEST and _is_deeper(value, _DEEPEST)


def _is_deeper(value: Any, levels: int) -> bool:
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return not levels or any(_is_deeper(item, levels - 1) for item in inner)


def _number(text: str) -> float:
    return int(number) if (number := float(text)).is_integer() else number


def requested_format(metadata: Mapping[str, Any]) -> ResponseFormat | None:
    """That of the call whose parameters `metadata.request` holds, in any dialect, or that of a log's own column."""
    given = (dig(metadata["request"], *place) for place in _PLACES if "request" in metadata)
    if not (wanted := next(filter(None, given), metadata.get("response_format"))):
        return None
    from afterword.core.dialects import chat_format  # Late, so that an app with no formats starts without it.

    return chat_format(wanted)


def format_fault(text: str, wanted: ResponseFormat) -> str | None:
    """Why an answer is not in this format, if it is not."""
    if (value := json_in(text)) is None:
        return "The answer is not JSON."
    schema = dig(wanted, "json_schema", "schema") or {"type": "object"}
    return next(_faults(value, schema, schema, "The answer"), None)


def _faults(value: Any, schema: Any, root: Any, name: str, followed: Set[str] = frozenset()) -> Iterator[str]:
    """Check the usual keywords of JSON Schema. Conditions and `format` are ignored, and `oneOf` is read as `anyOf`.

    `followed` are the references that led to this schema for the same value, so that a circle of them ends.
    """
    if not isinstance(schema, Mapping):
        yield from [f"{name} is not allowed."] if schema is False else []
        return
    if (reference := str(schema.get("$ref"))).startswith("#") and reference not in followed:
        yield from _faults(value, dig(root, *reference.split("/")[1:]), root, name, followed | {reference})
    for part in listed(schema.get("allOf")):
        yield from _faults(value, part, root, name, followed)
    for options in filter(None, (listed(schema.get("anyOf")), listed(schema.get("oneOf")))):
        if all(any(_faults(value, option, root, name, followed)) for option in options):
            yield f"{name} has none of the allowed forms."
    yield from _own_faults(value, schema, name)
    yield from _bound_faults(value, schema, name)
    for place, item in enumerate(value) if isinstance(value, list) else ():
        yield from _faults(item, _item_schema(schema, place), root, f"{name}[{place}]")
    for key, inner in value.items() if isinstance(value, dict) else ():
        for its_schema in _key_schemas(schema, key) or [schema.get("additionalProperties")]:
            yield from _faults(inner, its_schema, root, f'"{key}"')


def _item_schema(schema: Mapping[str, Any], place: int) -> Any:
    first, rest = listed(schema.get("prefixItems")), schema.get("items")
    if isinstance(rest, list):  # A tuple, as drafts before 2020 write it.
        first, rest = rest, schema.get("additionalItems")
    return first[place] if place < len(first) else rest


def _key_schemas(schema: Mapping[str, Any], key: str) -> list[Any]:
    named, patterns = mapping(schema.get("properties")), mapping(schema.get("patternProperties"))
    found = [named[key]] if key in named else []
    return found + [inner for pattern, inner in patterns.items() if _matches(pattern, key)]


def _own_faults(value: Any, schema: Mapping[str, Any], name: str) -> Iterator[str]:
    if (types := listed(schema.get("type"))) and not any(_is_of(value, str(kind)) for kind in types):
        yield f"{name} must be of type {' or '.join(map(str, types))}."
    allowed = [schema["const"]] if "const" in schema else listed(schema.get("enum"))
    if allowed and not any(value == one and isinstance(value, bool) == isinstance(one, bool) for one in allowed):
        yield f"{name} must be one of {json.dumps(allowed, ensure_ascii=False)}."
    if isinstance(value, str) and "pattern" in schema and not _matches(str(schema["pattern"]), value):
        yield f"{name} must match {schema['pattern']}."
    items = value if isinstance(value, list) and schema.get("uniqueItems") else []
    if len({json.dumps(item, sort_keys=True) for item in items}) < len(items):
        yield f"{name} must not repeat an item."
    if isinstance(value, dict):
        yield from (f'{name} lacks "{key}".' for key in listed(schema.get("required")) if str(key) not in value)
        is_fixed = mapping(schema.get("properties")) and "additionalProperties" not in schema
        if is_fixed and value and not any(_key_schemas(schema, key) for key in value):
            yield f"{name} has none of the schema's keys."


def _bound_faults(value: Any, schema: Mapping[str, Any], name: str) -> Iterator[str]:
    bounds, demand = _BOUNDS, "be {} {}"
    if size := _SIZES.get(type(value)):
        value, demand = len(value), "have {} {} " + size[1]
        bounds = {f"min{size[0]}": _AT_LEAST, f"max{size[0]}": _AT_MOST}
    for keyword, (holds, words) in bounds.items():
        limit: Any = schema.get(keyword)
        if _is_of(limit, "number") and _is_of(value, "number") and not holds(value, limit):
            yield f"{name} must {demand.format(words, limit)}."


def _matches(pattern: str, text: str) -> bool:
    validator = _compiled(pattern)
    return not validator or validator.isinstance_python(text)


@lru_cache(maxsize=256)
def _compiled(pattern: str) -> SchemaValidator | None:
    """Unlike `re`, this takes linear time whatever a request sends. None for what it lacks, such as lookahead."""
    try:
        return SchemaValidator(core_schema.str_schema(pattern=pattern))
    except SchemaError:
        return None


def _is_of(value: Any, kind: str) -> bool:
    if kind in ("integer", "number"):
        return type(value) is int or (kind == "number" and type(value) is float)
    return isinstance(value, _TYPES.get(kind, object))
