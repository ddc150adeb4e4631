"""The Vercel AI SDK's messages, interface messages and results."""

from typing import Any

from afterword.core.dialects.shapes import UNSPOKEN, Call, Part, Piece, Result
from afterword.core.dialects.values import Body, dig, first, listed, mapping

_OUTPUTS = ("text", "json", "content", "error-text", "error-json")


def message(given: Body) -> Any:
    """An interface message holds a whole turn: each tool's call with its result, and the answer after them."""
    parts = given.get("parts")
    if not isinstance(parts, list) or not any(map(_use, parts)):
        return None
    turns: list[Body] = []
    for one in parts:
        use = _use(one)
        turns.append({"role": "assistant", "content": [{**use, "type": "tool-call"} if use else one]})
        if use and not use.keys().isdisjoint(("output", "result", "errorText")):
            turns.append({"role": "tool", "content": [{**use, "type": "tool-result"}]})
    return [turn for turn in turns if dig(turn, "content", 0, "type") != "step-start"]


def part(given: Body) -> Part | None:
    kind = given.get("type")
    if kind == "tool-result":
        output = first(given, "output", "result", "errorText")
        typed = dig(output, "type") in _OUTPUTS and "value" in output
        return Result(output["value"] if typed else output, given.get("toolCallId"), given.get("toolName"))
    if kind == "tool-call" or (kind is None and "toolName" in given and "toolCallId" in given):
        return Call.of(given)
    return UNSPOKEN if kind in ("step-start", "source", "source-url", "source-document") else None


def reply(body: Body) -> Piece | None:
    if "finishReason" not in body or body.keys().isdisjoint(("text", "content", "toolCalls", "object")):
        return None
    response, reason = mapping(body.get("response")), body["finishReason"]
    said = {"role": "assistant", "content": first(body, "text", "content", "object")}
    return Piece(
        said | {"tool_calls": listed(body.get("toolCalls"))},
        finish_reason=dig(reason, "unified") or reason,
        id=response.get("id"),
        model=response.get("modelId"),
        usage=body.get("usage"),
    )


def _use(given: Any) -> Body | None:
    if isinstance(dig(given, "toolInvocation"), dict):
        return dict(given["toolInvocation"])
    if dig(given, "state") and dig(given, "toolCallId"):
        return {"toolName": str(given.get("type")).removeprefix("tool-"), **given}
    return None
