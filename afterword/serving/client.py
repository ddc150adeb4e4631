"""The object that an app holds, and `load`, which makes it.

Whatever only some apps use is imported on first use: remote sources, adapters, decoding, citing and answering.
"""

import atexit
import os
import weakref
from collections.abc import Iterable, Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, Self, TypeVar, Unpack, cast

from pydantic import BaseModel

from afterword.checks.checker import CheckFunction
from afterword.core.errors import InputError
from afterword.core.messages import query_of, without_reasoning
from afterword.serving.checking import Checkers
from afterword.serving.compose import compose_all, unchanged
from afterword.serving.concurrency import Poller
from afterword.serving.events import (
    Audiences,
    document_event,
    facts_of,
    interaction_event,
    outcome_event,
    subject_of,
    text_in,
)
from afterword.serving.health import log
from afterword.serving.messages import storable
from afterword.serving.moderation import Moderator, moderated
from afterword.serving.prompt import Prompt
from afterword.serving.recorder import LocalRecorder, Recorder
from afterword.serving.request import Chat, Name, Options, Request, check_options, groups_from, metadata_from
from afterword.serving.source import Source, is_store_folder, is_undecided, local_source
from afterword.serving.versions import Versions
from afterword.storage.objects import is_store_url
from afterword.storage.workspace import Workspace

if TYPE_CHECKING:
    from afterword.providers.generation import Generate
    from afterword.retrieval.documents.citations import Citations
    from afterword.serving.answers import Answer

Client = TypeVar("Client")

_open: "weakref.WeakSet[Afterword]" = weakref.WeakSet()
# Kept alive until their events are delivered, even if the app has let go of them.
_delivering: "set[Afterword]" = set()


def load(
    source: str | os.PathLike[str] | None = None,
    *,
    key: str | None = None,
    shadow: bool | None = None,
    strict: bool = False,
    moderate: Moderator | None = None,
) -> "Afterword":
    """Serve from `source`: a workspace, the URL of `afterword serve` or of a store, or one artifact folder.

    The events of a store or a single artifact go to the default workspace. `key` is the server's, by default from
    AFTERWORD_API_KEY. `shadow` overrides the setting of that name. With `strict`, a damaged version, an unreachable
    server or store and a failure to compose raise, where they would be logged and worked around.
    `moderate(text, kind)` sees each context and response, and returns the text to use, or None to drop it.
    """
    recorder: Recorder
    if isinstance(source, str) and source.lower().startswith(("http://", "https://")):
        from afterword.serving.remote.server import ServerRecorder, ServerSource

        server = ServerSource(source, key)
        versions = Versions(server, strict=strict)
        recorder = ServerRecorder(server, versions.problems)
    else:
        versions = Versions(_source_at(source), strict=strict)
        recorder = LocalRecorder(versions)
    return Afterword(versions, recorder, shadow=shadow, strict=strict, moderator=moderate)


def _source_at(location: str | os.PathLike[str] | None) -> Source:
    if location and not is_store_url(location) and is_store_folder(folder := Path(location).expanduser()):
        location = f"file://{folder.resolve()}"
    if is_store_url(location):
        from afterword.serving.remote.store import StoreSource

        return StoreSource(str(location), Workspace.locate())
    workspace = Workspace.locate(location)
    if not workspace.root.exists():
        log.warning("The workspace %s does not exist yet, so prompts pass through unchanged.", workspace.root)
    if location and is_undecided(workspace.root):
        from afterword.serving.remote.store import UndecidedSource

        return UndecidedSource(workspace)
    return local_source(workspace)


class OpenCalls(Protocol):
    """What the client needs of `adapters.calls.Calls`, which attaches itself when a first client is wrapped."""

    def last_id(self) -> str | None: ...

    def finish_abandoned(self) -> None: ...

    def close(self) -> None: ...


