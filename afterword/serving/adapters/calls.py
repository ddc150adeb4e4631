"""One call to a model, as the adapters and the proxy see it: add contexts, watch the answer, record it."""

import time
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from anyio import to_thread

from afterword.core.dialects import DecodeError, Reply, Stream
from afterword.core.dialects import Request as Asked
from afterword.core.errors import InputError
from afterword.core.formats import requested_format
from afterword.core.messages import SYSTEM_ROLES, logged_request, system_of
from afterword.core.values import Body
from afterword.serving.adapters.last_id import get_last_id, set_last_id
from afterword.serving.client import Afterword
from afterword.serving.concurrency import BoundedCache, Forkable
from afterword.serving.events import facts_of, text_in
from afterword.serving.inbox import QUICK_BYTES, Search
from afterword.serving.messages import Dialect, field_of, read_body, storable
from afterword.serving.placement import continued_id, conversation_id, with_contexts
from afterword.serving.prompt import Prompt
from afterword.serving.request import Request, check_options

OPTIONS_FIELD = "afterword"

# What a provider answers to a prompt that is too long, or whose turns its template does not allow.
_REFUSED = (400, 413, 422)
_BACKGROUND_SECONDS = 3600
_PREPARING = "add contexts to a call, and passed it on unchanged"
_RECORDING = "record a call"

Result = TypeVar("Result")

_attaching = Forkable()

_REMEMBERED_RESPONSES = 1000


class Calls(Forkable):
    """Only a mistyped option raises. Any other failure is reported, and the call goes on as the app made it."""

    def __init__(self, aw: Afterword) -> None:
        super().__init__()
        self.moderator = aw.moderator
        self.problems = aw.problems
        self.abandoned: deque[Call] = deque()
        """Streams dropped unfinished. A finaliser may run in the middle of a write, so it only leaves them here."""
        self.streaming: WeakValueDictionary[int, Call] = WeakValueDictionary()
        self.background: dict[str, Call] = {}
        """Responses that the provider is still writing, by their ids."""
        self._aw = aw
        self._histories = HostedHistory(aw.versions.source.workspace.inbox)

    @staticmethod
    def of(aw: Afterword) -> "Calls":
        """All the clients that `aw` wraps share one, since a response may be fetched or continued through another."""
        with _attaching.lock:
            calls = aw.calls = aw.calls if isinstance(aw.calls, Calls) else Calls(aw)
        return calls

    def last_id(self) -> str | None:
        return get_last_id()

    def begin(
        self,
        dialect: Dialect,
        body: Body,
        defaults: Mapping[str, Any],
        options: Any,
        read: Callable[[Dialect, Body], Asked] = read_body,
    ) -> "Call":
        """`options` are this call's own. `read` decodes a body that holds a library's own kinds of argument."""
        if not isinstance(options or {}, Mapping):
            raise InputError(f"`{OPTIONS_FIELD}` is of type {type(options).__name__}.", 'Give {"user_id": ...}.')
        check_options(options or ())
        with self.problems.surviving(_PREPARING):
            asked, thread = read(dialect, body), conversation_id(body)
            asked.parameters.pop("thread", None)  # A replay must not continue the app's own.
            chosen = {"user_id": _user_in(dialect, body), "session_id": thread, **defaults, **(options or {})}
            request = Request.decoded(asked.messages, chosen)
            if wanted := requested_format({"request": asked.parameters}):
                request = replace(request, response_format=wanted)
            if earlier := continued_id(body):
                asked = self._histories.completed(request.scope.tenant, earlier, asked)
                request = replace(request, messages=asked.messages, given=asked.messages)
            if request.messages:
                [prompt] = self._aw.compose_requests([request])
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
                self._aw.record(own, text_in(reply), model=call.asked.model or reply.model, metadata=metadata)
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

    @contextmanager
    def failing(self) -> Iterator[None]:
        """Record the call as failed if the block raises. So an error of the moderation hook reaches the app."""
        try:
            yield
        except Exception as error:
            self.finish(error)
            raise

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


def begun(begin: Callable[..., Call], *arguments: Any) -> Call:
    """Begin a call as the latest of this thread or task."""
    call = begin(*arguments)
    set_last_id(call.id)
    return call


async def begun_async(begin: Callable[..., Call], *arguments: Any) -> Call:
    """Composes in a thread, so that the event loop goes on."""
    set_last_id(None)
    call = await to_thread.run_sync(begin, *arguments)
    set_last_id(call.id)
    return call


class HostedHistory:
    """The earlier turns of conversations that the provider holds, and that a call therefore does not repeat."""

    def __init__(self, inbox: Path) -> None:
        self._inbox = inbox
        self._known: BoundedCache[tuple[str | None, str], Asked] = BoundedCache(_REMEMBERED_RESPONSES)

    def remember(self, tenant: str | None, name: str, asked: Asked, reply: Reply) -> None:
        self._known[tenant, name] = _answered(asked, reply)

    def completed(self, tenant: str | None, name: str, asked: Asked) -> Asked:
        """Anthropic also holds the system prompt and the tools. OpenAI takes them anew with each call."""
        earlier = self._known.get((tenant, name)) or self._recorded(tenant, name)
        if asked.api == "anthropic":
            tools = {"tools": earlier.parameters["tools"]} if "tools" in earlier.parameters else {}
            return replace(asked, messages=earlier.messages + asked.messages, parameters=tools | asked.parameters)
        own = asked.messages
        start = next((place for place, one in enumerate(own) if one["role"] not in SYSTEM_ROLES), len(own))
        turns = [one for one in earlier.messages if one.get("role") not in SYSTEM_ROLES]
        return replace(asked, messages=own[:start] + turns + own[start:])

    def _recorded(self, tenant: str | None, name: str) -> Asked:
        """Another process may have seen them."""
        for event in Search(self._inbox, "response_id", name, QUICK_BYTES):
            if event.get("tenant") == tenant:
                facts: dict[str, Any] = event.get("metadata", {})
                messages = logged_request(event["query"], event.get("messages"))
                if event.get("system") and not system_of(messages):
                    messages = [{"role": "system", "content": event["system"]}, *messages]
                reply = Reply(event.get("response"), facts.get("tool_calls", []))
                return _answered(Asked(messages, parameters=facts.get("request", {})), reply)
        return Asked([])


def _answered(asked: Asked, reply: Reply) -> Asked:
    return replace(asked, messages=[*asked.messages, reply.message or {"role": "assistant", "content": ""}])
