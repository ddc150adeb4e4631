"""Messages as OpenTelemetry's GenAI conventions and OpenInference write them: typed parts, events and dotted keys."""

from typing import Any

from afterword.core.dialects.shapes import Media, Part, ReplyPiece, ToolCall, ToolResult
from afterword.core.values import Body, dig, first, listed, mapping, parsed, present, unquoted

CHOICE = "gen_ai.choice"
_ENCODED = "gen_ai.event.content"


def nested(flat: Body) -> Any:
    """Rebuild what was flattened into dotted keys. Numbered keys become a list in their order."""
    members: dict[str, Body] = {}
    for key, value in flat.items():
        head, _, rest = key.partition(".")
        members.setdefault(head, {})[rest] = value
    built = {head: inner[""] if "" in inner else nested(inner) for head, inner in members.items()}
    return [built[head] for head in sorted(filter(str.isdecimal, built), key=int)] or built


def message(given: Body) -> Any:
    if _ENCODED in given:
        return {key: value for key, value in given.items() if key != _ENCODED} | mapping(given[_ENCODED])
    if isinstance(name := given.get("event.name"), str):
        speaker = name.split(".")[1] if name.startswith("gen_ai.") and name.endswith(".message") else "assistant"
        own = {key: value for key, value in given.items() if key != "event.name" and value is not None}
        linked = present(tool_call_id=own.get("id") if speaker == "tool" else None)
        return {"role": speaker} | linked | (inner if "content" in (inner := mapping(own.get("message"))) else own)
    if "message.role" in given or "message.content" in given:
        return nested(given)["message"]
    if len(given) == 1 and "role" in mapping(given.get("message")):
        return given["message"]
    if given.get("role") in ("thinking", "reasoning"):
        return []
    if "function_call_name" in given:
        call = {"name": given["function_call_name"], "arguments": given.get("function_call_arguments_json")}
        return {"role": "assistant", "content": given.get("content"), "tool_calls": [call]}
    return None


def part(given: Body) -> Part | None:
    kind = given.get("type")
    if kind in ("tool_call", "invalid_tool_call") and (given.get("name") or dig(given, "function", "name")):
        return ToolCall.of(given)
    if kind in ("tool_call_response", "function_result"):
        output = unquoted(first(given, "response", "result"))
        if (inner := mapping(output)).get("type") == "function_result":  # Microsoft's Agent Framework wraps it twice.
            output = inner.get("result")
        return ToolResult(output, first(given, "id", "call_id"), given.get("name"))
    if kind == "uri" and given.get("modality") == "image":
        return Media.image(given.get("uri"))
    return Media.image(url) if kind == "image" and (url := dig(given, "image", "image", "url")) else None


def unprefixed(given: Body) -> Body:
    """OpenInference keeps each part and each call under a name of its own."""
    if not given or not all(str(key).partition(".")[0] in ("message_content", "tool_call") for key in given):
        return given
    inner = nested(given)
    call = mapping(inner.get("tool_call"))
    return {"type": "tool_call"} | call if call else mapping(inner.get("message_content")) or given


def reply(body: Body) -> ReplyPiece | None:
    if _ENCODED in body:
        body = mapping(body[_ENCODED]) | {"event.name": CHOICE}
    if body.get("event.name") != CHOICE:
        return None
    said = parsed(body.get("message"))
    if not isinstance(said, dict) or said.keys().isdisjoint(("role", "content", "tool_calls")):
        said = {"content": first(body, "message", "content")}
    calls = present(tool_calls=said.get("tool_calls") or listed(body.get("tool_calls")))
    return ReplyPiece(said | calls | {"role": "assistant"}, finish_reason=body.get("finish_reason"))
