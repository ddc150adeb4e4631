"""One call to a model, as the adapters and the proxy see it: add contexts, watch the answer, record it."""

import time
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Protocol, TypeVar
from weakref import WeakValueDictionary

from afterword.core.dialects import DecodeError, Reply, Stream
from afterword.core.dialects import Request as Asked
from afterword.serving.apis import Body, continued_id, conversation_id, with_contexts
from afterword.serving.background import Forkable
from afterword.serving.conversations import read_body
from afterword.serving.histories import Histories
from afterword.serving.moderation import Moderator
from afterword.serving.placing import Dialect, field_of
from afterword.serving.problems import Problems
from afterword.serving.prompt import Prompt
from afterword.serving.request import Request
from afterword.serving.values import storable

OPTIONS_FIELD = "afterword"

# What a provider answers to a prompt that is too long, or whose turns its template does not allow.
_REFUSED = (400, 413, 422)
_BACKGROUND_SECONDS = 3600
_PREPARING = "add contexts to a call, and passed it on unchanged"
_RECORDING = "record a call"

Result = TypeVar("Result")


class Record(Protocol):
    def __call__(
        self, prompt: Prompt, response: str | None, *, model: str | None, metadata: Mapping[str, Any]
    ) -> str: ...


def facts_of(reply: Reply) -> Body:
    """What `metadata` keeps of a reply. A provider's words for an error may quote a key, so they are left out."""
    facts = {
        "tool_calls": reply.tool_calls,
        "finish_reason": None if reply.error else reply.finish_reason,
        "error": reply.error and "the model reported an error",
        "usage": reply.usage,
        "response_id": reply.id,
    }
    return {name: value for name, value in facts.items() if value}


def text_in(reply: Reply) -> str | None:
    return None if reply.error else reply.text or ("" if reply.tool_calls else None)


class Calls(Forkable):
    """Nothing here raises: whatever fails is reported, and the call goes on as the app made it."""

    def __init__(
        self,
        compose: Callable[[list[Request]], list[Prompt]],
        record: Record,
        problems: Problems,
        inbox: Path,
        moderator: Moderator | None = None,
    ) -> None:
        super().__init__()
        self.moderator = moderator
        self.problems = problems
        self.abandoned: deque[Call] = deque()
        """Streams dropped unfinished. A finaliser may run in the middle of a write, so it only leaves them here."""
        self.streaming: WeakValueDictionary[int, Call] = WeakValueDictionary()
        self.background: dict[str, Call] = {}
        """Responses that the provider is still writing, by their ids."""
        self._compose = compose
        self._record = record
        self._histories = Histories(inbox)

    def begin(
        self,
        dialect: Dialect,
        body: Body,
        defaults: Mapping[str, Any],
        options: Any,
        read: Callable[[Dialect, Body], Asked] = read_body,
    ) -> "Call":
        """`options` are this call's own. `read` decodes a body that holds a library's own kinds of argument."""
        with self.problems.surviving(_PREPARING):
            asked, thread = read(dialect, body), conversation_id(body)
            asked.parameters.pop("thread", None)  # A replay must not continue the app's own.
            chosen = {"user_id": _user_in(dialect, body), "session_id": thread, **defaults, **(options or {})}
            request = Request.decoded(asked.messages, chosen)
            if earlier := continued_id(body):
                asked = self._histories.completed(request.scope.tenant, earlier, asked)
                request = replace(request, messages=asked.messages, given=asked.messages)
            if request.messages:
                [prompt] = self._compose([request])
                layout = prompt.layout if prompt.contexts else None
                sent = with_contexts(dialect, body, prompt.contexts, layout) if layout else body
                return Call(self, body, sent, prompt, asked)
        return Call(self, body, body)

    def resumed(self, response_id: object) -> "Call":
        """The call that a response which is fetched belongs to."""
        return self.background.get(str(response_id)) or Call(self, {}, {})

    def record(self, call: "Call", prompt: Prompt, error: str | None) -> None:
        """Each choice is an interaction, so that feedback and the next turn reach the one that the app used."""
        with self.problems.surviving(_RECORDING):
            for choice, stream in sorted(call.choices.items()):
                reply = stream.reply() if call.answered else Reply(finish_reason="interrupted")
                reply.error = error or reply.error
                if choice:
                    reply.id = reply.usage = None
                metadata = {"request": call.asked.recorded(), **facts_of(reply), **({"error": error} if error else {})}
                own = replace(prompt, id=call.id_of(choice) or prompt.id)
                self._record(own, text_in(reply), model=call.asked.model or reply.model, metadata=metadata)
                if (call.asked.api == "responses" or call.original.get("thread")) and not reply.error:
                    for name in filter(None, (reply.id, conversation_id(call.original))):
                        self._histories.remember(prompt.request.scope.tenant, name, call.asked, reply)

    def finish_abandoned(self, *, wait: float = _BACKGROUND_SECONDS) -> None:
        """A background response that has not been fetched in `wait` seconds is recorded without its answer."""
        for _ in range(len(self.abandoned)):
            self.abandoned.popleft().finish()
        for call in self.background.copy().values():
            if time.monotonic() - call.began >= wait:
                call.finish(waits=False)

    def close(self) -> None:
        """Record the streams that the app still holds, as far as it has read them."""
        self.abandoned.extend(call for held in self.streaming.valuerefs() if (call := held()))
        self.finish_abandoned(wait=0)

    def forked(self) -> None:
        """The parent records its own streams."""
        super().forked()
        for call in [*self.abandoned, *self.streaming.values(), *self.background.values()]:
            call.finished = True
        self.background.clear()


