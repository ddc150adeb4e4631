"""The ways to ask a model, and where the body of each takes contexts."""

from collections.abc import Sequence
from typing import Any

from afterword.core.contexts import Context
from afterword.serving.placing import Dialect, field_of, placed, preceded, role_of
from afterword.settings.layout import Layout

Body = dict[str, Any]


def with_contexts(dialect: Dialect, body: Body, contexts: Sequence[Context], layout: Layout) -> Body:
    if dialect == "responses":
        return _responses(body, contexts, layout)
    if dialect == "anthropic" and continued_id(body):
        return {**body, "messages": _in_thread(body["messages"], contexts, layout)}
    if dialect == "anthropic":
        system, messages = _under_system(body.get("system"), body["messages"], contexts, layout, dialect)
        return {**body, "messages": messages, **({"system": system} if system else {})}
    return {**body, "messages": placed(body["messages"], contexts, layout, dialect)}


def conversation_id(body: Body) -> str | None:
    """Of a conversation that the provider holds."""
    conversation = body.get("conversation") or None
    return conversation if isinstance(conversation, str) else field_of(conversation, "id")


def continued_id(body: Body) -> str | None:
    """The name under which the provider holds the turns before this call."""
    earlier = body.get("previous_response_id") or field_of(body.get("thread"), "previous_message_id")
    return earlier or conversation_id(body)


def _in_thread(messages: Sequence[Any], contexts: Sequence[Context], layout: Layout) -> list[Any]:
    """Anthropic's thread keeps its first system prompt and its earlier contexts. Only a user's new turn takes more."""
    block, turns = _under_system(
        None, messages, contexts, layout.model_copy(update={"examples_as": "block"}), "anthropic"
    )
    asked = [place for place, turn in enumerate(turns) if role_of(turn) == "user"]
    if block and asked:
        turns[asked[-1]] = preceded(turns[asked[-1]], block, "anthropic")
    return turns


def _responses(body: Body, contexts: Sequence[Context], layout: Layout) -> Body:
    """Where the provider holds the history, example turns would land in the middle of it, so they form a block."""
    given = body.get("input") or []
    items = [{"role": "user", "content": given}] if isinstance(given, str) else list(given)
    if continued_id(body):
        layout = layout.model_copy(update={"examples_as": "block"})
    # After a tool's result, the provider holds the user's turn with its sources, but not the earlier instructions.
    turn = [] if "user" in map(role_of, items) else [{"role": "user", "content": ""}]
    instructions, items = _under_system(body.get("instructions"), items + turn, contexts, layout, "responses")
    return {
        **body,
        "input": items[: len(items) - len(turn)],
        **({"instructions": instructions} if instructions else {}),
    }


def _under_system(
    system: Any, messages: Sequence[Any], contexts: Sequence[Context], layout: Layout, dialect: Dialect
) -> tuple[Any, list[Any]]:
    """For an API that takes the system prompt apart from the messages."""
    first, *rest = placed([{"role": "system", "content": system or ""}, *messages], contexts, layout, dialect)
    return first["content"], rest
