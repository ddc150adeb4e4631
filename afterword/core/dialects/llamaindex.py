"""LlamaIndex's blocks and responses."""

from afterword.core.dialects.shapes import UNSPOKEN, Call, Media, Part, Piece
from afterword.core.dialects.values import Body, dig, first, mapping


def part(given: Body) -> Part | None:
    kind = given.get("block_type")
    if kind == "text":
        return str(given.get("text") or "")
    if kind == "tool_call":
        return Call.of(given)
    if kind == "image":
        return Media.image(given.get("url"))
    if kind in ("audio", "video", "document"):
        return Media({"type": kind})
    return UNSPOKEN if kind else None


def reply(body: Body) -> Piece | None:
    """Both its chat and its completion responses keep the provider's own in `raw`."""
    if "raw" not in body or not (dig(body, "message", "role") or isinstance(body.get("text"), str)):
        return None
    raw = mapping(body["raw"])
    reason = dig(raw, "choices", 0, "finish_reason") or first(raw, "stop_reason", "finish_reason", "done_reason")
    said, text = body.get("message"), body.get("text") or ""
    return Piece(said, text, finish_reason=reason, id=raw.get("id"), model=raw.get("model"), usage=raw.get("usage"))
