"""Find the model calls in a trace, whichever product recorded it, and the one among them that answered."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from afterword.messages import SYSTEM_ROLES, Message, query_of, text_of
from afterword.tasks.ingest.dialects import reply_in
from afterword.tasks.ingest.reading.times import microseconds
from afterword.tasks.ingest.rows import Fields, Item, Record, Reject, Row, dig, guarded, present


@dataclass(eq=False)
class Span:
    id: str
    parent: str | None
    record: Record
    role: str = "other"
    """call, tool, agent, retriever or other"""
    name: str | None = None
    start: Any = None
    end: Any = None
    messages: list[Message] = field(default_factory=list)
    """A call's request."""
    output: Any = None
    question: str | None = None
    """What a retriever searched for."""
    fields: Fields = field(default_factory=dict)
    """model, user_id, session_id and tenant. A call takes those that it lacks from the spans around it."""
    metadata: Fields = field(default_factory=dict)


def trace_rows(trace_id: str, spans: Iterable[Span]) -> list[Item]:
    by_id = {span.id: span for span in spans}
    return guarded(next(iter(by_id.values())).record, _rows, trace_id, by_id) if by_id else []


def _rows(trace_id: str, by_id: Mapping[str, Span]) -> Iterator[Item]:
    above = {span: _ancestors(span, by_id) for span in by_id.values()}
    claimed = [span for span in by_id.values() if span.role == "call"]
    spoken = [span for span in claimed if span.messages]
    # Frameworks report one call at several levels. Only the innermost report with its text counts.
    wrappers = {outer for span in spoken for outer in _same_call(above[span])}
    calls = sorted((span for span in spoken if span not in wrappers), key=lambda span: _time(span.end or span.start))
    for span in claimed:
        mute = not span.messages and span not in wrappers and not any(s.role == "call" for s in _same_call(above[span]))
        if mute:
            yield Reject(span.record, f"the model call {span.id} has no messages; turn on the capture of content")
    if not calls:
        return
    reports = {span: [span, *(one for one in _same_call(above[span]) if one.role == "call")] for span in calls}
    replies = {span: next(filter(None, (reply_in(one.output) for one in reports[span])), None) for span in calls}
    answer = _answering(calls, replies, above)
    questions = [span.question for span in by_id.values() if span.question]
    shared = {key: value for span in by_id.values() for key, value in span.fields.items() if key != "model"}
    for span in calls:
        fields = {"session_id": trace_id} | shared
        for around in (*reversed(above[span]), span):
            fields |= around.fields
        wrapping = _same_call(above[span])
        metadata = {key: value for one in (*reversed(wrapping), span) for key, value in one.metadata.items()}
        names = [one.id for one in wrapping if one.role == "call" and one not in above[answer]]
        if span is answer:
            names = [trace_id, *(one.id for one in above[span])]
        elif _system(span) != _system(answer):
            fields["task"] = next((one.name for one in above[span] if one.role == "agent"), span.name)
        fields |= {"id": span.id, "timestamp": span.start, "messages": span.messages, "reply": replies[span]}
        fields |= {"metadata": metadata | {"trace_id": trace_id}, "aliases": [*names, metadata.get("response_id")]}
        yield Row("call", fields | _bare_question(span, questions), span.record)


def _answering(calls: Sequence[Span], replies: Mapping[Span, Message | None], above: Mapping[Span, list[Span]]) -> Span:
    """The call whose text is the trace's output, so not a judge that ran after it; else the top agent's last."""
    roots = {above[span][-1] for span in calls if above[span]}
    outputs = {text_of(dig(reply_in(root.output), "content")).strip() for root in roots}

    def claim(span: Span) -> tuple[bool, bool, bool]:
        text = text_of(dig(replies[span], "content")).strip()
        return bool(text) and text in outputs, not any(one.role == "tool" for one in above[span]), bool(text)

    return max(reversed(calls), key=claim)


def _ancestors(span: Span, by_id: Mapping[str, Span]) -> list[Span]:
    """Nearest first."""
    found: dict[Span, None] = {span: None}
    while (parent := by_id.get(span.parent or "")) and parent not in found:
        found[span := parent] = None
    return list(found)[1:]


def _same_call(ancestors: Sequence[Span]) -> Sequence[Span]:
    """A call made by a tool or by another agent is a call of its own."""
    return ancestors[: next((at for at, one in enumerate(ancestors) if one.role in ("tool", "agent")), None)]


def _bare_question(span: Span, questions: Sequence[str]) -> Fields:
    """Where the user message is a filled template, the query is what the retriever was asked."""
    asked = query_of(span.messages)
    question = next((text for text in questions if text in asked and 2 * len(text) < len(asked) - 100), None)
    return present(query=question)


def _system(span: Span) -> list[Any]:
    return [message["content"] for message in span.messages if message["role"] in SYSTEM_ROLES]


def _time(value: Any) -> int:
    return microseconds(value) if value else 0
