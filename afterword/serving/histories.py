"""The earlier turns of conversations that the provider holds, and that a call therefore does not repeat."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from afterword.core.dialects import Reply, Request
from afterword.core.messages import SYSTEM_ROLES, logged_request, system_of
from afterword.serving.memory import Memory
from afterword.serving.recent import QUICK_BYTES, Search

_REMEMBERED_RESPONSES = 1000


class Histories:
    def __init__(self, inbox: Path) -> None:
        self._inbox = inbox
        self._known: Memory[tuple[str | None, str], Request] = Memory(_REMEMBERED_RESPONSES)

    def remember(self, tenant: str | None, name: str, asked: Request, reply: Reply) -> None:
        self._known[tenant, name] = _answered(asked, reply)

    def completed(self, tenant: str | None, name: str, asked: Request) -> Request:
        """Anthropic also holds the system prompt and the tools. OpenAI takes them anew with each call."""
        earlier = self._known.get((tenant, name)) or self._recorded(tenant, name)
        if asked.api == "anthropic":
            tools = {"tools": earlier.parameters["tools"]} if "tools" in earlier.parameters else {}
            return replace(asked, messages=earlier.messages + asked.messages, parameters=tools | asked.parameters)
        own = asked.messages
        start = next((place for place, one in enumerate(own) if one["role"] not in SYSTEM_ROLES), len(own))
        turns = [one for one in earlier.messages if one.get("role") not in SYSTEM_ROLES]
        return replace(asked, messages=own[:start] + turns + own[start:])

    def _recorded(self, tenant: str | None, name: str) -> Request:
        """Another process may have seen them."""
        for event in Search(self._inbox, "response_id", name, QUICK_BYTES):
            if event.get("tenant") == tenant:
                facts: dict[str, Any] = event.get("metadata", {})
                messages = logged_request(event["query"], event.get("messages"))
                if event.get("system") and not system_of(messages):
                    messages = [{"role": "system", "content": event["system"]}, *messages]
                reply = Reply(event.get("response"), facts.get("tool_calls", []))
                return _answered(Request(messages, parameters=facts.get("request", {})), reply)
        return Request([])


def _answered(asked: Request, reply: Reply) -> Request:
    return replace(asked, messages=[*asked.messages, reply.message or {"role": "assistant", "content": ""}])
