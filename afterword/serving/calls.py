"""One call to a model, as the wrapper and the proxy see it: add contexts, watch the answer, record it."""

from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

from afterword.messages import SYSTEM_ROLES, Message, logged_request
from afterword.serving.background import Forkable
from afterword.serving.dialects import Body, Dialect, Reply
from afterword.serving.memory import Memory
from afterword.serving.moderation import Moderator
from afterword.serving.problems import Problems
from afterword.serving.prompt import Prompt
from afterword.serving.recent import QUICK_BYTES, Search
from afterword.serving.request import name_from
from afterword.serving.values import plain

if TYPE_CHECKING:
    from afterword.serving.client import Afterword

OPTIONS_FIELD = "afterword"

# What a provider answers to a prompt that is too long, or whose turns its template does not allow.
_REFUSED = (400, 413, 422)
_REMEMBERED_RESPONSES = 1000
_PREPARING = "add contexts to a call, and passed it on unchanged"
_RECORDING = "record a call"


class Calls(Forkable):
    """Nothing here raises: whatever fails is reported, and the call goes on as the app made it."""

    def __init__(
        self, afterword: "Afterword", problems: Problems, inbox: Path, moderator: Moderator | None = None
    ) -> None:
        super().__init__()
        self.moderator = moderator
        self.problems = problems
        self.abandoned: deque[Call] = deque()
        """Streams dropped unfinished. A finaliser may run in the middle of a write, so it only leaves them here."""
        self.streaming: WeakValueDictionary[int, Call] = WeakValueDictionary()
        self._afterword = afterword
        self._inbox = inbox
        self._histories: Memory[tuple[str | None, str], list[Message]] = Memory(_REMEMBERED_RESPONSES)

    def begin(self, dialect: Dialect, body: Body, defaults: Mapping[str, Any], options: object) -> "Call":
        with self.problems.surviving(_PREPARING):
            chosen: Any = {"user_id": body.get("safety_identifier") or body.get("user") or None, **defaults}
            chosen |= plain(options or {})
            if thread := _conversation_id(body):
                chosen.setdefault("session_id", thread)
            messages = dialect.messages(body)
            if earlier := body.get("previous_response_id") or thread:
                history = self._history(name_from("tenant", chosen.get("tenant")), earlier)
                start = next((i for i, m in enumerate(messages) if m["role"] not in SYSTEM_ROLES), len(messages))
                messages[start:start] = history
            if messages:
                prompt = self._afterword.compose(messages, **chosen)
                return Call(self, dialect, body, dialect.composed(body, prompt) if prompt.contexts else body, prompt)
        return Call(self, dialect, body, body, None)

    def record(self, call: "Call", prompt: Prompt) -> None:
        reply, tool_calls = call.reply, list(call.reply.tool_calls.values())
        with self.problems.surviving(_RECORDING):
            facts = {
                "request": {name: value for name, value in call.dialect.request(call.original).items() if value},
                "tool_calls": tool_calls,
                "finish_reason": None if reply.error else reply.finish_reason or "interrupted",
                "error": reply.error,
                "usage": reply.usage,
                "response_id": reply.id,
            }
            text = None if reply.error else reply.text or ("" if tool_calls else None)
            metadata = {name: value for name, value in facts.items() if value}
            self._afterword.record(prompt, text, model=call.original.get("model") or None, metadata=metadata)
            if call.dialect.conversation_field == "input" and not reply.error:
                history = _continued(prompt.request.messages, text, tool_calls)
                for name in filter(None, (reply.id, _conversation_id(call.original))):
                    self._histories[prompt.request.scope.tenant, name] = history

    def finish_abandoned(self) -> None:
        for _ in range(len(self.abandoned)):
            self.abandoned.popleft().finish()

    def close(self) -> None:
        """Record the streams that the app still holds, as far as it has read them."""
        self.abandoned.extend(call for held in self.streaming.valuerefs() if (call := held()))
        self.finish_abandoned()

    def forked(self) -> None:
        """The parent records its own streams."""
        super().forked()
        for call in [*self.abandoned, *self.streaming.values()]:
            call.finished = True

    def _history(self, tenant: str | None, name: str) -> list[Message]:
        """The turns that the provider holds: from memory, or from the inbox if another process saw them."""
        if (known := self._histories.get((tenant, name))) is not None:
            return known
        for event in Search(self._inbox, "response_id", name, QUICK_BYTES):
            if event.get("tenant") == tenant:
                asked = logged_request(event["query"], event.get("messages"))
                return _continued(asked, event.get("response"), event.get("metadata", {}).get("tool_calls"))
        return []


@dataclass
class Call:
    """Send `body`. Without a `prompt`, nothing is recorded."""

    calls: Calls
    dialect: Dialect
    original: Body
    body: Body
    prompt: Prompt | None
    reply: Reply = field(default_factory=Reply)
    finished: bool = False

    @property
    def id(self) -> str | None:
        return self.prompt.id if self.prompt else None

    def falls_back(self, status: object) -> bool:
        """After a failure with this HTTP status, whether to send `body` again, which is then the app's own."""
        if status not in _REFUSED or self.prompt is None or self.body is self.original:
            return False
        self.calls.problems.warn(f"The model refused a prompt with contexts (HTTP {status}); it is sent without them.")
        self.body, self.prompt = self.original, replace(self.prompt, contexts=[], arm="failed")
        return True

    def observe(self, piece: Callable[[], Any]) -> None:
        """`piece` returns a whole answer, or one event of a stream."""
        try:
            self.dialect.read(self.reply, plain(piece()))
        except Exception as error:
            self.calls.problems.report(_RECORDING, error)
        if self.reply.whole:  # An app may stop reading here, and give feedback at once.
            self.finish()

    def finish(self, error: BaseException | str | None = None) -> None:
        """Only the kind of an error is kept, since its message may quote a key."""
        if self.finished or self.prompt is None:
            return
        self.finished = True
        if isinstance(error, str | Exception):
            self.reply.error = error if isinstance(error, str) else type(error).__name__
        self.calls.record(self, self.prompt)


def _conversation_id(body: Body) -> str | None:
    conversation = plain(body.get("conversation") or None)
    return conversation.get("id") if isinstance(conversation, dict) else conversation


def _continued(asked: list[Message], text: str | None, tool_calls: list[Body] | None) -> list[Message]:
    said = {"role": "assistant", "content": text} | ({"tool_calls": tool_calls} if tool_calls else {})
    return [*(message for message in asked if message.get("role") not in SYSTEM_ROLES), said]
