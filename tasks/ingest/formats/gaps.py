"""Fill what a tracer left out of a call from the rest of its trace: history, the system prompt and the answer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

from afterword.core.dialects import Reply, Request
from afterword.core.messages import Message, last_user_turn, query_of, system_of
from afterword.tasks.ingest.dialects import chat_messages
from afterword.tasks.ingest.formats.reports import Span, output_text, system_text, tool_result

Above = Mapping[Span, list[Span]]
"""Each span's ancestors, nearest first."""

# LangSmith's tracer for the Claude Agent SDK writes this for the input of every turn but the first.
_LOST_INPUT = [{"role": "user", "content": "role"}]


@dataclass(eq=False)
class Call:
    span: Span
    request: Request
    reply: Reply


def fill_gaps(calls: Sequence[Call], above: Above) -> None:
    """`calls` are in the order in which they began."""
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
