"""LangChain's and LangGraph's messages, serialised in any of their ways, and the results of its models."""

from typing import Any

from afterword.core.dialects.shapes import Call, Media, Part, Piece
from afterword.core.dialects.values import Body, dig, first, mapping, present

_KWARGS = ("tool_calls", "function_call", "refusal", "tool_call_id", "audio")
_REASONS = ("finish_reason", "finishReason", "stop_reason", "stopReason", "done_reason")


def message(given: Body) -> Any:
    if (opened := _opened(given)) is not given:
        return opened.get("messages") or ([] if opened.get("type") in ("remove", "RemoveMessage") else opened)
    if "additional_kwargs" not in given and "invalid_tool_calls" not in given:
        return None
    extra = mapping(given.get("additional_kwargs"))
    rest = {key: value for key, value in given.items() if key not in ("additional_kwargs", "invalid_tool_calls")}
    # The parsed calls, where there are any, repeat the provider's.
    calls = [*(given.get("tool_calls") or ()), *(given.get("invalid_tool_calls") or ())]
    if not calls and not given.get("function_call"):
        rest |= {key: extra[key] for key in _KWARGS if extra.get(key)}
    return rest | present(tool_calls=calls)


def part(given: Body) -> Part | None:
    if given.get("type") == "image" and ("base64" in given or "url" in given or "source_type" in given):
        return Media.image(given.get("url"), first(given, "base64", "data"), given.get("mime_type"))
    return None


def reply(body: Body) -> Piece | None:
    generation = dig(body, "generations", 0, 0) or dig(body, "generations", 0)
    if isinstance(generation, dict) and ("message" in (generation := _opened(generation)) or "text" in generation):
        said, output = generation.get("message"), mapping(first(body, "llm_output", "llmOutput"))
        piece = _message(_opened(said)) if isinstance(said, dict) else Piece(text=generation.get("text") or "")
        piece.finish_reason = piece.finish_reason or first(mapping(generation.get("generation_info")), *_REASONS)
        piece.model = piece.model or output.get("model_name")
        piece.usage = piece.usage or first(output, "token_usage", "tokenUsage", "usage")
        return piece
    said = _opened(body)
    if said.get("type") == "AIMessageChunk" and "tool_call_chunks" in said and said is body:
        piece = _message(said)
        piece.said, piece.streamed = {"role": "assistant", "content": said.get("content")}, True
        piece.calls = [Call.of(one, whole=False) for one in said["tool_call_chunks"] or said.get("tool_calls") or ()]
        if isinstance(said.get("content"), list):  # Its blocks repeat the calls' fragments.
            piece.said["content"] = [
                one for one in said["content"] if isinstance(one, str) or one.get("type") == "text"
            ]
        return piece
    return _message(said) if "content" in said and said.keys() & {"response_metadata", "usage_metadata"} else None


def _opened(given: Body) -> Body:
    """The fields of an object that `dumpd` or `message_to_dict` has wrapped, with its class as `type`."""
    if isinstance(given.get("kwargs"), dict) and isinstance(given.get("id"), list):
        return {"type": dig(given, "id", -1)} | dict(given["kwargs"])
    if "type" in given and "content" in mapping(given.get("data")) and len(given) == 2:
        return {"type": given["type"]} | mapping(given["data"])
    return given


def _message(said: Body) -> Piece:
    facts = mapping(said.get("response_metadata"))
    cut = dig(facts, "incomplete_details", "reason")
    own_id = None if str(said.get("id")).startswith(("run-", "lc_run-")) else said.get("id")
    return Piece(
        said,
        finish_reason=first(facts, *_REASONS) or cut or facts.get("status"),
        id=facts.get("id") or own_id,
        model=first(facts, "model_name", "model"),
        usage=said.get("usage_metadata") or first(facts, "token_usage", "tokenUsage", "usage"),
    )
