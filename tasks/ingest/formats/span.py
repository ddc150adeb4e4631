"""A span of a trace, and the one request and reply in all that the spans report of a call."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, TypeVar

from afterword.core.dialects import Reply, Request, finish_reason
from afterword.core.dialects.parameters import repeatable
from afterword.core.messages import Message, query_of, system_of, text_of
from afterword.core.values import first, mapping, parsed
from afterword.tasks.ingest.formats.calls import answer_of, chat_messages, request_of
from afterword.tasks.ingest.rows import Fields, Record, RowError
from afterword.tasks.ingest.values import microseconds

T = TypeVar("T")


@dataclass(eq=False)
class Span:
    id: str
    parent: str | None
    record: Record
    role: str = "other"
    """call, tool, agent, retriever, embedding, trace or other"""
    name: str | None = None
    start: Any = None
    end: Any = None
    inputs: list[Any] = field(default_factory=list)
    """Each telling of its input, in any dialect. The first is preferred where they tell as much."""
    outputs: list[Any] = field(default_factory=list)
    settings: Fields = field(default_factory=dict)
    """What was logged beside them: a call's parameters, `system` and `finish_reason`."""
    fields: Fields = field(default_factory=dict)
    """model, user_id, session_id, tenant and groups. A call takes those that it lacks from the spans around it."""
    metadata: Fields = field(default_factory=dict)

    @property
    def began(self) -> int:
        return microseconds(self.start) if self.start else 0

    @property
    def ended(self) -> int:
        return microseconds(self.end) if self.end else self.began

    def tell(self, inputs: Iterable[Any], outputs: Iterable[Any]) -> None:
        for told, given in ((self.inputs, inputs), (self.outputs, outputs)):
            told += [one for one in given if one not in (None, "", [], {}, "{}", "[]", "null") and one not in told]


def reported_call(reports: Sequence[Span], *, traced: bool = False) -> tuple[Request, Reply]:
    """`reports` are the spans that report one call, the innermost first. Raises RowError."""
    settings = {key: value for span in reversed(reports) for key, value in span.settings.items()}
    requests = _decoded(request_of, reports[0].inputs)
    query = query_of(requests[0].messages).strip()
    outer = [one for span in reports[1:] for one in _decoded(request_of, span.inputs, needed=False)]
    requests += [one for one in outer if query_of(one.messages).strip() == query]
    request = _fullest(requests, settings)
    outputs = [_first_choice(one, settings) for span in reports for one in span.outputs]
    structured = bool(request.response_format)
    replies = _decoded(lambda one: answer_of(one, structured=structured, traced=traced), outputs or [None])
    # The provider's own body marks reasoning and further choices, which a tracer's copy of its text may not.
    reply = max(replies, key=lambda one: (bool(one.message), bool(one.api or one.id or one.usage), not one.bare))
    told = next(filter(None, (one.finish_reason for one in replies)), None)
    reply.finish_reason = reply.finish_reason or told or finish_reason(settings.get("finish_reason"))
    if reply.text == "None" and reply.finish_reason == "tool_calls":  # Python's word for the text that is not there.
        reply.text = None
    if reply.echo and request.api == "chat":
        request.api, request.parameters = "responses", repeatable(settings | reply.echo, "responses", exact=False)
    if not system_of(request.messages) and (system := settings.get("system") or reply.echo.get("instructions")):
        request.messages[:0] = chat_messages({"system": system, "messages": []})
    return request, reply


def output_text(span: Span) -> str:
    replies = _decoded(lambda one: answer_of(one, traced=True), span.outputs, needed=False)
    return next(filter(None, (reply.text for reply in replies)), "").strip()


def input_text(span: Span) -> str:
    requests = _decoded(request_of, span.inputs, needed=False)
    return next(filter(None, (query_of(request.messages) for request in requests)), "")


def system_text(span: Span, query: str) -> str | None:
    """The system prompt that a span was given with this query."""
    requests = _decoded(request_of, span.inputs, needed=False)
    return next(filter(None, (system_of(one.messages) for one in requests if query_of(one.messages) == query)), None)


def tool_result(span: Span) -> Message:
    output = span.outputs[0] if span.outputs else ""
    content = first(mapping(output), "content", "output")
    return {"role": "tool", "name": span.name, "content": text_of(content) or output}


def _decoded(decode: Callable[[Any], T], tellings: Sequence[Any], *, needed: bool = True) -> list[T]:
    """Those that can be read. Where none can and one is `needed`, the first one's error is raised."""
    found, errors = [], []
    for one in tellings:
        try:
            found.append(decode(one))
        except RowError as error:
            errors.append(error)
    if needed and not found:
        raise errors[0]
    return found


def _fullest(requests: Sequence[Request], settings: Fields) -> Request:
    """Limits on a span's attributes cut messages off. Flattening loses calls, and the marks of reasoning."""

    def size(request: Request) -> tuple[int, int, int]:
        said = [one for one in request.messages if one["content"] or one.get("tool_calls")]
        turns = sum(1 for _ in groupby(said, lambda one: one["role"] == "assistant" or id(one)))
        beside_calls = sum(len(one["content"] or "") for one in said if one.get("tool_calls"))
        return turns, sum(len(one.get("tool_calls", ())) for one in said), -beside_calls

    messages = max(requests, key=size).messages
    model = next(filter(None, (one.model for one in requests)), settings.get("model"))
    if own := next((one for one in requests if one.api != "chat"), None):
        return Request(messages, own.api, repeatable(settings, own.api, exact=False) | own.parameters, model)
    parameters = repeatable(settings, "chat", exact=False)
    for one in reversed(requests):
        parameters |= one.parameters
    return Request(messages, "chat", parameters, model)


def _first_choice(output: Any, settings: Fields) -> Any:
    listed = parsed(output) if str(settings.get("n")) not in ("1", "None", "null", "") else None
    return listed[:1] if isinstance(listed, list) else output