class Afterword:
    """Made by `afterword.load`. Share one between threads and tasks; it keeps working in a forked worker.

    Its attributes and `compose_requests` are for the adapters and the server, not for apps.
    """

    def __init__(
        self,
        versions: Versions,
        recorder: Recorder,
        *,
        shadow: bool | None = None,
        strict: bool = False,
        moderator: Moderator | None = None,
    ) -> None:
        self.versions = versions
        self.recorder = recorder
        self.problems = versions.problems
        self.moderator = moderator
        self.calls: OpenCalls | None = None
        self._shadow = shadow
        self._strict = strict
        self._audiences = Audiences()
        self._checkers = Checkers(versions.source.workspace)
        # Two threads, so that loading a large version holds up neither feedback nor events.
        self._pollers = [
            Poller(self._follow_versions, versions.source.pull_seconds),
            Poller(self._follow_feedback, recorder.poll_seconds),
        ]
        self._keep_polling()
        _open.add(self)

    @property
    def version(self) -> str | None:
        """The version that is serving; None until one is published."""
        self._keep_polling()
        return self.versions.lineup.current.name

    def compose(self, query: Chat, **options: Unpack[Options]) -> Prompt:
        """Add the most useful contexts to a query or a list of messages.

        Only a wrong argument raises. After any other failure, which is logged, the prompt is the query unchanged.
        """
        return self.compose_requests([Request.of(query, options)])[0]

    def compose_many(self, queries: Iterable[Chat | Mapping[str, Any]], **options: Unpack[Options]) -> list[Prompt]:
        """Compose a batch. An item may also be a mapping with `query` or `messages`, and options of its own."""
        if isinstance(queries, str | Mapping):
            raise InputError("`compose_many` takes a list of queries.", "Use `compose` for a single one.")
        if options.get("id") is not None:
            raise InputError("Every prompt needs an id of its own.", 'Give items such as {"query": ..., "id": ...}.')
        return self.compose_requests(
            [Request.from_record(q, options) if isinstance(q, Mapping) else Request.of(q, options) for q in queries]
        )

    def record(
        self,
        prompt: Prompt,
        response: str | BaseModel | None,
        *,
        model: str | None = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> str:
        """Log the model's response, and return the interaction's id.

        `response` is its text, the reply of an OpenAI, Anthropic or LangChain client, or None if the call failed.
        """
        if not isinstance(prompt, Prompt):
            raise InputError(
                f"`record` was given a {type(prompt).__name__}.", "Give the prompt that `compose` returned."
            )
        metadata = metadata_from(metadata)
        if isinstance(response, BaseModel):
            from afterword.core.dialects import decode_reply

            reply = decode_reply(storable(response))
            response, model, metadata = text_in(reply), model or reply.model, facts_of(reply) | metadata
        elif isinstance(response, str):
            response = without_reasoning(response)
        event = interaction_event(prompt, response, model, metadata)
        self._audiences.narrow(event, lambda: self.versions.has_private_documents(prompt.request.scope))
        self._accept(event)
        return prompt.id

    def feedback(
        self,
        interaction_id: Name | None = None,
        *,
        session_id: Name | None = None,
        score: float | None = None,
        correction: str | Mapping[str, Any] | BaseModel | None = None,
        comment: str | None = None,
        follow_up: str | None = None,
        tool_output: str | None = None,
        trusted: bool = False,
        tenant: Name | None = None,
        user_id: Name | None = None,
    ) -> None:
        """Log what came of an interaction. Unless `trusted`, it affects only its own user or session until measured.

        `tenant` is needed only where several tenants use the same interaction id, and `user_id` where somebody
        other than the asker gives it. A `correction` may be an assistant's message with `tool_calls`. With
        `session_id` in place of an id, the `score` is that of the whole episode.
        """
        texts = {"correction": correction, "comment": comment, "follow_up": follow_up, "tool_output": tool_output}
        subject = subject_of(interaction_id, session_id, correction)
        self._accept(outcome_event(subject, trusted=trusted, tenant=tenant, user_id=user_id, score=score, **texts))

    def add_document(
        self,
        text: str,
        *,
        id: Name | None = None,
        title: str | None = None,
        source: str | None = None,
        tenant: Name | None = None,
        groups: Iterable[Name] | None = None,
        user_id: Name | None = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> str:
        """Make a document searchable now, in place of any with the same tenant and id. Return its id."""
        names = {"id": id, "title": title, "source": source, "tenant": tenant, "user_id": user_id}
        event = document_event(text, groups=groups, metadata=metadata, **names)
        self._accept(event)
        return str(event["id"])

    def wrap(self, client: Client, **options: Unpack[Options]) -> Client:
        """Return a copy of an OpenAI or Anthropic client, or of a LangChain chat model, that composes and records.

        `options` apply to every call. One call adds its own with `extra_body={"afterword": {...}}`, or in LangChain
        with `config={"metadata": {"afterword": {...}}}`.
        """
        check_options(options)
        if options.get("id") is not None:
            raise InputError("Every call needs an id of its own.", 'Give extra_body={"afterword": {"id": ...}}.')
        if "groups" in options:
            options["groups"] = groups_from(options["groups"])
        return cast(Client, import_module("afterword.serving.adapters").wrap(self, client, options))

    @property
    def last_interaction_id(self) -> str | None:
        """The id of the latest wrapped call that this thread or task made or awaited. None after parallel calls."""
        return self.calls.last_id() if self.calls else None

    def cite(self, prompt: Prompt, response: str) -> "Citations":
        """Tie each sentence to the passage in the prompt that supports it, and flag those that have none."""
        if not isinstance(prompt, Prompt) or not isinstance(response, str):
            raise InputError("`cite` takes a prompt and a response.", "Give what `compose` returned, and a string.")
        from afterword.retrieval.documents.citations import cite
        from afterword.serving.answers import grounds

        lineup, query = self.versions.lineup, query_of(prompt.request.messages)
        embed, enough = lineup.current.embed_queries, lineup.settings.documents.min_support
        return cite(grounds(prompt.contexts), query, response, embed, enough)

    def answer(
        self,
        query: Chat,
        *,
        generate: "Generate | None" = None,
        check: bool | str | CheckFunction | None = None,
        max_calls: int | None = None,
        trusted: bool = False,
        **options: Unpack[Options],
    ) -> "Answer":
        """Compose, generate, cite and record an answer, or abstain if no document is relevant.

        `generate` takes the messages and returns the reply's text. Without it, the target model is called.

        With `check`, no document is needed, and a draft that fails is written again, in `max_calls` calls at most.
        It is a function of the answer and the interaction, a checker's name, or True for that of `utility.judge`.
        A `response_format` is checked first. The verdict is recorded as feedback, which may be `trusted`.
        """
        from afterword.providers.generation import generator
        from afterword.serving.answers import answer
        from afterword.serving.drafts import Drafting

        prompt, settings = self.compose(query, **options), self.versions.lineup.settings
        model = None if generate else settings.models.target.model
        generate = generate or generator(settings.models.target, prompt.request.response_format)
        if check is None or check is False:
            if max_calls is not None or trusted:
                raise InputError("`max_calls` and `trusted` are for a checked answer.", "Give `check` too.")
            return answer(self, prompt, generate, model, settings.documents)
        checking = self._checkers.check_of(prompt.request, check, settings.utility)
        max_calls = settings.serving.max_calls if max_calls is None else max_calls
        drafting = Drafting(self, generate, model, checking, max_calls, trusted)
        return drafting.answer(prompt, settings.documents.abstention)

    def logits_processor(self, prompt: Prompt | Sequence[Prompt], model: Any, tokenizer: Any) -> Any:
        """For `model.generate(..., logits_processor=[it])`: guide each token by the good answers to like queries.

        For a batch, give its prompts in their order.
        """
        from afterword.serving.decoding import logits_processor

        self._keep_polling()
        return logits_processor(self.versions, prompt, model, tokenizer, self.moderator)

    def moderate(self, response: str) -> str | None:
        """Pass a response through the hook that `load` was given. None means that it must not be shown."""
        return moderated(self.moderator, response, "response")

    def health(self) -> dict[str, Any]:
        """What is serving, and what is going wrong."""
        self._keep_polling()
        lineup, backlog, problems = self.versions.lineup, self.recorder.backlog, dict(self.problems.current)
        return {
            "status": "degraded" if problems else "ok",
            "version": lineup.current.name,
            "canary": lineup.canary[0].model_dump(include={"version", "share"}) if lineup.canary else None,
            "overlay": len(lineup.current.overlay),
            "waiting_events": len(backlog.lines),
            "dropped_events": backlog.dropped,
            "problems": [f"Could not {step}: {message}" for step, message in problems.items()],
        }

    def refresh(self) -> None:
        """Deliver waiting events, and take up new versions and feedback now, not within the next second."""
        self._follow_versions()
        self._follow_feedback()

    def close(self) -> None:
        """Deliver waiting events and stop the background threads. This also happens when the interpreter exits."""
        _open.discard(self)
        for poller in self._pollers:
            poller.stop()
        if self.calls:
            self.calls.close()
        self._checkers.close()
        self.recorder.close()
        _delivering.discard(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def compose_requests(self, requests: Sequence[Request]) -> list[Prompt]:
        self._keep_polling()
        lineup = self.versions.lineup
        shadow = lineup.settings.serving.shadow if self._shadow is None else self._shadow
        if self._strict:
            return compose_all(requests, lineup, shadow=shadow, moderator=self.moderator)
        with self.problems.surviving("compose a prompt, and passed it on unchanged"):
            return compose_all(requests, lineup, shadow=shadow, moderator=self.moderator)
        return [unchanged(request, lineup.current.name) for request in requests]

    def _accept(self, event: dict[str, Any]) -> None:
        self._keep_polling()
        self.recorder.accept(event)
        self._stay_while_delivering()

    def _stay_while_delivering(self) -> None:
        _delivering.discard(self)
        if self.recorder.backlog.lines:
            _delivering.add(self)

    def _keep_polling(self) -> None:
        for poller in self._pollers:
            poller.ensure_running()

    def _follow_versions(self) -> None:
        self.versions.pull()
        self.versions.refresh()

    def _follow_feedback(self) -> None:
        if self.calls:
            self.calls.finish_abandoned()
        self.recorder.tick()
        self._stay_while_delivering()
        self.versions.follow_journal()


@atexit.register
def _close_all() -> None:
    for afterword in list(_open):
        afterword.close()
