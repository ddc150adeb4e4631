"""Tool calls as a reviewer reads and types them: a tool's name, and its arguments as lines of `name = value`."""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from afterword.core.dialects import chat_tools
from afterword.core.errors import InputError
from afterword.core.tool_calls import ToolCall, arguments_of, json_or_text, name_of, tool_call
from afterword.core.values import mapping
from afterword.tasks.warehouse.statements import Connection

Tools = dict[str, Mapping[str, Any]]
"""Definitions in OpenAI's chat shape, by name."""

_CALLED = """
    select call ->> '$.function.name' as name, arg_max(call ->> '$.function.arguments', length(call::varchar))
    from (
        select unnest(json_extract(tool_calls, '$[*]')) as call from store.contexts
        where tool_calls is not null and tenant in ('', $tenant) and (task is null or task = $task)
    )
    group by name order by name
"""


class TypedCall(NamedTuple):
    tool: str
    arguments: str


def as_typed(call: ToolCall) -> TypedCall:
    """In JSON where lines would not read back the same."""
    arguments = arguments_of(call)
    with suppress(InputError):
        lines = "\n".join(f"{name} = {_value_text(value)}" for name, value in mapping(arguments).items())
        if _read_arguments(TypedCall("", lines)) == arguments:
            return TypedCall(name_of(call), lines)
    return TypedCall(name_of(call), call["function"]["arguments"].strip())


def read_calls(typed: Iterable[TypedCall], earlier: Iterable[ToolCall] = ()) -> tuple[ToolCall, ...]:
    """Blank ones are left out. One that reads as an `earlier` call does is that call."""
    known = {as_typed(call): call for call in earlier}
    return tuple(known.get(call) or _read_call(call) for call in typed if any(call))


def logged_tools(interaction: Mapping[str, Any]) -> Tools:
    """Those that its request offered. Many logs do not say."""
    request = mapping(mapping(interaction["metadata"]).get("request"))
    return _by_name(chat_tools(request.get("tools") or request.get("functions")))


def example_tools(db: Connection, tenant: str | None, task: str | None) -> Tools:
    """Those that the examples for this tenant and task call, with the arguments of one call."""
    called = db.execute(_CALLED, {"tenant": tenant, "task": task}).fetchall()
    return {name: _definition(name, mapping(arguments)) for name, arguments in called}


def read_tools(text: str, known: Tools) -> list[Mapping[str, Any]]:
    """Names with commas between them, or definitions in JSON, in any dialect."""
    if not text.startswith(("[", "{")):
        return [known.get(name) or _definition(name, ()) for name in dict.fromkeys(text.replace(",", " ").split())]
    if not (tools := _by_name(chat_tools(text))):
        raise InputError("The tools are not a JSON list of definitions.", "Correct it, or give just their names.")
    return list(tools.values())


def _by_name(tools: Iterable[Mapping[str, Any]]) -> Tools:
    return {name: tool for tool in tools if isinstance(name := mapping(tool.get("function")).get("name"), str)}


def _definition(name: str, arguments: Iterable[str]) -> Mapping[str, Any]:
    parameters = {"type": "object", "properties": {argument: {} for argument in arguments}}
    return {"type": "function", "function": {"name": name, "parameters": parameters}}


def _read_call(typed: TypedCall) -> ToolCall:
    if len(typed.tool.split()) != 1 or set(typed.tool) & set('"<>'):
        raise InputError(
            f"{typed.tool!r} is not the name of a tool." if typed.tool else "A call has arguments but no tool.",
            "Give the tool's name alone. For no call, leave both it and its arguments empty.",
        )
    return tool_call(typed.tool, _read_arguments(typed))


def _read_arguments(typed: TypedCall) -> dict[str, Any]:
    if isinstance(whole := json_or_text(typed.arguments), dict):
        return whole
    arguments = {}
    for line in filter(str.strip, typed.arguments.split("\n")):
        name, equals, value = map(str.strip, line.partition("="))
        if not (name and equals) or name.startswith("{") or name in arguments:
            raise InputError(
                f"Cannot read {line.strip()!r} among the arguments of {typed.tool}.",
                "Give each argument once, as `name = value`, or give them all as one JSON object.",
            )
        arguments[name] = _read_value(value)
    return arguments


def _read_value(text: str) -> Any:
    """A number is one only if nothing is lost: 1.10 and 2e5 may be a version and a seat."""
    with suppress(ValueError):
        if json.dumps(value := json_or_text(text), allow_nan=False) == text or text.startswith(('"', "[", "{")):
            return value
    return text


def _value_text(value: Any) -> str:
    is_plain = isinstance(value, str) and value.isprintable() and _read_value(value.strip()) == value
    return value if is_plain and value else json.dumps(value, ensure_ascii=False)
