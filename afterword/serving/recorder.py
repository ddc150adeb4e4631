"""Take an app's events: write them to the inbox, then work out what they change at once."""

import time
from collections import deque
from dataclasses import dataclass, replace
from typing import Protocol

from afterword.core.contexts import STATE, Scope
from afterword.core.errors import AfterwordError
from afterword.core.messages import logged_request
from afterword.retrieval.query import embed_conversations
from afterword.retrieval.state import embed_states
from afterword.serving.concurrency import BoundedCache, Forkable
from afterword.serving.events import SIGNALS, Event, reaction_event
from afterword.serving.inbox import QUICK_BYTES, THOROUGH_BYTES, Backlog, InboxWriter, Search
from afterword.serving.overlay.journal import Note
from afterword.serving.request import GENERATED_ID
from afterword.serving.versions import Versions

_WRITING = "record events"
_APPLYING = "apply feedback at once (the next run still learns from it)"
_AMBIGUOUS = "Feedback on {} is not applied: several calls have that id. Give the id from `record`, and the tenant."
# A provider's id of this length repeats only with a cached response, so the latest events are enough to search.
_RANDOM_ID = 24

# An event may arrive before its interaction, from another replica. It is tried again this long after its arrival.
_RETRY_SECONDS = (0.0, 0.5, 1.0, 3.0, 10.0)
_MOST_WAITING = 10_000
_REMEMBERED_TURNS = 10_000
_SECONDS_PER_TICK = 0.1


class Recorder(Protocol):
    """`LocalRecorder`, or `remote.server.ServerRecorder`."""

    poll_seconds: float

    @property
    def backlog(self) -> Backlog: ...

    def accept(self, event: Event) -> None: ...

    def tick(self) -> None:
        """Do the work that no request should wait for."""

    def close(self) -> None: ...


@dataclass
class _Waiting:
    event: Event
    since: float
    tries: int = 0


