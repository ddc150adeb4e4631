"""Decisions wait in files until the warehouse is free. Review reads the snapshot with them laid over it."""

import getpass
import json
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, Literal

from pydantic import TypeAdapter, ValidationError

from afterword.core.errors import AfterwordError
from afterword.sql import sql_step
from afterword.storage.files import write_text
from afterword.storage.workspace import Workspace
from afterword.tasks.release.versions import pointed_to
from afterword.tasks.warehouse.catalogue import ContextRecord, Review, Status
from afterword.tasks.warehouse.connection import open_latest_snapshot
from afterword.tasks.warehouse.statements import Connection

Verb = Literal[Review, "added", "edited", "corrected", "answered", "promoted", "rolled back", "undone"]

_STATE = {
    **dict.fromkeys(("decision_id", "context_id", "status", "reason", "review", "text", "response"), "varchar"),
    "authored": "boolean",
    "queries": "varchar[]",
}
_FRAMES = {
    "new_decisions": {
        **dict.fromkeys(("id", "action", "reviewer", "reason", "tenant", "context_id", "interaction_id"), "varchar"),
        **dict.fromkeys(("target", "replaced", "undoes", "error"), "varchar"),
        "decided_at": "timestamptz",
        **dict.fromkeys(("share", "earlier_share"), "double"),
    },
    "new_states": {**_STATE, "place": "integer"},
    "new_earlier_states": _STATE,
    "new_contexts": {
        **dict.fromkeys(("tenant", "id", "kind", "text", "response", "task", "user_id", "session_id"), "varchar"),
        **dict.fromkeys(("sources", "groups"), "varchar[]"),
        **dict.fromkeys(("details", "tool_calls"), "json"),
        "created_at": "timestamptz",
    },
}


@dataclass(frozen=True)
class State:
    """What a decision sets of a context. Its wording and `queries` stay as they are where they are None."""

    status: Status
    reason: str | None
    review: Review | None
    authored: bool
    text: str | None = None
    response: str | None = None
    queries: Sequence[str] | None = None


ABSENT = State("retired", "it was written in review, and that was undone", None, authored=False)
"""What a context goes back to that did not exist before."""


@dataclass(frozen=True)
class Change:
    tenant: str
    context_id: str
    before: State
    after: State
    lessons: Sequence[str] = ()
    """The overlay's notes that teach the same."""
    written: ContextRecord | None = None


@dataclass(frozen=True)
class Decision:
    """See `store.decisions` for the fields that are stored."""

    action: Verb
    reviewer: str
    reason: str | None = None
    changes: Sequence[Change] = ()
    tenant: str = ""
    interaction_id: str | None = None
    correction: str | None = None
    """Shown until the inbox has been loaded; never stored with the decision."""
    move: Literal["promote", "rollback"] | None = None
    target: str | None = None
    replaced: str | None = None
    share: float | None = None
    earlier_share: float | None = None
    undoes: str | None = None
    error: str | None = None
    id: str = field(default_factory=lambda: f"de-{uuid.uuid4().hex[:12]}")
    decided_at: datetime = field(default_factory=lambda: datetime.now(UTC))


@dataclass(frozen=True)
class ReviewSession:
    """`db` has the views of `review_overlay.sql`. They do not show what is decided in this session."""

    workspace: Workspace
    reviewer: str
    db: Connection
    waiting: Sequence[Decision]

    @cached_property
    def serving(self) -> str | None:
        """Read once, so that all parts of a screen agree."""
        return pointed_to(self.workspace)


_FILE = TypeAdapter(Decision)


def login_name() -> str:
    with suppress(KeyError, OSError):  # A container's user may have no name.
        return getpass.getuser()
    return "unknown"


def enqueue(workspace: Workspace, decision: Decision) -> None:
    write_text(workspace.decisions / f"{decision.id}.json", _FILE.dump_json(decision).decode())


def dequeue(workspace: Workspace, decisions: Sequence[Decision]) -> None:
    """Only once the snapshot has them."""
    for decision in decisions:
        (workspace.decisions / f"{decision.id}.json").unlink(missing_ok=True)


def waiting_decisions(workspace: Workspace) -> list[Decision]:
    """Oldest first."""
    found = []
    for path in workspace.decisions.glob("de-*.json"):
        try:
            found.append(_FILE.validate_json(path.read_bytes()))
        except FileNotFoundError:
            continue
        except ValidationError as error:
            raise AfterwordError(
                f"The decision in {path} is damaged.", "Move the file away, and decide again."
            ) from error
    return sorted(found, key=lambda decision: decision.decided_at)


@contextmanager
def open_review(workspace: Workspace, reviewer: str | None = None) -> Iterator[ReviewSession]:
    """Takes no lock. The files are read first, so that one which goes meanwhile is in the snapshot."""
    waiting = waiting_decisions(workspace)
    with open_latest_snapshot(workspace) as db:
        if waiting:
            stored = {name for (name,) in db.execute("select id from store.decisions").fetchall()}
            waiting = [decision for decision in waiting if decision.id not in stored]
        load_frames(db, waiting)
        db.execute(sql_step("review_overlay"))
        yield ReviewSession(workspace, reviewer or login_name(), db, waiting)


def load_frames(db: Connection, decisions: Sequence[Decision]) -> None:
    """Put the decisions into the temporary tables `new_*`."""
    rows: dict[str, list[dict[str, Any]]] = {name: [] for name in _FRAMES}
    for decision in decisions:
        common = {name: getattr(decision, name, None) for name in _FRAMES["new_decisions"]}
        subjects = [{"tenant": change.tenant, "context_id": change.context_id} for change in decision.changes]
        rows["new_decisions"] += [common | subject for subject in subjects or [{}]]
        for change in decision.changes:
            key = {"decision_id": decision.id, "context_id": change.context_id}
            rows["new_earlier_states"].append(key | asdict(change.before))
            rows["new_states"].append(key | asdict(change.after) | {"place": len(rows["new_states"])})
            if (record := change.written) and change.before == ABSENT:
                place = {"tenant": change.tenant, "details": record.details, "created_at": decision.decided_at}
                rows["new_contexts"].append(record.context.to_dict() | record.context.scope.to_dict() | place)
    for name, columns in _FRAMES.items():
        create = f"create or replace temp table {name} as select entry.* from unnest(from_json(?, ?)) as t(entry)"
        db.execute(create, [json.dumps(rows[name], default=str), json.dumps([columns])])
