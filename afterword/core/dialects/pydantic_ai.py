"""Pydantic AI's own messages: requests and responses whose parts each have a kind."""

from typing import Any

from afterword.core.dialects.shapes import UNSPOKEN, Call, Media, Part, Piece, Result
from afterword.core.dialects.values import Body, dig

_SPEAKERS = {"system-prompt": "system", "user-prompt": "user", "retry-prompt": "user"}


def message(given: Body) -> Any:
    if given.get("kind") == "response" and "parts" in given:
        return {"role": "assistant", "content": given["parts"]}
    if given.get("kind") != "request" or "parts" not in given:
        return None
    turns = [{"role": "system", "content": given["instructions"]}] if given.get("instructions") else []
    for one in given["parts"]:
        spoken = one.get("part_kind") in _SPEAKERS and not one.get("tool_name")
        turns.append({"role": _SPEAKERS[one["part_kind"]], "content": one["content"]} if spoken else one)
    return turns


def part(given: Body) -> Part | None:
    kind = given.get("part_kind")
    if kind == "text":
        return UNSPOKEN if dig(given, "provider_details", "phase") == "commentary" else str(given.get("content") or "")
    if kind == "tool-call":
        return Call.of(given)
    if kind in ("tool-return", "retry-prompt"):
        return Result(given.get("content"), given.get("tool_call_id"), given.get("tool_name"))
    if given.get("kind") == "image-url":
        return Media.image(given.get("url"))
    if given.get("kind") in ("binary", "audio-url", "document-url", "video-url"):
        return Media({"type": "file"})
    return UNSPOKEN if kind else None


def reply(body: Body) -> Piece | None:
    if body.get("kind") != "response" or "parts" not in body:
        return None
    name, model = body.get("provider_response_id"), body.get("model_name")
    return Piece(body, finish_reason=body.get("finish_reason"), id=name, model=model, usage=body.get("usage"))
