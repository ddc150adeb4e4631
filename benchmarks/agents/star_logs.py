"""STAR's dialogues as an agent's log: an API query is a tool call, and the item that it returns is the result."""

import gzip
import json
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from afterword.core.messages import Message
from benchmarks.common import DATA

SYSTEM = "You are an assistant on the telephone. Ask for what you need, use the tools, and tell the caller the result."
_LOGGED, _ASKED = 400, 150


@dataclass(frozen=True)
class Dialogue:
    id: str
    user_id: str
    messages: list[Message]
    labels: list[str | None]
    """For each message: the API with its argument names, or the reply's label. None for a typed reply or no reply."""


def label_of_calls(calls: Sequence[dict[str, Any]]) -> str:
    functions = (call["function"] for call in calls)
    return " ".join(f"{f['name']}({', '.join(sorted(json.loads(f['arguments'])))})" for f in functions)


@cache
def tools() -> list[dict[str, Any]]:
    """Every request offers all of them, so they do not give the task away."""
    apis = json.loads((DATA / "star" / "apis.json").read_text())
    fields = {name: {field["Name"]: {"type": "string"} for field in api["input"]} for name, api in apis.items()}
    return [
        {"type": "function", "function": {"name": name, "parameters": {"type": "object", "properties": properties}}}
        for name, properties in fields.items()
    ]


@cache
def split(name: str) -> list[Dialogue]:
    """The dialogues of "log", "validation" or "test"."""
    with gzip.open(DATA / "star" / "dialogues.jsonl.gz") as file:
        lines = list(file)
    random.Random(0).shuffle(lines)
    start = {"log": 0, "validation": _LOGGED, "test": _LOGGED + _ASKED}[name]
    return [_dialogue(json.loads(line)) for line in lines[start : start + (_ASKED if start else _LOGGED)]]


def steps(dialogues: Sequence[Dialogue]) -> Iterator[tuple[list[Message], Message, str | None]]:
    """Each request, with the action that followed and its label."""
    for dialogue in dialogues:
        for place, (message, label) in enumerate(zip(dialogue.messages, dialogue.labels, strict=True)):
            if message["role"] == "assistant":
                yield dialogue.messages[:place], message, label


def _dialogue(record: dict[str, Any]) -> Dialogue:
    said: list[tuple[Message, str | None]] = [({"role": "system", "content": SYSTEM}, None)]
    for event in record["Events"]:
        action, call_id = event["Action"], f"call_{len(said)}"
        if action == "utter" and event["Agent"] == "User":
            said.append(({"role": "user", "content": event["Text"]}, None))
        elif action in ("utter", "pick_suggestion") and len(said) > 1:
            said.append(({"role": "assistant", "content": event["Text"]}, event.get("ActionLabel")))
        elif action == "query":
            arguments = {key: str(value).strip('"') for each in event["Constraints"] for key, value in each.items()}
            function = {"name": event["APIName"], "arguments": json.dumps(arguments)}
            calls = [{"id": call_id, "type": "function", "function": function}]
            said.append(({"role": "assistant", "content": None, "tool_calls": calls}, label_of_calls(calls)))
        elif action == "return_item":
            item = {key: value for key, value in event.get("Item", {}).items() if key != "APIName"}
            said.append(({"role": "tool", "tool_call_id": f"call_{len(said) - 1}", "content": json.dumps(item)}, None))
    return Dialogue(str(record["DialogueID"]), record["AnonymizedUserWorkerID"], *map(list, zip(*said, strict=True)))
