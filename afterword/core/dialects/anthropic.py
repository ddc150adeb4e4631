"""Anthropic's Messages API."""

from afterword.core.dialects.shapes import IGNORED, Envelope, Media, Part, ReplyPiece, ToolCall, ToolResult
from afterword.core.values import Body, dig, listed, mapping

_OWN_PARAMETERS = ("anthropic_version", "stop_sequences", "output_config")
_EVENTS = ("message_start", "message_delta", "message_stop", "ping")


def request(body: Body) -> Envelope | None:
    """Gateways take Claude's name in chat completions too, so only the shape tells."""
    if "messages" not in body:
        return None
    tools = any("input_schema" in mapping(tool) for tool in listed(body.get("tools")))
    own = "max_tokens" in body and not body.keys().isdisjoint(("system", *_OWN_PARAMETERS))
    return envelope(body) if tools or own else None


def envelope(body: Body) -> Envelope:
    return Envelope(body.get("messages"), body.get("system"), body, "anthropic", body.get("model"))


def part(given: Body) -> Part | None:
    kind = given.get("type")
    if kind == "tool_use":
        return ToolCall.of(given)
    if kind == "tool_result":
        return ToolResult(given.get("content", given.get("output")), given.get("tool_use_id") or given.get("id"))
    if kind == "image" and isinstance(source := given.get("source"), dict):
        return Media.image(source.get("url"), source.get("data"), source.get("media_type"))
    return IGNORED if isinstance(kind, str) and kind.endswith(("_tool_use", "_tool_result")) else None


def reply(body: Body) -> ReplyPiece | None:
    kind = str(body.get("type"))
    if "stop_reason" in body and isinstance(body.get("content"), list):
        piece = _heading(body)
        piece.said, piece.finish_reason = {"role": "assistant", "content": body["content"]}, body["stop_reason"]
        return piece
    if "stop_reason" in body and isinstance(body.get("completion"), str):
        return ReplyPiece(text=body["completion"].lstrip(), finish_reason=body["stop_reason"], id=body.get("id"))
    if kind in _EVENTS:
        piece = _heading(body["message"]) if kind == "message_start" else ReplyPiece(usage=body.get("usage"))
        piece.streamed, piece.final, piece.finish_reason = (
            True,
            kind == "message_stop",
            dig(body, "delta", "stop_reason"),
        )
        return piece
    return _block_event(body) if kind.startswith("content_block_") else None


def _heading(message: Body) -> ReplyPiece:
    return ReplyPiece(id=message.get("id"), model=message.get("model"), usage=message.get("usage"), api="anthropic")


def _block_event(event: Body) -> ReplyPiece:
    index = event.get("index")
    block, delta = (
        (event.get("content_block") if event["type"].endswith("start") else None) or {},
        event.get("delta") or {},
    )
    piece = ReplyPiece(text=block.get("text") or delta.get("text") or "", block=index, streamed=True)
    if block.get("type") == "tool_use":
        piece.calls = [ToolCall.of(block | {"index": index}, whole=False)]
    elif delta.get("type") == "input_json_delta":
        piece.calls = [ToolCall(None, None, delta.get("partial_json") or "", index)]
    return piece
