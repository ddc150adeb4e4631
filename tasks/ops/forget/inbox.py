"""Find an erasure's events in the inbox, and blank them."""

import json
from collections.abc import Set
from dataclasses import dataclass
from pathlib import Path

from afterword.core.messages import text_of
from afterword.tasks.ingest.blanking import blank_lines
from afterword.tasks.ingest.forgotten import hashed, tombstones
from afterword.tasks.ops.forget.erasure import Erasure
from afterword.tasks.warehouse.connection import Connection


@dataclass(frozen=True)
class _Event:
    kind: str
    tenant: str
    id: str
    about: str
    """The id of the interaction or document."""
    user_id: object
    is_follow_up: bool
    quoted: list[str]
    """The earlier messages that it carries."""


def erase_events(db: Connection, inbox: Path, erasure: Erasure, quoting: Set[tuple[str, str]]) -> int:
    """The warehouse has the other turns that repeat an erased one, so their events go too.

    They are those in `quoting`, and any whose history has a query that this or an earlier erasure has buried.
    """
    segments, queries = sorted(inbox.glob("*.jsonl")), tombstones(db, "query")
    outcomes = set(db.execute("select id, coalesce(given_id, interaction_id) from gone_outcomes").fetchall())
    in_any_tenant = {name for kind, _, name in erasure.names if kind == "interaction"}

    def is_erased(_: int, line: bytes) -> bool:
        if not (event := _parsed(line)):
            return erasure.mentions(line.decode(errors="replace"))
        key = event.tenant, event.about
        if erasure.covers("user", event.tenant, event.user_id):
            return True
        if event.kind == "document":
            return erasure.covers("document", *key)
        if key in quoting and (event.kind == "interaction" or event.is_follow_up):
            return True
        stray = not event.tenant and event.about in in_any_tenant
        if event.kind == "outcome" and (stray or (event.id, event.about) in outcomes):
            return True
        return erasure.covers("interaction", *key) or not queries.isdisjoint(map(hashed, event.quoted))

    return sum(blank_lines(db, path, is_erased) for path in segments)


def _parsed(line: bytes) -> _Event | None:
    try:
        fields = json.loads(line)
        about = str(fields["interaction_id" if fields["event"] == "outcome" else "id"])
        messages = [*(fields.get("messages") or ()), *fields.get("added", ())]
        earlier = [text_of(turn.get("content")) for turn in messages[:-1] if type(turn) is dict]
        tenant, user = str(fields.get("tenant") or ""), fields.get("user_id")
        return _Event(fields["event"], tenant, str(fields.get("id")), about, user, "follow_up" in fields, earlier)
    except (ValueError, KeyError, TypeError, RecursionError):
        return None
