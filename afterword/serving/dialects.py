"""OpenAI's two ways to ask a model, chat completions and Responses, each read as chat messages and a reply."""

from dataclasses import dataclass, field
from typing import Any, Protocol

from afterword.composer import render
from afterword.messages import Message, last_user_turn, text_of
from afterword.serving.prompt import Prompt
from afterword.serving.values import plain

Body = dict[str, Any]


@dataclass
class Reply:
    """What a model has answered so far."""

    pieces: list[str] = field(default_factory=list)
    tool_calls: dict[tuple[int, str | None], Body] = field(default_factory=dict)
    finish_reason: str | None = None
    error: str | None = None
    id: str | None = None
    usage: Body | None = None
    whole: bool = False
    """Whether the answer itself has said that nothing follows."""

    @property
    def text(self) -> str | None:
        return "".join(self.pieces) if self.pieces else None


class Dialect(Protocol):
    conversation_field: str

    def messages(self, body: Body) -> list[Message]: ...

    def request(self, body: Body) -> Body:
        """What a replay needs beside the messages, in the shape of a chat completion."""

    def composed(self, body: Body, prompt: Prompt) -> Body: ...

    def read(self, reply: Reply, piece: Body) -> None:
        """Take in a whole answer, or one event of a stream."""


class ChatCompletions:
    conversation_field = "messages"

    def messages(self, body: Body) -> list[Message]:
        return list(plain(body["messages"]))

    def request(self, body: Body) -> Body:
        fields = {name: plain(body.get(name) or None) for name in ("tools", "tool_choice")}
        return fields | {"response_format": _format(body.get("response_format"))}

    def composed(self, body: Body, prompt: Prompt) -> Body:
        assert prompt.layout is not None
        own = [m if isinstance(m, dict) else plain(m) for m in body["messages"]]
        return {**body, "messages": render(own, prompt.contexts, prompt.layout)}

    def read(self, reply: Reply, piece: Body) -> None:
        reply.id, reply.usage = piece.get("id") or reply.id, piece.get("usage") or reply.usage
        if piece.get("error"):
            reply.error = "the stream reported an error"
        for choice in piece.get("choices") or ():
            if choice.get("index"):
                continue
            said = choice.get("message") or choice.get("delta") or {}
            reply.pieces += filter(None, (text_of(said.get("content")), said.get("refusal")))
            reply.finish_reason = choice.get("finish_reason") or reply.finish_reason
            for place, part in enumerate(said.get("tool_calls") or ()):
                call = _call_for(reply, part, place)
                call["id"] = part.get("id") or call["id"]
                function = part.get("function") or part.get("custom") or {}
                call["function"]["name"] = function.get("name") or call["function"]["name"]
                call["function"]["arguments"] += function.get("arguments") or function.get("input") or ""


