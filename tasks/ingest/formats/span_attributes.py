"""What a span's attributes and events say of a model call, in whichever conventions they follow."""

from collections.abc import Sequence
from typing import Any

from afterword.core.dialects.otel import CHOICE, nested
from afterword.core.dialects.parameters import json_format
from afterword.core.values import dig, first, listed, mapping, present
from afterword.tasks.ingest.formats.calls import owners_in, usage_in
from afterword.tasks.ingest.formats.span import Span
from afterword.tasks.ingest.rows import Fields

# Each row names one thing as OpenTelemetry's GenAI conventions, OpenInference, OpenLLMetry, the Vercel AI SDK,
# Google's ADK, Pydantic AI and Langfuse's own SDK call it.
_NAMES = {
    "kind": "openinference.span.kind gen_ai.operation.name llm.request.type langfuse.observation.type",
    "inputs": "llm.input_messages gen_ai.input.messages gen_ai.prompt ai.prompt.messages gcp.vertex.agent.llm_request "
    "input.value langfuse.observation.input traceloop.entity.input request_data",
    "outputs": "llm.output_messages gen_ai.output.messages gen_ai.completion gcp.vertex.agent.llm_response "
    "output.value langfuse.observation.output traceloop.entity.output gen_ai.tool.call.result response_data",
    "parameters": "gen_ai.request llm.invocation_parameters langfuse.observation.model.parameters",
    "system": "gen_ai.system_instructions",
    "tools": "gen_ai.tool.definitions gen_ai.request.functions llm.request.functions ai.prompt.tools llm.tools",
    "finish_reason": "gen_ai.response.finish_reasons gen_ai.response.finish_reason llm.finish_reason "
    "llm.response.finish_reason ai.response.finishReason",
    "n": "gen_ai.request.choice.count",
    "response_format": "gen_ai.request.structured_output_schema",
    "model": "llm.model_name gen_ai.response.model gen_ai.request.model ai.model.id langfuse.observation.model.name",
    "user_id": "user.id enduser.id langfuse.user.id traceloop.association.properties.user_id "
    "ai.telemetry.metadata.userId",
    "session_id": "gen_ai.conversation.id session.id langfuse.session.id traceloop.association.properties.session_id "
    "ai.telemetry.metadata.sessionId gcp.vertex.agent.session_id",
    "tenant": "tenant.id",
    "metadata": "metadata traceloop.association.properties ai.telemetry.metadata langfuse.trace.metadata",
    "usage": "llm.token_count gen_ai.usage ai.usage langfuse.observation.usage_details",
    "response_id": "gen_ai.response.id ai.response.id",
}
_PATHS = {thing: [name.split(".") for name in names.split()] for thing, names in _NAMES.items()}
_ROLES = {
    **dict.fromkeys(("llm", "chat", "generate_content", "text_completion", "completion", "generation"), "call"),
    **dict.fromkeys(("chat.completions", "dogenerate", "dostream"), "call"),
    **dict.fromkeys(("tool", "execute_tool", "toolcall"), "tool"),
    **dict.fromkeys(("agent", "invoke_agent"), "agent"),
    **dict.fromkeys(("retriever", "retrieval"), "retriever"),
    **dict.fromkeys(("embedding", "embeddings", "doembed", "embed", "reranker"), "embedding"),
}
_FIELDS = ("model", "user_id", "session_id", "tenant")
_MESSAGE_EVENTS = tuple(f"gen_ai.{role}.message" for role in ("system", "user", "assistant", "tool"))


def describe(span: Span, attributes: Fields, events: Sequence[Fields] = ()) -> None:
    """Add to what the span is known to hold. An event is its attributes, with its name as `event.name`."""
    events = [*events, *(one for one in listed(attributes.get("events")) if isinstance(one, dict))]
    # Some tracers put the attributes that hold text on an event.
    moved = {key: value for event in events for key, value in event.items() if key.startswith("gen_ai.")}
    tree = nested({key: value for key, value in (moved | attributes).items() if value not in (None, "")})
    told = {thing: [value for path in paths if (value := _at(tree, path))] for thing, paths in _PATHS.items()}
    one = {thing: values[0] for thing, values in told.items() if values}
    asked = [event for event in events if event.get("event.name") in _MESSAGE_EVENTS and _says_something(event)]
    choice = next((event for event in events if event.get("event.name") == CHOICE), None)
    span.tell([*told["inputs"], asked], [*told["outputs"], choice, _vercel_reply(tree)])
    if span.role == "other":
        span.role = _role(tree, one.get("kind"), has_messages=bool(asked or _at(tree, ["gen_ai", "prompt"])))
    if span.role == "agent":
        span.name = _at(tree, ["gen_ai", "agent", "name"]) or span.name
    own = owners_in(attributes, *told["metadata"]) | {key: one[key] for key in _FIELDS if key in one}
    span.fields = own | span.fields
    if span.role == "call":
        span.settings = _settings(tree, told, one) | span.settings
        span.metadata = present(usage=usage_in(one.get("usage")), response_id=one.get("response_id")) | span.metadata


def _at(tree: Any, path: Sequence[str]) -> Any:
    for key in path:
        if (tree := mapping(tree).get(key)) is None:
            return None
    return tree


def _says_something(event: Fields) -> bool:
    return bool(first(event, "content", "tool_calls", "gen_ai.event.content"))


def _role(tree: Fields, kind: Any, *, has_messages: bool) -> str:
    kind = str(_at(tree, ["ai", "operationId"]) or "").rpartition(".")[2] or kind
    return _ROLES.get(str(kind).lower(), "call" if has_messages and not kind else "other")


def _vercel_reply(tree: Fields) -> Fields | None:
    response = mapping(_at(tree, ["ai", "response"]) or _at(tree, ["ai", "result"]))
    said = present(content=first(response, "text", "object"), tool_calls=listed(response.get("toolCalls")))
    return {"role": "assistant", **said} if said else None


def _settings(tree: Fields, told: Fields, one: Fields) -> Fields:
    own = mapping(tree.get("model_request_parameters"))
    tools = [
        dig(tool, "tool", "json_schema") or dig(tool, "tool.json_schema") or tool for tool in listed(one.get("tools"))
    ]
    given = {key: value for some in told["parameters"] for key, value in mapping(some).items()}
    if own.get("output_mode") == "native":
        given["response_format"] = json_format(dig(own, "output_object", "json_schema"))
    return given | present(
        tools=tools or [*listed(own.get("function_tools")), *listed(own.get("output_tools"))],
        finish_reason=dig(listed(one.get("finish_reason")), 0),
        **{key: one.get(key) for key in ("system", "n", "response_format")},
    )
