"""Blank events in the inbox. Each line is overwritten in place, so an app may go on appending to its segment."""

import json
import os
from collections.abc import Callable, Iterator, Set
from dataclasses import dataclass
from pathlib import Path

from afterword.messages import text_of
from afterword.tasks.forget.erasure import Erasure
from afterword.tasks.ingest.forgotten import hashed


@dataclass(frozen=True)
class _Event:
    kind: str
    tenant: str
    about: str
    """The id of the interaction or document."""
    user_id: object
    is_follow_up: bool
    quoted: list[str]
    """The earlier messages that it carries."""
    thread: str | None
    continues: bool


def erase_events(inbox: Path, erasure: Erasure, quoting: Set[tuple[str, str]], queries: Set[str]) -> int:
    """The warehouse has the other turns that repeat an erased one, so their events go too.

    They are those in `quoting`, and any whose history has one of the hashed `queries`, from this or an earlier erasure.
    """
    segments = sorted(inbox.glob("*.jsonl"))
    # Feedback names no user, and the warehouse lacks what a user has asked since being forgotten.
    unloaded = {(e.tenant, e.about) for e in _events(segments) if erasure.covers("user", e.tenant, e.user_id)}
    in_any_tenant = {name for kind, _, name in erasure.names if kind == "interaction"} | {name for _, name in unloaded}

    def is_erased(line: bytes, event: _Event | None) -> bool:
        if not event:
            return erasure.mentions(line.decode(errors="replace"))
        key = event.tenant, event.about
        if event.kind == "document":
            return erasure.covers("document", *key) or erasure.covers("user", event.tenant, event.user_id)
        if key in quoting and (event.kind == "interaction" or event.is_follow_up):
            return True
        if not queries.isdisjoint(map(hashed, event.quoted)):
            return True
        stray = event.kind == "outcome" and not event.tenant and event.about in in_any_tenant
        return stray or key in unloaded or erasure.covers("interaction", *key)

    return sum(_blank(path, is_erased) for path in segments)


def _events(segments: list[Path]) -> Iterator[_Event]:
    for path in segments:
        with path.open("rb") as file:
            events = (_parsed(line) for line in file if b'"user_id"' in line)
            yield from (event for event in events if event and event.kind == "interaction")


def _parsed(line: bytes) -> _Event | None:
    try:
        fields = json.loads(line)
        about = str(fields["interaction_id" if fields["event"] == "outcome" else "id"])
        messages = [*(fields.get("messages") or ()), *fields.get("added", ())]
        earlier = [text_of(turn.get("content")) for turn in messages[:-1] if type(turn) is dict]
        tenant, user = str(fields.get("tenant") or ""), fields.get("user_id")
        return _Event(
            fields["event"],
            tenant,
            about,
            user,
            "follow_up" in fields,
            earlier,
            fields.get("thread"),
            "after" in fields,
        )
    except (ValueError, KeyError, TypeError):
        return None


def _blank(path: Path, is_erased: Callable[[bytes, _Event | None], bool]) -> int:
    """A line that continues a blanked one goes too."""
    broken = set()
    with path.open("r+b") as file:
        spans, offset = [], 0
        for line in file:
            event = _parsed(line)
            if line.strip() and ((event and event.continues and event.thread in broken) or is_erased(line, event)):
                broken.add(event and event.thread)
                spans.append((offset, len(line.removesuffix(b"\n"))))
            offset += len(line)
        for offset, length in spans:
            file.seek(offset)
            file.write(b" " * length)
        file.flush()
        os.fsync(file.fileno())
    return len(spans)
