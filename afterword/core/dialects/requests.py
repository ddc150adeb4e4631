"""Decode a request: its conversation, and its other parameters."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from afterword.core.dialects import anthropic, bedrock, chat, gemini, responses, wrappers
from afterword.core.dialects.conversation import is_spoken, walk
from afterword.core.dialects.parameters import chat_format, chat_tools, repeatable
from afterword.core.dialects.shapes import Envelope
from afterword.core.messages import SYSTEM_ROLES, Message, text_of, without_reasoning
from afterword.core.values import Body, dig, first, malformed_as, mapping, parsed, plain, present, unquoted

_ENVELOPES = (gemini.request, bedrock.request, responses.request, anthropic.request, chat.request)
_APIS = {"chat": chat.request, "responses": responses.envelope, "anthropic": anthropic.envelope}
_DEFINITION_KEYS = {"parameters", "input_schema", "function_declarations", "toolSpec"}


@dataclass
class Request:
    messages: list[Message]
    """In the shape of chat completions, the system prompt first, and without reasoning."""
    api: str = "chat"
    """chat, responses or anthropic. The parameters of any other dialect are converted to chat's."""
    parameters: Body = field(default_factory=dict)
    """What a replay sends beside the model and the conversation, in the dialect of `api`."""
    model: str | None = None

    @property
    def tools(self) -> list[Body]:
        return chat_tools(first(self.parameters, "tools", "functions"))

    @property
    def response_format(self) -> Body | None:
        nested = dig(self.parameters, "text", "format") or dig(self.parameters, "output_config", "format")
        return chat_format(first(self.parameters, "response_format", "text_format", "output_format") or nested)

    def recorded(self) -> Body:
        """As an interaction keeps it in `metadata.request`."""
        return self.parameters | {"api": self.api}


def decode_request(value: Any, api: str | None = None) -> Request:
    """Take a body, messages or text: as values, as JSON text or as a library's objects.

    Give `api` for a body that is known to have been sent to that API. Raises DecodeError.
    """
    with malformed_as("the messages are malformed"):
        envelope, exact = _envelope(plain(value), api)
        system = "\n".join(text_of(one["content"]) for one in walk(envelope.system, "system"))
        turns = [*([{"role": "system", "content": system}] if system else []), *walk(envelope.messages, "user")]
    messages, tools = _well_formed(turns)
    parameters = repeatable(present(tools=tools) | envelope.parameters, envelope.api, exact=exact)
    return Request(messages, envelope.api, parameters, envelope.model if isinstance(envelope.model, str) else None)


def _envelope(value: Any, api: str | None) -> tuple[Envelope, bool]:
    """Also whether it is a body as an API takes it."""
    body = parsed(value)
    if isinstance(body, dict):
        for read in (_APIS[api],) if api else _ENVELOPES:
            if envelope := read(body):
                return envelope, envelope.parameters is body and bool(api or isinstance(body.get("model"), str))
        if not is_spoken(body) and (inner := wrappers.question_in(body)) is not None:
            envelope, exact = _envelope(inner, None)
            envelope.system = envelope.system or first(body, "system", "system_prompt", "instructions")
            envelope.parameters, envelope.model = envelope.parameters or body, envelope.model or body.get("model")
            return envelope, exact
    return Envelope(unquoted(value) if body is value else body), False


def _well_formed(turns: Iterable[Message]) -> tuple[list[Message], list[Body]]:
    """Make a conversation that an API accepts, and return the tool definitions that were logged as messages."""
    messages: list[Message] = []
    tools: list[Body] = []
    waiting: list[Body] = []
    for place, turn in enumerate(turns):
        if turn.get("typed") and not waiting:
            turn = {"role": "user", "content": turn["typed"]}
        role = turn["role"]
        if role == "assistant":
            waiting = _add_reply(messages, turn, place) or waiting
        elif role == "tool" and _is_definition(turn, awaited=bool(waiting)):
            tools.append(mapping(turn["content"]))
        elif role in ("user", *SYSTEM_ROLES):
            waiting = []
            if role == "user" or turn not in messages[:2]:  # Pydantic AI repeats its instructions with each request.
                messages.append(turn)
        elif role == "tool" or waiting or turn.get("tool_call_id"):  # Some tracers give the tool's name as the role.
            messages.append(_result(turn, waiting))
        else:
            messages.append(turn | {"role": "user"})
    return messages, tools


def _add_reply(messages: list[Message], turn: Message, place: int) -> list[Body]:
    """Parallel calls that are listed one by one become one message. Return the calls that now await a result."""
    for number, call in enumerate(turn.get("tool_calls", ())):
        call["id"] = call["id"] or f"call_{place}_{number}"
    if turn["content"]:
        turn["content"] = without_reasoning(turn["content"]) or (None if turn.get("tool_calls") else "")
    if turn.get("tool_calls") and not turn["content"] and dig(messages, -1, "role") == "assistant":
        messages[-1].setdefault("tool_calls", []).extend(turn["tool_calls"])
    else:
        messages.append(turn)
    return list(messages[-1].get("tool_calls", ()))


def _result(turn: Message, waiting: list[Body]) -> Message:
    """A result with no id answers the first waiting call of its tool."""
    name, own = turn.get("name") or turn["role"], turn.get("tool_call_id")
    if own:
        call = next((call for call in waiting if call["id"] == own), None)
    else:
        call = next((call for call in waiting if call["function"]["name"] == name), dig(waiting, 0))
    if call:
        waiting.remove(call)
    return {"role": "tool", "content": turn["content"], **present(tool_call_id=own or dig(call, "id"))}


def _is_definition(turn: Message, *, awaited: bool) -> bool:
    """Langfuse's handler for LangChain appends the tools that a model was offered to its messages."""
    if turn.get("tool_call_id") or not (tool := mapping(turn["content"])):
        return False
    if tool.get("type") == "function" and dig(tool, "function", "name"):
        return True
    return not awaited and ("type" in tool or not _DEFINITION_KEYS.isdisjoint(tool)) and not turn.get("name")