class Responses:
    conversation_field = "input"

    def messages(self, body: Body) -> list[Message]:
        messages: list[Message] = []
        for item in _items(body):
            if item.get("type") == "function_call":
                if not messages or messages[-1]["role"] != "assistant":
                    messages.append({"role": "assistant", "content": None})
                messages[-1].setdefault("tool_calls", []).append(_call_of(item))
            elif item.get("type") == "function_call_output":
                messages.append({"role": "tool", "tool_call_id": item["call_id"], "content": text_of(item["output"])})
            elif item.get("role"):
                content = item.get("content")
                parts = [_chat_part(part) for part in content] if isinstance(content, list) else content
                messages.append({"role": item["role"], "content": parts})
        return messages

    def request(self, body: Body) -> Body:
        tools = [_nested(tool, "function") for tool in plain(body.get("tools") or [])]
        wanted = _format(body.get("text_format")) or _nested(plain(body.get("text") or {}).get("format"), "json_schema")
        choice = _nested(plain(body.get("tool_choice") or None), "function")
        return {"tools": tools or None, "tool_choice": choice, "response_format": wanted}

    def composed(self, body: Body, prompt: Prompt) -> Body:
        """Where the provider holds the history, example turns would land in the middle of it, so they form a block."""
        assert prompt.layout is not None
        items, layout = _items(body), prompt.layout
        instructed = bool(body.get("instructions"))
        if body.get("previous_response_id") or body.get("conversation"):
            layout = layout.model_copy(update={"examples_as": "block"})
            items, instructed = items if instructed else [{"role": "system", "content": ""}, *items], True
        if last_user_turn(items) is None:
            # A tool's result: the provider holds the user's turn with its sources, but not the earlier instructions.
            rendered = render([*items, {"role": "user", "content": ""}], prompt.contexts, layout)[:-1]
        else:
            rendered = render(items, prompt.contexts, layout)
        items = [_with_input_parts(item) for item in rendered]
        instructions = items.pop(0)["content"] if instructed else None
        return {**body, "input": items, **({"instructions": instructions} if instructions else {})}

    def read(self, reply: Reply, piece: Body) -> None:
        if piece.get("type") == "response.output_text.delta":
            reply.pieces.append(piece["delta"])
        answer = piece.get("response") or (piece if "output" in piece else {})
        reply.id, status = answer.get("id") or reply.id, answer.get("status")
        if piece.get("type") == "error" or status == "failed":
            reply.error = "the response failed"
        if answer and status not in ("queued", "in_progress"):
            output = answer.get("output") or ()
            parts = [part for item in output if item.get("type") == "message" for part in item.get("content") or ()]
            reply.pieces = [text for part in parts if (text := part.get("text") or part.get("refusal"))] or reply.pieces
            calls = (item for item in output if item.get("type") == "function_call")
            reply.tool_calls = {(index, call["call_id"]): _call_of(call) for index, call in enumerate(calls)}
            reply.usage, reply.whole = answer.get("usage"), status in ("completed", "incomplete", "failed")
            reply.finish_reason = "length" if status == "incomplete" else "tool_calls" if reply.tool_calls else "stop"


def _items(body: Body) -> list[Body]:
    given = body.get("input") or []
    items = [{"role": "user", "content": given}] if isinstance(given, str) else plain(given)
    return [{"role": "system", "content": body["instructions"]}, *items] if body.get("instructions") else items


def _chat_part(part: Body) -> Body:
    if part.get("type") == "input_image" and part.get("image_url"):
        return {"type": "image_url", "image_url": {"url": part["image_url"]}}
    return {"type": "text", "text": part["text"]} if "text" in part else part


def _with_input_parts(item: Body) -> Body:
    if not isinstance(item.get("content"), list):
        return item
    return {**item, "content": [p | {"type": "input_text"} if p.get("type") == "text" else p for p in item["content"]]}


def _tool_call(call_id: str | None, name: str, arguments: str) -> Body:
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def _call_for(reply: Reply, part: Body, place: int) -> Body:
    """The call that a part belongs to. Some providers number all calls alike, or not at all, so a new id starts one."""
    index = place if part.get("index") is None else part["index"]
    known = [call for (number, _), call in reply.tool_calls.items() if number == index]
    if known and (not part.get("id") or known[-1]["id"] in (None, part["id"]) or not _names_tool(part)):
        return known[-1]
    return reply.tool_calls.setdefault((index, part.get("id")), _tool_call(None, "", ""))


def _names_tool(part: Body) -> bool:
    return bool((part.get("function") or part.get("custom") or {}).get("name"))


def _call_of(item: Body) -> Body:
    return _tool_call(item["call_id"], item["name"], item["arguments"])


def _nested(flat: Any, kind: str) -> Any:
    """Responses gives a tool's or a format's fields beside its type; chat completions, under it."""
    if not isinstance(flat, dict) or flat.get("type") != kind or kind in flat:
        return flat
    return {"type": kind, kind: {name: value for name, value in flat.items() if name != "type"}}


def _format(wanted: Any) -> Any:
    """`parse` is given a class where `create` is given a schema."""
    if not isinstance(wanted, type):
        return plain(wanted or None)
    from pydantic import TypeAdapter

    schema = {"name": wanted.__name__, "schema": TypeAdapter(wanted).json_schema()}
    return {"type": "json_schema", "json_schema": schema}
