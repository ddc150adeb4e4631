"""Write a conversation and its parameters as the body of a request to one of three APIs."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from afterword.core.dialects import Request
from afterword.core.dialects.parameters import repeatable
from afterword.core.messages import SYSTEM_ROLES, Message, system_of, text_of
from afterword.core.values import Body, dig, mapping, present

_NO_ARGUMENTS = {"type": "object", "properties": {}}


def conversation_in(api: str, messages: Sequence[Message]) -> Body:
    """`messages` are in the shape of chat completions."""
    messages = list(_with_calls_known(messages))
    if api == "chat":
        return {"messages": messages}
    if api == "responses":
        led = bool(messages) and messages[0].get("role") == "system"
        items = [item for message in messages[led:] for item in _items(message)]
        return {"input": items, **present(instructions=text_of(messages[0].get("content")) if led else None)}
    turns: list[Body] = []
    for message in messages:
        if message.get("role") not in SYSTEM_ROLES and (blocks := list(_blocks(message))):
            role = "assistant" if message.get("role") == "assistant" else "user"
            if not turns or turns[-1]["role"] != role:
                turns.append({"role": role, "content": []})
            turns[-1]["content"] += blocks
    return {"messages": turns, **present(system=system_of(messages))}


def parameters_in(api: str, parameters: Mapping[str, Any], given_in: str) -> Body:
    """Between two APIs, only what both have is kept."""
    if api == given_in:
        return dict(parameters)
    chat = repeatable(dict(parameters), "chat", exact=False) | present(
        max_tokens=parameters.get("max_completion_tokens"),
        response_format=Request([], given_in, dict(parameters)).response_format,
        reasoning_effort=dig(parameters, "reasoning", "effort"),
    )
    if api == "chat":
        return chat
    functions = [tool["function"] for tool in chat.get("tools", ()) if "function" in tool]
    choice = chat.get("tool_choice") if functions else None
    name, wanted = dig(choice, "function", "name"), chat.get("response_format")
    common = present(temperature=chat.get("temperature"), top_p=chat.get("top_p"))
    if api == "responses":
        schema = dig(wanted, "json_schema")
        return common | present(
            max_output_tokens=chat.get("max_tokens"),
            tools=[{"type": "function", "strict": False, "parameters": _NO_ARGUMENTS, **one} for one in functions],
            tool_choice={"type": "function", "name": name} if name else choice,
            text=wanted and {"format": {"type": "json_schema", **schema} if schema else wanted},
            reasoning=present(effort=chat.get("reasoning_effort")),
        )
    stop, schema = chat.get("stop"), dig(wanted, "json_schema", "schema")
    return common | present(
        max_tokens=chat.get("max_tokens"),
        stop_sequences=[stop] if isinstance(stop, str) else stop,
        tools=[
            present(name=f["name"], description=f.get("description"), input_schema=f.get("parameters") or _NO_ARGUMENTS)
            for f in functions
        ],
        tool_choice={"type": "tool", "name": name} if name else choice and {"type": choice.replace("required", "any")},
        output_config=schema and {"format": {"type": "json_schema", "schema": schema}},
    )


def _with_calls_known(messages: Sequence[Message]) -> Iterator[Message]:
    """Every API refuses a result whose call it has not been shown. Where a log has lost the call, the user gives it."""
    made: set[Any] = set()
    for message in messages:
        made.update(call_id for call_id, _, _ in _calls(message))
        is_stray = message.get("role") == "tool" and message.get("tool_call_id") not in made
        yield {"role": "user", "content": text_of(message.get("content"))} if is_stray else message


def _items(message: Message) -> Iterator[Body]:
    """For the Responses API."""
    role, text = message.get("role"), text_of(message.get("content"))
    if role == "tool":
        yield {"type": "function_call_output", "call_id": message.get("tool_call_id"), "output": text}
    elif images := [{"type": "input_image", "image_url": url} for url in _images(message)]:
        yield {"role": role, "content": [*images, {"type": "input_text", "text": text}]}
    elif text or not message.get("tool_calls"):
        yield {"role": role, "content": text}
    for call_id, name, arguments in _calls(message):
        yield {"type": "function_call", "call_id": call_id, "name": name, "arguments": arguments}


def _blocks(message: Message) -> Iterator[Body]:
    """For Anthropic's Messages API, which takes no empty text."""
    text = text_of(message.get("content"))
    if message.get("role") == "tool":
        yield {"type": "tool_result", "tool_use_id": _plain_id(message.get("tool_call_id")), "content": text}
        return
    for url in _images(message):
        inline = re.fullmatch(r"data:([^;]+);base64,(.*)", url, re.DOTALL)
        source = (
            {"type": "base64", "media_type": inline[1], "data": inline[2]} if inline else {"type": "url", "url": url}
        )
        yield {"type": "image", "source": source}
    if text.strip():
        yield {"type": "text", "text": text}
    for call_id, name, arguments in _calls(message):
        yield {"type": "tool_use", "id": _plain_id(call_id), "name": name, "input": mapping(arguments)}


def _images(message: Message) -> list[str]:
    content = message.get("content")
    return [url for part in content if (url := dig(part, "image_url", "url"))] if isinstance(content, list) else []


def _calls(message: Message) -> Iterator[tuple[Any, Any, str]]:
    for call in message.get("tool_calls") or ():
        arguments = dig(call, "function", "arguments") or "{}"
        text = arguments if isinstance(arguments, str) else json.dumps(arguments)
        yield dig(call, "id"), dig(call, "function", "name"), text


def _plain_id(call_id: object) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", str(call_id))
