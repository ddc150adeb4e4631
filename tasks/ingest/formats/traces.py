"""Find the model calls in a trace, whichever product recorded it, and the one among them that answered."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from afterword.core.dialects import Reply, Request
from afterword.core.messages import Message, last_user_turn, query_of, system_of
from afterword.core.values import present
from afterword.tasks.ingest.formats.calls import call_fields, call_rows, chat_messages
from afterword.tasks.ingest.formats.span import Span, input_text, output_text, reported_call, system_text, tool_result
from afterword.tasks.ingest.rows import Fields, Item, Note, Reject, RowError, guarded

Above = Mapping[Span, list[Span]]
"""Each span's ancestors, nearest first."""

# LangSmith's tracer for the Claude Agent SDK writes this for the input of every turn but the first.
_LOST_INPUT = [{"role": "user", "content": "role"}]


@dataclass(eq=False)
class Call:
    span: Span
    request: Request
    reply: Reply


def trace_rows(trace_id: str, spans: Iterable[Span]) -> list[Item]:
    by_id = {span.id: span for span in spans}
    return guarded(next(iter(by_id.values())).record, _rows, trace_id, by_id) if by_id else []


def _rows(trace_id: str, by_id: Mapping[str, Span]) -> Iterator[Item]:
    above = {span: _ancestors(span, by_id) for span in by_id.values()}
    for span in above:
        if "._prepare_" in str(span.name):  # LlamaIndex's tracer takes every method of a model for a call.
            span.role = "other"
    claimed = sorted((span for span in above if span.role == "call"), key=lambda span: span.began)
    claimed = _with_halves_joined(claimed, above)
    if not any(span.inputs for span in claimed) and (whole := _stand_in(trace_id, above)):
        yield from whole
        return
    yield from _passed_over(above, claimed)
    calls: list[Call] = []
    yield from _find_calls(claimed, above, calls)
    if calls:
        _fill_gaps(calls, above)
        yield from _call_rows(trace_id, sorted(calls, key=lambda call: call.span.ended), above)


def _find_calls(claimed: Sequence[Span], above: Above, calls: list[Call]) -> Iterator[Item]:
    """Frameworks report one call at several levels. The innermost report with its text counts, and the rest help."""
    spoken = [span for span in claimed if span.inputs]
    wrappers = {outer for span in spoken for outer in _same_call(above[span])}
    innermost = [span for span in spoken if span not in wrappers]
    wrapped = Counter(outer for span in innermost for outer in _same_call(above[span]))
    for span in innermost:
        reports = [span, *(one for one in _same_call(above[span]) if one.role == "call" and wrapped[one] == 1)]
        try:
            calls.append(Call(span, *reported_call(reports)))
        except RowError as error:
            yield Reject(span.record, f"the model call {span.id} is left out: {error}")
    for span in claimed:
        if span.inputs or span in wrappers or any(one.role == "call" for one in _same_call(above[span])):
            continue
        if spoken and not span.outputs:
            yield Note(span.record, "A model call with neither input nor output was skipped", skipped=True)
        else:
            yield Reject(span.record, f"the model call {span.id} has no messages; turn on the capture of content")


def _passed_over(above: Above, claimed: Sequence[Span]) -> Iterator[Note]:
    """The spans around a call become part of its row."""
    around = {outer for span in claimed for outer in above[span]}
    for span in above:
        if span.role != "call" and span not in around:
            yield Note(span.record, "A span or trace that holds no model call was skipped", skipped=True)


def _with_halves_joined(claimed: Sequence[Span], above: Above) -> list[Span]:
    """Some frameworks report a call's start with its input, and its end with its output."""
    joined: list[Span] = []
    started = None
    for span in claimed:
        if span.outputs and not span.inputs and started and started not in above[span]:
            started.outputs, started.end, started = span.outputs, span.end, None
            continue
        if span.inputs:
            started = None if span.outputs or "error" in span.metadata else span
        joined.append(span)
    return joined


def _stand_in(trace_id: str, above: Above) -> list[Item]:
    """Where no model call has its text, the app's own input and output are the interaction."""
    tops = [span for span, outer in above.items() if span.inputs and _is_top(span, outer)]
    told = [span for span in tops if span.role == "trace" or (span.role in ("other", "agent") and span.outputs)]
    if not told:
        return []
    top = max(told, key=lambda span: (bool(span.outputs), span.role == "trace"))
    answered = [span for span in above if span.role == "call" and span.outputs]
    if answered and not top.outputs:
        top.outputs = max(answered, key=lambda span: span.ended).outputs
    try:
        request, reply = reported_call([top], traced=True)
    except RowError as error:
        return [Reject(top.record, f"the trace {trace_id} has no model call with messages, and {error}")]
    span = replace(top, id=trace_id)
    # Each of the other spans was a part of this one.
    others = [one for one in above if one is not top]
    return list(_call_rows(trace_id, [Call(span, request, reply)], {span: [*others, top]}))


def _is_top(span: Span, outer: Sequence[Span]) -> bool:
    """An agent may run inside spans that only time it."""
    return all(one.role == "trace" or (span.role == "agent" and not one.inputs and one.role != "tool") for one in outer)


