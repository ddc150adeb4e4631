"""A call's parameters: which of them a replay sends again, and tools and formats in the shape of chat completions."""

import re
from typing import Any

from afterword.core.values import Body, dig, first, listed, mapping, parsed, present, snake_keys

_EVERYWHERE = ("temperature", "top_p", "tools", "tool_choice")
_KNOWN = {
    "chat": (
        *_EVERYWHERE,
        *("max_tokens", "max_completion_tokens", "stop", "seed", "frequency_penalty", "presence_penalty"),
        *("response_format", "reasoning_effort", "verbosity", "parallel_tool_calls", "logit_bias"),
    ),
    "responses": (*_EVERYWHERE, "max_output_tokens", "text", "reasoning", "parallel_tool_calls", "max_tool_calls"),
    "anthropic": (*_EVERYWHERE, "max_tokens", "top_k", "stop_sequences", "thinking", "output_config", "output_format"),
}
# The conversation, and what concerns only this one sending of it.
_NOT_REPEATED = (
    *("messages", "input", "system", "instructions", "model", "previous_response_id", "conversation"),
    *("stream", "stream_options", "background", "store", "metadata", "user", "safety_identifier", "afterword"),
    *("extra_headers", "extra_query", "timeout", "api_key", "anthropic_version", "prompt_cache_key"),
)
_NUMBERS = ("temperature", "top_p", "seed", "frequency_penalty", "presence_penalty", "top_k")
TOKEN_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
# Tracers log these for a parameter that was left out.
_UNSET = {"top_p": 1, "frequency_penalty": 0, "presence_penalty": 0}
_NUMBER = re.compile(r"-?\d{1,20}(\.\d+)?")
_WORDS = {"true": True, "false": False, "null": None, "None": None, "": None}
_SCHEMAS = ("parameters", "input_schema", "parameters_json_schema")


def repeatable(body: Body, api: str, *, exact: bool) -> Body:
    """An `exact` body was sent to the API. Any other may hold a framework's settings, which the API would refuse."""
    if exact:
        kept = {name: value for name, value in body.items() if name not in _NOT_REPEATED and _is_given(value)}
        if api == "chat" and not all(dig(tool, "type") for tool in listed(kept.get("tools"))):
            kept["tools"] = chat_tools(kept["tools"])
        return kept
    given = snake_keys(body)
    given = _in_chat(given) if api == "chat" else given
    typed = {name: _typed(name, given[name]) for name in _KNOWN[api] if name in given}
    unused = () if typed.get("tools") else ("tool_choice", "parallel_tool_calls")
    return {name: value for name, value in typed.items() if _is_given(value) and name not in unused}


def chat_tools(tools: Any) -> list[Body]:
    """The functions among tools of any dialect. A provider's built-in tools have no such shape, and are left out."""
    given = parsed(tools)
    if isinstance(given, dict) and all(isinstance(inner, dict) for inner in given.values()) and "function" not in given:
        given = [{"name": name, **inner} for name, inner in given.items()]  # Keyed by name.
    found = []
    for tool in map(mapping, listed(given)):
        if tool.get("type") in ("function", "custom") and isinstance(tool.get(tool["type"]), dict):
            found.append(tool)
        elif inner := first(snake_keys(tool), "function_declarations", "tool_spec", "function"):
            found += chat_tools(listed(inner))
        elif tool.get("name") and (tool.get("type") in (None, "function", "custom")):
            found.append({"type": "function", "function": _function(snake_keys(tool))})
    return found


def chat_format(wanted: Any) -> Body | None:
    """None for plain text. `parse` is given a class where `create` is given a schema."""
    if isinstance(wanted, type):
        from pydantic import TypeAdapter

        return json_format(TypeAdapter(wanted).json_schema(), wanted.__name__)
    given = mapping(wanted)
    if "json_schema" in given or given.get("type") == "json_object":
        return given
    if given.get("schema"):
        named = {key: value for key, value in given.items() if key != "type"}
        return {"type": "json_schema", "json_schema": {"name": "response"} | named}
    return json_format(given if "properties" in given else None) if given.get("type") in ("json", "object") else None


def json_format(schema: Any, name: str = "response") -> Body:
    found = _json_schema(mapping(schema))
    return {"type": "json_schema", "json_schema": {"name": name, "schema": found}} if found else {"type": "json_object"}


def _in_chat(given: Body) -> Body:
    """Another API's settings, under the names and in the shapes of chat completions."""
    return given | {
        "max_tokens": first(given, "max_tokens", "max_output_tokens"),
        "stop": first(given, "stop", "stop_sequences"),
        "tools": chat_tools(given.get("tools") or given.get("functions")),
        "tool_choice": _chat_choice(parsed(given.get("tool_choice"))),
        "response_format": chat_format(given.get("response_format") or mapping(given.get("text")).get("format")),
    }


def _typed(name: str, value: Any) -> Any:
    """Tracers write every value as text."""
    value = parsed(value)
    if name in _NUMBERS or name in TOKEN_LIMITS:
        number = float(value) if _NUMBER.fullmatch(str(value)) else None
        if number is None or number == _UNSET.get(name) or (name in TOKEN_LIMITS and number <= 0):
            return None
        return int(value) if str(value).isdecimal() else int(number) if number.is_integer() else number
    if name == "stop" and isinstance(value, dict):
        return None
    return _WORDS.get(value, value) if isinstance(value, str) else value


def _is_given(value: Any) -> bool:
    """The client libraries mark an argument that was left out with an object of their own."""
    return value is not None and value != [] and value != {} and type(value).__name__ not in ("NotGiven", "Omit")


def _function(tool: Body) -> Body:
    schema = mapping(first(tool, *_SCHEMAS))
    parameters = _json_schema(mapping(first(schema, "json", "jsonSchema")) or schema)
    return present(
        name=tool["name"], description=tool.get("description"), parameters=parameters, strict=tool.get("strict")
    )


def _chat_choice(choice: Any) -> Any:
    kind = dig(choice, "type") or choice
    if name := dig(choice, "function", "name") or dig(choice, "name") or dig(choice, "toolName"):
        return {"type": "function", "function": {"name": name}}
    return "required" if kind == "any" else kind if kind in ("auto", "none", "required") else None


def _json_schema(schema: Any) -> Any:
    """Gemini writes a schema's types in capitals."""
    if isinstance(schema, list):
        return [_json_schema(inner) for inner in schema]
    if not isinstance(schema, dict):
        return schema
    capitals = schema.get("type") in ("OBJECT", "ARRAY", "STRING", "INTEGER", "NUMBER", "BOOLEAN")
    inner = {key: _json_schema(value) for key, value in schema.items()}
    return inner | {"type": schema["type"].lower()} if capitals else inner
