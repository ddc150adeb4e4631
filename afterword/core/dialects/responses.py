"""OpenAI's Responses API, and the Realtime API's items."""

from typing import Any

from afterword.core.dialects.shapes import IGNORED, Envelope, Media, Part, ReplyPiece, ToolCall, ToolResult
from afterword.core.values import Body, as_text, dig, first, listed

_MARKS = ("model", "instructions", "previous_response_id", "conversation", "max_output_tokens", "tools")
_CALLS = ("function_call", "custom_tool_call")
_TEXTS = ("input_text", "output_text")
_TEXT_EVENTS = ("output_text.delta", "refusal.delta", "output_audio_transcript.delta", "audio_transcript.delta")
_ECHOED = ("instructions", "tools", "tool_choice", "text", "reasoning", "max_output_tokens")
_OPEN = ("queued", "in_progress")


def request(body: Body) -> Envelope | None:
    if "input" in body and "messages" not in body and not body.keys().isdisjoint(_MARKS):
        return envelope(body)
    return None


def envelope(body: Body) -> Envelope:
    given = body.get("input")
    items = [{"role": "user", "content": given}] if isinstance(given, str) else given
    return Envelope(items, body.get("instructions"), body, "responses", body.get("model"))


def message(given: Body) -> Any:
    return [] if _is_commentary(given) and given.get("role") == "assistant" else None


def part(given: Body) -> Part | None:
    kind = given.get("type")
    if not isinstance(kind, str):
        return None
    if kind in (*_TEXTS, "text") and _is_commentary(given):
        return IGNORED
    if kind in _TEXTS:
        return str(first(given, "text", "content") or "")
    if kind.endswith("audio") and isinstance(given.get("transcript"), str):
        return str(given["transcript"])
    if kind == "input_image":
        return Media.image(given.get("image_url"))
    return _tool_item(kind, given)


def reply(body: Body) -> ReplyPiece | None:
    kind = str(body.get("type"))
    if kind.startswith("response."):
        return _whole(body["response"], streamed=True) if isinstance(body.get("response"), dict) else _event(kind, body)
    items = body.get("output")
    known = isinstance(items, list) and any(dig(one, "role") or dig(one, "type") in _CALLS for one in items)
    return _whole(body, streamed=False) if known or body.get("object") in ("response", "realtime.response") else None


def _is_commentary(item: Body) -> bool:
    return isinstance(item.get("phase"), str) and not item["phase"].startswith("final")


def _tool_item(kind: str, item: Body) -> Part | None:
    """The app runs the calls that have a call id. The provider has run the others itself."""
    if kind in _CALLS:
        return ToolCall.of(item) if item.get("name") or dig(item, "function", "name") else None
    if kind.endswith(("_call_output", "_call_result")):
        return ToolResult(first(item, "output", "result"), first(item, "call_id", "callId"), item.get("name"))
    if (
        kind.endswith("_call")
        and kind not in ("tool_call", "invalid_tool_call")
        and first(item, "call_id", "status", "id")
    ):
        action = first(item, "action", "actions", "operation", "arguments")
        return (
            ToolCall(item["call_id"], kind.removesuffix("_call"), as_text(action)) if item.get("call_id") else IGNORED
        )
    return IGNORED if kind.startswith("mcp_") or kind in ("item_reference", "compaction") else None


def _event(kind: str, event: Body) -> ReplyPiece:
    piece, item = ReplyPiece(streamed=True, block=event.get("output_index"), api="responses"), event.get("item") or {}
    if kind.endswith(_TEXT_EVENTS):
        piece.text = event.get("delta") or ""
    elif kind == "response.output_item.done" and item.get("type") in _CALLS:
        piece.said = [item]
    piece.mutes = _is_commentary(item)
    return piece


def _whole(response: Body, *, streamed: bool) -> ReplyPiece:
    status, created = response.get("status"), response.get("created_at")
    piece = ReplyPiece(id=response.get("id"), model=response.get("model"), created=created, api="responses")
    piece.echo = {name: response[name] for name in _ECHOED if response.get(name)}
    piece.streamed = streamed or status in _OPEN
    if status in _OPEN or (streamed and not status and not response.get("output")):
        return piece
    piece.said, piece.usage, piece.final = listed(response.get("output")), response.get("usage"), True
    piece.error = response.get("error") or ("the response failed" if status == "failed" else None)
    cut = dig(response, "incomplete_details", "reason") == "content_filter"
    piece.finish_reason = "content_filter" if cut else status or ("stop" if streamed else None)
    return piece