class LocalRecorder(Forkable):
    poll_seconds = 0.2

    def __init__(self, versions: Versions) -> None:
        super().__init__()
        self._versions = versions
        self._problems = versions.problems
        self._journal = versions.source.journal
        self._inbox = versions.source.workspace.inbox
        self._writer = InboxWriter(self._inbox)
        self._waiting: deque[_Waiting] = deque(maxlen=_MOST_WAITING)
        self._turns: BoundedCache[str, Event] = BoundedCache(_REMEMBERED_TURNS)

    @property
    def backlog(self) -> Backlog:
        return self._writer.backlog

    def accept(self, event: Event) -> None:
        with self._problems.surviving(_WRITING):
            self._writer.append(event)
        try:
            if not self._settle(event, QUICK_BYTES if event["event"] == "outcome" else 0, since=time.time()):
                self._waiting.append(_Waiting(event, time.time()))
        except Exception as error:
            self._problems.report(_APPLYING, error)

    def tick(self) -> None:
        with self._problems.surviving(_WRITING):
            self._writer.flush()
        with self.lock:
            self._retry(time.monotonic() + _SECONDS_PER_TICK)
            lineup = self._versions.lineup
            size = lineup.settings.serving.overlay_size
            if lineup.current.overlay.stored > size * 1.25:
                with self._problems.surviving("trim the overlay"):
                    self._journal.trim(size, lineup.current.learned_until)

    def close(self) -> None:
        self.tick()
        self._writer.close()

    def forked(self) -> None:
        super().forked()
        self._waiting.clear()

    def _retry(self, deadline: float) -> None:
        for _ in range(len(self._waiting)):
            if time.monotonic() > deadline:
                return
            waiting = self._waiting.popleft()
            if time.time() >= waiting.since + _RETRY_SECONDS[waiting.tries]:
                thorough = waiting.event["event"] == "outcome" and not waiting.tries
                waiting.tries += 1
                settled = True
                with self._problems.surviving(_APPLYING):
                    settled = self._settle(waiting.event, THOROUGH_BYTES if thorough else QUICK_BYTES, waiting.since)
                if settled or waiting.tries == len(_RETRY_SECONDS):
                    continue
            self._waiting.append(waiting)

    def _settle(self, event: Event, budget: int, since: float) -> bool:
        """Return false if the interaction that the event refers to was not found in `budget` bytes of the inbox."""
        if event["event"] == "interaction":
            return self._link(event, budget)
        settings = self._versions.lineup.settings
        if not settings.serving.overlay:
            return True
        # Late, since it brings in the rules on sharing text.
        from afterword.serving.overlay.feedback import changes_serving, document_note, feedback_note

        if event["event"] == "document":
            self._note(document_note(event), None, since)
        elif changes_serving(event):
            found = self._interactions_of(event, budget)
            if len(found) != 1:
                if found:
                    self._problems.warn(_AMBIGUOUS.format(event["interaction_id"]))
                return bool(found)
            interaction = found[0]
            asker = Scope(interaction.get("tenant"), task=interaction.get("task"))
            of_agent = self._versions.lineup.current.retriever.layout.is_agent(asker)
            approval = settings.optimize.require_approval
            if note := feedback_note(event, interaction, needs_approval=approval, of_agent=of_agent):
                # Found by what was asked, since the note's own text may be masked.
                self._note(note, logged_request(interaction["query"], interaction.get("messages")), since)
        return True

    def _interactions_of(self, outcome: Event, budget: int) -> list[Event]:
        """Several tenants may use an app's own id, and a provider may reuse its own. Nothing, while that is unknown."""
        wanted, tenant = outcome["interaction_id"], outcome.get("tenant")
        search = Search(self._inbox, "id", wanted, budget)
        named: dict[object, Event] = {}
        answered: dict[object, Event] = {}
        for event in (event for event in search if tenant in (None, event.get("tenant"))):
            if event.get("id") == wanted:
                if tenant == event.get("tenant") or wanted.startswith(GENERATED_ID):
                    return [event]
                named.setdefault(event["tenant"], event)
            elif event.get("metadata", {}).get("response_id") == wanted:
                answered.setdefault((event.get("tenant"), event["id"]), event)
                if len(answered) > 1:
                    return list(answered.values())
        is_certain = search.complete or budget == THOROUGH_BYTES or (not named and len(wanted) >= _RANDOM_ID)
        return list((named or answered).values()) if is_certain else []

    def _link(self, interaction: Event, budget: int) -> bool:
        """Record a follow-up or a tool's output as the outcome of the turn before."""
        serving = interaction.get("serving", {})
        follows, earlier = serving.get("follows"), None
        if follows:
            found = Search(self._inbox, "turn", follows, budget) if budget else ()
            earlier = self._turns.get(follows) or next(
                (e for e in found if e.get("serving", {}).get("turn") == follows), None
            )
        if "turn" in serving:
            self._turns[serving["turn"]] = {"id": interaction["id"], "tenant": interaction.get("tenant")}
        if earlier and earlier.get("tenant") == interaction.get("tenant"):
            reaction = reaction_event(interaction, earlier)
            if reaction.keys() & SIGNALS:
                self.accept(reaction)
        return not follows or earlier is not None

    def _note(self, note: Note, messages: list[Event] | None, since: float) -> None:
        lineup = self._versions.lineup
        if len(note.texts) > lineup.settings.serving.overlay_size:
            raise AfterwordError(
                f"The document {note.source} has {len(note.texts):,} chunks, more than the overlay holds.",
                "Run `afterword optimize` to serve it, or raise `serving.overlay_size`.",
            )
        embed = embed_states if STATE in note.details else embed_conversations
        vectors = embed(lineup.current.embed_queries, [messages]) if messages else None
        self._journal.append(replace(lineup.current.embedded(note, vectors), at=since).line())
        self._versions.follow_journal()
        self._problems.current.pop(_APPLYING, None)
