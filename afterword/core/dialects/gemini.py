"""Gemini and Vertex AI, and the requests, responses and events of Google's Agent Development Kit."""

from afterword.core.dialects.parameters import json_format
from afterword.core.dialects.shapes import IGNORED, Envelope, Media, Part, ReplyPiece, ToolCall, ToolResult
from afterword.core.values import Body, dig, first, listed, mapping, present, snake_keys

# The older Python clients print the number of the enum.
_REASONS = {1: "stop", 2: "length", 5: "other", 9: "other"} | dict.fromkeys((3, 4, 6, 7, 8), "safety")
_CANDIDATE_KEYS = ("finish_reason", "finishReason", "safety_ratings", "safetyRatings")
_IGNORED = ("executable_code", "code_execution_result", "thought_signature")


def request(body: Body) -> Envelope | None:
    if "contents" not in body or "role" in body:
        return None
    given = snake_keys(body)
    given = snake_keys(mapping(given.get("generation_config")) | mapping(given.get("config"))) | given
    contents = given["contents"]
    if isinstance(contents, list) and not any(dig(one, "role") or dig(one, "parts") for one in contents):
        contents = {"role": "user", "content": contents}
    schema = first(given, "response_json_schema", "response_schema")
    wanted = json_format(schema) if schema or given.get("response_mime_type") == "application/json" else None
    parameters = given | present(response_format=wanted)
    return Envelope(contents, given.get("system_instruction"), parameters, model=given.get("model"))


def part(given: Body) -> Part | None:
    """Its parts have no type: the one key that is set says what they are."""
    if "type" in given:
        return None
    body = {key: value for key, value in snake_keys(given).items() if value is not None}
    if body.get("thought") is True:
        return IGNORED
    if dig(body, "function_call", "name"):
        return ToolCall.of(body["function_call"])
    if isinstance(result := body.get("function_response"), dict):
        return ToolResult(result.get("response"), result.get("id"), result.get("name"))
    if media := snake_keys(mapping(first(body, "inline_data", "file_data"))):
        pictured = str(media.get("mime_type")).startswith("image/")
        return (
            Media.image(media.get("file_uri"), media.get("data"), media["mime_type"])
            if pictured
            else Media({"type": "file"})
        )
    if isinstance(body.get("text"), str) and body.keys() <= {"text", "thought", "thought_signature"}:
        return str(body["text"])
    return IGNORED if body and body.keys() <= {*_IGNORED} else None


def reply(given: Body) -> ReplyPiece | None:
    candidate = mapping(dig(given, "candidates", 0))
    feedback = snake_keys(mapping(first(given, "prompt_feedback", "promptFeedback")))
    answered = "parts" in mapping(candidate.get("content")) or not candidate.keys().isdisjoint(_CANDIDATE_KEYS)
    if not answered and not feedback.get("block_reason"):
        if "role" in given or not (dig(given, "content", "parts") or "usageMetadata" in given):
            return None
        candidate = given
    body, candidate = snake_keys(given), snake_keys(candidate)
    reason = "safety" if feedback.get("block_reason") else first(candidate, "finish_reason", "error_code")
    return ReplyPiece(
        {"role": "assistant", "content": listed(dig(candidate, "content", "parts"))},
        streamed=bool(body.get("partial")),
        final=body.get("partial") is False,
        finish_reason=_REASONS.get(reason) if isinstance(reason, int) else reason,
        id=body.get("response_id"),
        model=body.get("model_version"),
        created=body.get("create_time"),
        usage=body.get("usage_metadata"),
    )
