"""The object that an app holds."""

import atexit
import weakref
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self, TypeVar, Unpack, cast

from pydantic import BaseModel

from afterword.core.dialects import decode_reply
from afterword.core.errors import InputError
from afterword.core.messages import query_of, without_reasoning
from afterword.providers.generation import Generate, generator
from afterword.retrieval.documents.citations import Citations, cite
from afterword.serving.adapters import wrap
from afterword.serving.answering import Answer, answer, grounds
from afterword.serving.audiences import Audiences
from afterword.serving.background import Poller
from afterword.serving.calls import Calls, facts_of, text_in
from afterword.serving.composing import compose_all, unchanged
from afterword.serving.events import document_event, interaction_event, outcome_event
from afterword.serving.latest import expect_calls, get_latest
from afterword.serving.moderation import Moderator, moderated
from afterword.serving.problems import Problems
from afterword.serving.prompt import Prompt
from afterword.serving.recorder import Recorder
from afterword.serving.releases import Releases
from afterword.serving.request import Chat, Name, Options, Request, check_options, groups_from, metadata_from
from afterword.serving.values import storable

Client = TypeVar("Client")

_open: "weakref.WeakSet[Afterword]" = weakref.WeakSet()
# Kept alive until their events are delivered, even if the app has let go of them.
_delivering: "set[Afterword]" = set()


class Afterword:
    """Made by `afterword.load`. Share one between threads and tasks; it keeps working in a forked worker."""

    def __init__(
        self,
        releases: Releases,
        recorder: Recorder,
        problems: Problems,
        *,
        shadow: bool | None,
        strict: bool,
        moderator: Moderator | None = None,
    ) -> None:
        self._releases = releases
        self._recorder = recorder
        self._problems = problems
        self._shadow = shadow
        self._strict = strict
        self.calls = Calls(self._compose, self.record, problems, releases.workspace.inbox, moderator)
        self._moderator = moderator
        self._audiences = Audiences()
        # Two threads, so that loading a large version holds up neither feedback nor events.
        self._pollers = [
            Poller(self._follow_versions, recorder.pull_seconds),
            Poller(self._follow_feedback, recorder.poll_seconds),
        ]
        self._keep_polling()
        _open.add(self)

    @property
    def version(self) -> str | None:
        """The version that is serving; None until one is published."""
        self._keep_polling()
        return self._releases.lineup.current.version

    def compose(self, query: Chat, **options: Unpack[Options]) -> Prompt:
        """Add the most useful contexts to a query or a list of messages.

        Only a wrong argument raises. After any other failure, which is logged, the prompt is the query unchanged.
        """
        return self._compose([Request.of(query, options)])[0]

    def compose_many(self, queries: Iterable[Chat | Mapping[str, Any]], **options: Unpack[Options]) -> list[Prompt]:
        """Compose a batch. An item may also be a mapping with `query` or `messages`, and options of its own."""
        if isinstance(queries, str | Mapping):
            raise InputError("`compose_many` takes a list of queries.", "Use `compose` for a single one.")
        if options.get("id") is not None:
            raise InputError("Every prompt needs an id of its own.", 'Give items such as {"query": ..., "id": ...}.')
        return self._compose(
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
            reply = decode_reply(storable(response))
            response, model, metadata = text_in(reply), model or reply.model, facts_of(reply) | metadata
        elif isinstance(response, str):
            response = without_reasoning(response)
        event = interaction_event(prompt, response, model, metadata)
        self._audiences.narrow(event, lambda: self._releases.has_private_documents(prompt.request.scope))
        self._accept(event)
        return prompt.id

    def feedback(
        self,
        interaction_id: Name,
        *,
        score: float | None = None,
        correction: str | None = None,
        comment: str | None = None,
        follow_up: str | None = None,
        tool_output: str | None = None,
        trusted: bool = False,
        tenant: Name | None = None,
        user_id: Name | None = None,
    ) -> None:
        """Log what came of an interaction. Unless `trusted`, it affects only its own user or session until measured.

        `tenant` is needed only where several tenants use the same interaction id, and `user_id` where somebody
        other than the asker gives it.
        """
        texts = {"correction": correction, "comment": comment, "follow_up": follow_up, "tool_output": tool_output}
        self._accept(
            outcome_event(interaction_id, trusted=trusted, tenant=tenant, user_id=user_id, score=score, **texts)
        )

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
        expect_calls()
        return cast(Client, wrap(self.calls, client, options))

    @property
    def last_interaction_id(self) -> str | None:
        """The id of the latest wrapped call that this thread or task made or awaited. None after parallel calls."""
        return get_latest()

    def cite(self, prompt: Prompt, response: str) -> Citations:
        """Tie each sentence to the passage in the prompt that supports it, and flag those that have none."""
        if not isinstance(prompt, Prompt) or not isinstance(response, str):
            raise InputError("`cite` takes a prompt and a response.", "Give what `compose` returned, and a string.")
        lineup, query = self._releases.lineup, query_of(prompt.request.messages)
        embed, enough = lineup.current.embed_queries, lineup.settings.documents.min_support
        return cite(grounds(prompt.contexts), query, response, embed, enough)

    def answer(self, query: Chat, *, generate: Generate | None = None, **options: Unpack[Options]) -> Answer:
        """Compose, generate, check and record an answer, or abstain if no document is relevant.

        `generate` takes the messages and returns the reply's text. Without it, the target model is called.
        """
        prompt, settings = self.compose(query, **options), self._releases.lineup.settings
        target = settings.models.target
        model = None if generate else target.model
        return answer(self, prompt, generate or generator(target), model, settings.documents)

    def moderate(self, response: str) -> str | None:
        """Pass a response through the hook that `load` was given. None means that it must not be shown."""
        return moderated(self._moderator, response, "response")

    def health(self) -> dict[str, Any]:
        """What is serving, and what is going wrong."""
        self._keep_polling()
        lineup, backlog, problems = self._releases.lineup, self._recorder.backlog, dict(self._problems.current)
        return {
            "status": "degraded" if problems else "ok",
            "version": lineup.current.version,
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
        self.calls.close()
        self._recorder.close()
        _delivering.discard(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _compose(self, requests: Sequence[Request]) -> list[Prompt]:
        self._keep_polling()
        lineup = self._releases.lineup
        shadow = lineup.settings.serving.shadow if self._shadow is None else self._shadow
        if self._strict:
            return compose_all(requests, lineup, shadow=shadow, moderator=self._moderator)
        with self._problems.surviving("compose a prompt, and passed it on unchanged"):
            return compose_all(requests, lineup, shadow=shadow, moderator=self._moderator)
        return [unchanged(request, lineup.current.version) for request in requests]

    def _accept(self, event: dict[str, Any]) -> None:
        self._keep_polling()
        self._recorder.accept(event)
        self._stay_while_delivering()

    def _stay_while_delivering(self) -> None:
        _delivering.discard(self)
        if self._recorder.backlog.lines:
            _delivering.add(self)

    def _keep_polling(self) -> None:
        for poller in self._pollers:
            poller.ensure_running()

    def _follow_versions(self) -> None:
        self._recorder.pull_versions()
        self._releases.refresh()

    def _follow_feedback(self) -> None:
        self.calls.finish_abandoned()
        self._recorder.tick()
        self._stay_while_delivering()
        self._releases.follow_journal()


@atexit.register
def _close_all() -> None:
    for afterword in list(_open):
        afterword.close()
