"""Amazon Bedrock's Converse API, whose parts Strands Agents also uses."""

from afterword.core.dialects.parameters import json_format
from afterword.core.dialects.shapes import IGNORED, Envelope, Media, Part, ReplyPiece, ToolCall, ToolResult
from afterword.core.values import Body, as_text, dig, first, mapping, present

_EVENTS = ("messageStart", "contentBlockStart", "contentBlockDelta", "contentBlockStop", "messageStop")


def request(body: Body) -> Envelope | None:
    if "messages" not in body or body.keys().isdisjoint(("modelId", "inferenceConfig", "toolConfig")):
        return None
    schema = dig(body, "outputConfig", "textFormat", "structure", "jsonSchema", "schema")
    parameters = dict(mapping(body.get("inferenceConfig")))
    parameters |= present(tools=dig(body, "toolConfig", "tools"), response_format=schema and json_format(schema))
    return Envelope(body["messages"], body.get("system"), parameters, model=body.get("modelId"))


def part(given: Body) -> Part | None:
    if len(given) != 1:
        return None
    [(kind, inner)] = given.items()
    if not isinstance(inner, dict):
        return None
    if kind == "toolUse":
        return ToolCall.of(inner)
    if kind == "toolResult":
        return ToolResult(inner.get("content"), inner.get("toolUseId"))
    if kind in ("image", "document", "video") and "source" in inner:
        return Media({"type": kind})
    if kind == "citationsContent":
        return "".join(one.get("text", "") for one in inner.get("content") or ())
    texts = {"json": as_text(inner), "guardContent": dig(inner, "text", "text")}
    return IGNORED if kind in ("reasoningContent", "cachePoint") else texts.get(kind)


def reply(body: Body) -> ReplyPiece | None:
    if dig(body, "output", "message", "role"):
        name = dig(body, "ResponseMetadata", "RequestId") or dig(body, "$metadata", "requestId")
        return ReplyPiece(
            body["output"]["message"], finish_reason=body.get("stopReason"), usage=body.get("usage"), id=name
        )
    if body.keys() == {"metadata"} and dig(body, "metadata", "usage", "inputTokens") is not None:
        return ReplyPiece(streamed=True, usage=body["metadata"]["usage"])
    if not isinstance(event := first(body, *_EVENTS), dict):
        return None
    index, use = event.get("contentBlockIndex"), dig(event, "start", "toolUse") or dig(event, "delta", "toolUse")
    calls = [ToolCall.of(use | {"index": index}, whole=False)] if use else []
    text = dig(event, "delta", "text") or ""
    return ReplyPiece(text=text, calls=calls, block=index, streamed=True, finish_reason=event.get("stopReason"))
