"""The messages and results that frameworks write: LangChain and LangGraph, LlamaIndex, Pydantic AI, Vercel's AI SDK."""

from typing import Any

from afterword.core.dialects.shapes import IGNORED, Media, Part, ReplyPiece, ToolCall, ToolResult
from afterword.core.values import Body, dig, first, listed, mapping, present

_LANGCHAIN_KWARGS = ("tool_calls", "function_call", "refusal", "tool_call_id", "audio")
_LANGCHAIN_REASONS = ("finish_reason", "finishReason", "stop_reason", "stopReason", "done_reason")
_PYDANTIC_AI_ROLES = {"system-prompt": "system", "user-prompt": "user", "retry-prompt": "user"}
_VERCEL_OUTPUTS = ("text", "json", "content", "error-text", "error-json")


def langchain_message(given: Body) -> Any:
    if (opened := _langchain_fields(given)) is not given:
        return opened.get("messages") or ([] if opened.get("type") in ("remove", "RemoveMessage") else opened)
    if "additional_kwargs" not in given and "invalid_tool_calls" not in given:
        return None
    extra = mapping(given.get("additional_kwargs"))
    rest = {key: value for key, value in given.items() if key not in ("additional_kwargs", "invalid_tool_calls")}
    # The parsed calls, where there are any, repeat the provider's.
    calls = [*(given.get("tool_calls") or ()), *(given.get("invalid_tool_calls") or ())]
    if not calls and not given.get("function_call"):
        rest |= {key: extra[key] for key in _LANGCHAIN_KWARGS if extra.get(key)}
    return rest | present(tool_calls=calls)


def langchain_part(given: Body) -> Part | None:
    if given.get("type") == "image" and ("base64" in given or "url" in given or "source_type" in given):
        return Media.image(given.get("url"), first(given, "base64", "data"), given.get("mime_type"))
    return None


def langchain_reply(body: Body) -> ReplyPiece | None:
    generation = dig(body, "generations", 0, 0) or dig(body, "generations", 0)
    if isinstance(generation, dict) and (
        "message" in (generation := _langchain_fields(generation)) or "text" in generation
    ):
        said, output = generation.get("message"), mapping(first(body, "llm_output", "llmOutput"))
        piece = (
            _langchain_piece(_langchain_fields(said))
            if isinstance(said, dict)
            else ReplyPiece(text=generation.get("text") or "")
        )
        piece.finish_reason = piece.finish_reason or first(
            mapping(generation.get("generation_info")), *_LANGCHAIN_REASONS
        )
        piece.model = piece.model or output.get("model_name")
        piece.usage = piece.usage or first(output, "token_usage", "tokenUsage", "usage")
        return piece
    said = _langchain_fields(body)
    if said.get("type") == "AIMessageChunk" and "tool_call_chunks" in said and said is body:
        piece = _langchain_piece(said)
        piece.said, piece.streamed = {"role": "assistant", "content": said.get("content")}, True
        piece.calls = [
            ToolCall.of(one, whole=False) for one in said["tool_call_chunks"] or said.get("tool_calls") or ()
        ]
        if isinstance(said.get("content"), list):  # Its blocks repeat the calls' fragments.
            piece.said["content"] = [
                one for one in said["content"] if isinstance(one, str) or one.get("type") == "text"
            ]
        return piece
    return (
        _langchain_piece(said) if "content" in said and said.keys() & {"response_metadata", "usage_metadata"} else None
    )


def _langchain_fields(given: Body) -> Body:
    """The fields of an object that `dumpd` or `message_to_dict` has wrapped, with its class as `type`."""
    if isinstance(given.get("kwargs"), dict) and isinstance(given.get("id"), list):
        return {"type": dig(given, "id", -1)} | dict(given["kwargs"])
    if "type" in given and "content" in mapping(given.get("data")) and len(given) == 2:
        return {"type": given["type"]} | mapping(given["data"])
    return given


def _langchain_piece(said: Body) -> ReplyPiece:
    facts = mapping(said.get("response_metadata"))
    cut = dig(facts, "incomplete_details", "reason")
    own_id = None if str(said.get("id")).startswith(("run-", "lc_run-")) else said.get("id")
    return ReplyPiece(
        said,
        finish_reason=first(facts, *_LANGCHAIN_REASONS) or cut or facts.get("status"),
        id=facts.get("id") or own_id,
        model=first(facts, "model_name", "model"),
        usage=said.get("usage_metadata") or first(facts, "token_usage", "tokenUsage", "usage"),
    )