def _call_rows(trace_id: str, calls: Sequence[Call], above: Above) -> Iterator[Item]:
    answer = _answering(calls, above)
    questions = [input_text(span) for span in above if span.role == "retriever"]
    shared = {key: value for span in above for key, value in span.fields.items() if key != "model"}
    for call in calls:
        span, outer = call.span, above[call.span]
        fields: Fields = call_fields(call.request, call.reply) | {"session_id": trace_id} | shared
        for around in (*reversed(outer), span):
            fields |= around.fields
        wrapping = _same_call(outer)
        metadata = {key: value for one in (*reversed(wrapping), span) for key, value in one.metadata.items()}
        # A trace's scores name no tenant. They follow their call to one that its metadata names.
        metadata = fields["metadata"] | metadata | present(trace_id=trace_id, tenant=fields.get("tenant"))
        names = [one.id for one in wrapping if one.role == "call" and one not in above[answer.span]]
        if call is answer:
            names = [trace_id, *(one.id for one in outer)]
        elif system_of(call.request.messages) != system_of(answer.request.messages):
            fields["task"] = next((one.name for one in outer if one.role == "agent"), span.name)
        fields |= {"id": span.id, "timestamp": span.start, "metadata": metadata}
        fields |= {"aliases": [*names, metadata.get("response_id")]} | _bare_question(call.request, questions)
        yield from guarded(span.record, call_rows, span.record, call.request, call.reply, fields)


def _answering(calls: Sequence[Call], above: Above) -> Call:
    """The call whose text is the trace's output, so not a judge that ran after it; else the top agent's last."""
    tops = {
        one for call in calls for one in above[call.span][-2:] if all(o.role == "trace" for o in above.get(one, ()))
    }
    outputs = set(map(output_text, tops)) if calls[1:] else set()

    def claim(call: Call) -> tuple[bool, bool, bool]:
        text = (call.reply.text or "").strip()
        return bool(text) and text in outputs, not any(one.role == "tool" for one in above[call.span]), bool(text)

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


def _bare_question(request: Request, questions: Sequence[str]) -> Fields:
    """Where the user message is a filled template, the query is what the retriever was asked."""
    asked = query_of(request.messages)
    question = next((text for text in questions if text and text in asked and 2 * len(text) < len(asked) - 100), None)
    return present(query=question)


def _fill_gaps(calls: Sequence[Call], above: Above) -> None:
    """Take what a tracer left out of a call from the rest of its trace. `calls` are in the order they began."""
    _continue_conversations(calls, [span for span in above if span.role == "tool"])
    for call in calls:
        _inherit_system(call.request.messages, above[call.span][:1])
    _answer_last(calls, above[calls[-1].span])


def _continue_conversations(calls: Sequence[Call], tools: Sequence[Span]) -> None:
    """A request goes on from the call before where the provider holds the history, or the tracer has lost some."""
    made: dict[str | None, Call] = {}
    said = {calls[0]: [calls[0].reply.message]}
    for last, call in pairwise(calls):
        made |= {one["id"]: last for one in last.reply.tool_calls if one["id"]}
        asked, said[call] = call.request.messages, [call.reply.message]
        results = _latest_results(asked)
        before = made.get(results[0].get("tool_call_id") if results else None, last)
        if asked == _LOST_INPUT:
            results = [tool_result(tool) for tool in tools if before.span.began <= tool.began < call.span.began]
            if not results:  # Each block of one reply has a span.
                call.request.messages, said[call] = list(before.request.messages), said[before] + said[call]
                continue
        elif not results or not _lacks_history(asked, before):
            continue
        elif last_user_turn(asked) is not None:  # Without the calls, all rounds' results stand together.
            results = results[-len(before.reply.tool_calls) :]
        call.request.messages = chat_messages([*before.request.messages, *said[before], *results])


def _latest_results(messages: Sequence[Message]) -> list[Message]:
    others = [place for place, message in enumerate(messages) if message["role"] != "tool"]
    return list(messages[others[-1] + 1 if others else 0 :])


def _lacks_history(messages: list[Message], before: Call) -> bool:
    if last_user_turn(messages) is None:
        return True
    has_lost_calls = bool(before.reply.tool_calls) and not any(message.get("tool_calls") for message in messages)
    return has_lost_calls and query_of(messages) == query_of(before.request.messages)


def _inherit_system(messages: list[Message], parents: Sequence[Span]) -> None:
    """Agents report their instructions, and their calls only the conversation."""
    for parent in parents if not system_of(messages) else ():
        if system := system_text(parent, query_of(messages)):
            messages.insert(0, {"role": "system", "content": system})


def _answer_last(calls: Sequence[Call], outer: Sequence[Span]) -> None:
    """Some tracers log no output for a streamed call. The app's own output, if no other call gave it, is the last's."""
    last = calls[-1]
    if last.span.outputs or last.reply.message or "error" in last.span.metadata:
        return
    if any(one.role == "tool" for one in outer):
        return
    text = next(filter(None, map(output_text, reversed(outer[-2:]))), "")
    if text and not text.startswith(("{", "[")) and all(text != (call.reply.text or "").strip() for call in calls):
        last.reply.text = text
