"""OpenAI's chat and text completions, and those who nearly copy them: Ollama, Cohere and ShareGPT."""

from typing import Any

from afterword.core.dialects.shapes import Envelope, Media, Part, ReplyPiece, ToolCall, ToolResult
from afterword.core.values import Body, dig, first, listed, mapping, parsed

_TEXT_KEYS = ("text", "refusal", "content")
_CHOICE_KEYS = ("message", "delta", "finish_reason", "logprobs")


def request(body: Body) -> Envelope | None:
    if isinstance(body.get("chat_history"), list) and isinstance(body.get("message"), str):
        return Envelope([*body["chat_history"], body["message"]], body.get("preamble"), model=body.get("model"))
    if "messages" in body:
        system = first(body, "system", "system_prompt", "instructions")
        return Envelope(body["messages"], system, body, model=body.get("model"))
    return None


def message(given: Body) -> Any:
    if given.get("from") in ("function_call", "tool_call") and (calls := listed(given.get("value"))):
        named = all(dig(call, "name") for call in calls)
        return {"role": "assistant", "tool_calls": calls} if named else None
    if not given.get("content") and (transcript := dig(given, "audio", "transcript")):
        return given | {"content": transcript}
    return None


def part(given: Body) -> Part | None:
    kind = given.get("type")
    if kind in ("text", "refusal") and not given.keys().isdisjoint(_TEXT_KEYS):
        text = first(given, *_TEXT_KEYS) or ""
        return text if isinstance(text, str) else dig(text, "value")  # As the Assistants API has it.
    if kind == "image_url":
        url = given.get("image_url")
        return Media(given) if isinstance(url, dict) else Media.image(url)
    called = parsed(given.get("function"))
    if kind in ("function", None) and dig(called, "name") and "arguments" in called:
        return ToolCall.of(given)
    if given.keys() == {"id", "name", "arguments"}:  # AutoGen's calls and results.
        return ToolCall.of(given)
    return (
        ToolResult(given["content"], given["call_id"])
        if kind is None and given.keys() >= {"content", "call_id"}
        else None
    )


def reply(body: Body) -> ReplyPiece | None:
    if _is_completion(body):
        choice: Body = next((one for one in body.get("choices") or () if not one.get("index")), {})
        piece = _choice(choice)
        piece.streamed |= str(body.get("object")).endswith("chunk")
        piece.id, piece.model, piece.created = body.get("id"), body.get("model"), body.get("created")
        piece.usage, piece.error, piece.api = body.get("usage"), body.get("error") or piece.error, "chat"
        if not choice and not piece.streamed and body.get("object") and not piece.error:
            piece.finish_reason = "content_filter"  # As Gemini's endpoint reports a blocked prompt.
        return piece
    if "done" in body and "model" in body and ("message" in body or "response" in body):
        usage = {"input_tokens": body.get("prompt_eval_count"), "output_tokens": body.get("eval_count")}
        reason = body.get("done_reason") or ("stop" if body["done"] else None)
        said, text = body.get("message"), body.get("response") or ""
        return ReplyPiece(said, text, streamed=True, finish_reason=reason, model=body["model"], usage=usage)
    said = mapping(body.get("message"))
    if "role" in said or (("index" in body or "finish_reason" in body) and "message" in body):
        piece = _choice(body)
        piece.id, piece.usage = body.get("id"), body.get("usage")
        return piece
    return None


def _is_completion(body: Body) -> bool:
    """An answer of its own may have `choices` too, such as a quiz's."""
    choices = body.get("choices")
    if str(body.get("object")).startswith(("chat.completion", "text_completion")):
        return True
    if not isinstance(choices, list) or not all(isinstance(one, dict) for one in choices):
        return False
    marked = not body.keys().isdisjoint(("usage", "created", "model", "object"))
    return marked or (bool(choices) and not choices[0].keys().isdisjoint(_CHOICE_KEYS))


def _choice(choice: Body) -> ReplyPiece:
    piece = ReplyPiece(finish_reason=first(choice, "finish_reason", "finishReason"), error=choice.get("error"))
    said = parsed(choice.get("message"))
    if isinstance(said, dict):
        # As a part, the text is never read as JSON: it may be a structured answer.
        literal = {"content": [{"type": "text", "text": said["content"]}]} if _is_text(said.get("content")) else {}
        piece.said = {"role": "assistant"} | {key: inner for key, inner in said.items() if inner is not None} | literal
    elif isinstance(delta := choice.get("delta"), dict):
        content = delta.get("content") or delta.get("refusal") or dig(delta, "audio", "transcript")
        piece.text, piece.said = (content, None) if isinstance(content, str) else ("", content)
        fragments = delta.get("tool_calls") or listed(delta.get("function_call"))
        piece.calls, piece.streamed = [ToolCall.of(one, whole=False) for one in fragments], True
    else:
        piece.text, piece.said = (choice["text"], None) if _is_text(choice.get("text")) else ("", said)
    return piece


def _is_text(value: object) -> bool:
    return isinstance(value, str) and bool(value)