def llamaindex_part(given: Body) -> Part | None:
    kind = given.get("block_type")
    if kind == "text":
        return str(given.get("text") or "")
    if kind == "tool_call":
        return ToolCall.of(given)
    if kind == "image":
        return Media.image(given.get("url"))
    if kind in ("audio", "video", "document"):
        return Media({"type": kind})
    return IGNORED if kind else None


def llamaindex_reply(body: Body) -> ReplyPiece | None:
    """Both its chat and its completion responses keep the provider's own in `raw`."""
    if "raw" not in body or not (dig(body, "message", "role") or isinstance(body.get("text"), str)):
        return None
    raw = mapping(body["raw"])
    reason = dig(raw, "choices", 0, "finish_reason") or first(raw, "stop_reason", "finish_reason", "done_reason")
    said, text = body.get("message"), body.get("text") or ""
    return ReplyPiece(
        said, text, finish_reason=reason, id=raw.get("id"), model=raw.get("model"), usage=raw.get("usage")
    )


def pydantic_ai_message(given: Body) -> Any:
    if given.get("kind") == "response" and "parts" in given:
        return {"role": "assistant", "content": given["parts"]}
    if given.get("kind") != "request" or "parts" not in given:
        return None
    turns = [{"role": "system", "content": given["instructions"]}] if given.get("instructions") else []
    for one in given["parts"]:
        spoken = one.get("part_kind") in _PYDANTIC_AI_ROLES and not one.get("tool_name")
        turns.append({"role": _PYDANTIC_AI_ROLES[one["part_kind"]], "content": one["content"]} if spoken else one)
    return turns


def pydantic_ai_part(given: Body) -> Part | None:
    kind = given.get("part_kind")
    if kind == "text":
        return IGNORED if dig(given, "provider_details", "phase") == "commentary" else str(given.get("content") or "")
    if kind == "tool-call":
        return ToolCall.of(given)
    if kind in ("tool-return", "retry-prompt"):
        return ToolResult(given.get("content"), given.get("tool_call_id"), given.get("tool_name"))
    if given.get("kind") == "image-url":
        return Media.image(given.get("url"))
    if given.get("kind") in ("binary", "audio-url", "document-url", "video-url"):
        return Media({"type": "file"})
    return IGNORED if kind else None


def pydantic_ai_reply(body: Body) -> ReplyPiece | None:
    if body.get("kind") != "response" or "parts" not in body:
        return None
    name, model = body.get("provider_response_id"), body.get("model_name")
    return ReplyPiece(body, finish_reason=body.get("finish_reason"), id=name, model=model, usage=body.get("usage"))


def vercel_message(given: Body) -> Any:
    """An interface message holds a whole turn: each tool's call with its result, and the answer after them."""
    parts = given.get("parts")
    if not isinstance(parts, list) or not any(map(_vercel_tool_use, parts)):
        return None
    turns: list[Body] = []
    for one in parts:
        use = _vercel_tool_use(one)
        turns.append({"role": "assistant", "content": [{**use, "type": "tool-call"} if use else one]})
        if use and not use.keys().isdisjoint(("output", "result", "errorText")):
            turns.append({"role": "tool", "content": [{**use, "type": "tool-result"}]})
    return [turn for turn in turns if dig(turn, "content", 0, "type") != "step-start"]


def vercel_part(given: Body) -> Part | None:
    kind = given.get("type")
    if kind == "tool-result":
        output = first(given, "output", "result", "errorText")
        typed = dig(output, "type") in _VERCEL_OUTPUTS and "value" in output
        return ToolResult(output["value"] if typed else output, given.get("toolCallId"), given.get("toolName"))
    if kind == "tool-call" or (kind is None and "toolName" in given and "toolCallId" in given):
        return ToolCall.of(given)
    return IGNORED if kind in ("step-start", "source", "source-url", "source-document") else None


def vercel_reply(body: Body) -> ReplyPiece | None:
    if "finishReason" not in body or body.keys().isdisjoint(("text", "content", "toolCalls", "object")):
        return None
    response, reason = mapping(body.get("response")), body["finishReason"]
    said = {"role": "assistant", "content": first(body, "text", "content", "object")}
    return ReplyPiece(
        said | {"tool_calls": listed(body.get("toolCalls"))},
        finish_reason=dig(reason, "unified") or reason,
        id=response.get("id"),
        model=response.get("modelId"),
        usage=body.get("usage"),
    )


def _vercel_tool_use(given: Any) -> Body | None:
    if isinstance(dig(given, "toolInvocation"), dict):
        return dict(given["toolInvocation"])
    if dig(given, "state") and dig(given, "toolCallId"):
        return {"toolName": str(given.get("type")).removeprefix("tool-"), **given}
    return None