@dataclass
class Call:
    """Send `body`. Without a `prompt`, nothing is recorded."""

    calls: Calls
    original: Body = field(repr=False)
    body: Body = field(repr=False)
    prompt: Prompt | None = None
    asked: Asked = field(default_factory=lambda: Asked([]), repr=False)
    choices: dict[int, Stream] = field(default_factory=lambda: defaultdict(Stream, {0: Stream()}))
    began: float = field(default_factory=time.monotonic)
    answered: bool = False
    finished: bool = False

    @property
    def id(self) -> str | None:
        return self.prompt.id if self.prompt else None

    @property
    def reply(self) -> Reply:
        """The first choice, as far as it has come."""
        return self.choices[0].reply()

    @property
    def whole(self) -> bool:
        """Whether the answer itself has said that nothing follows."""
        return self.choices[0].whole

    def id_of(self, choice: int) -> str | None:
        return f"{self.id}-{choice}" if self.id and choice else self.id

    def send(self, attempt: Callable[[Body], Result]) -> Result:
        while True:
            try:
                return attempt(self.body)
            except BaseException as error:
                self._retry_or_raise(error)

    async def send_async(self, attempt: Callable[[Body], Awaitable[Result]]) -> Result:
        while True:
            try:
                return await attempt(self.body)
            except BaseException as error:
                self._retry_or_raise(error)

    def falls_back(self, status: object) -> bool:
        """After a failure with this HTTP status, whether to send `body` again, which is then the app's own."""
        if status not in _REFUSED or self.prompt is None or self.body is self.original:
            return False
        self.calls.problems.warn(f"The model refused a prompt with contexts (HTTP {status}); it is sent without them.")
        self.body, self.prompt = self.original, replace(self.prompt, contexts=[], arm="failed")
        return True

    def observe(self, piece: Callable[[], Any], choice: int = 0) -> None:
        """`piece` returns a whole answer, or one event of a stream."""
        try:
            value = storable(piece())
            for one in field_of(value, "choices") or [None]:
                alone = value if one is None else value | {"choices": [one | {"index": 0}]}
                self.choices[field_of(one, "index") or choice].add(alone)
                self.answered = True
        except Exception as error:
            # Providers add kinds of event, and ask their clients to skip those that they do not know.
            if not (self.answered and isinstance(error, DecodeError)):
                self.calls.problems.report(_RECORDING, error)
        if self.whole:  # An app may stop reading here, and give feedback at once.
            self.finish()

    def finish(self, error: BaseException | str | None = None, *, waits: bool = True) -> None:
        """Only the kind of an error is kept, since its message may quote a key."""
        if self.finished or self.prompt is None:
            return
        if self.original.get("background") and (name := self.reply.id):
            if waits and not self.whole:
                self.calls.background[name] = self
                return
            self.calls.background.pop(name, None)
        self.finished = True
        kind = type(error).__name__ if isinstance(error, Exception) else error if isinstance(error, str) else None
        self.calls.record(self, self.prompt, kind)

    def _retry_or_raise(self, error: BaseException) -> None:
        if not self.falls_back(getattr(error, "status_code", None)):
            self.finish(error)
            raise error


def _user_in(dialect: Dialect, body: Body) -> Any:
    if dialect == "anthropic":
        return field_of(body.get("metadata"), "user_id")
    return body.get("safety_identifier") or body.get("user") or None
