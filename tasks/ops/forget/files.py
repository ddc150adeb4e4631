"""Take an erasure out of the workspace's files: inbox, overlay, waiting decisions, versions, caches and reports."""

import json
import shutil
from collections.abc import Sequence, Set
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from afterword.core.hashing import text_hash
from afterword.core.messages import Message, logged_request, text_of
from afterword.core.transcripts import has_history
from afterword.retrieval.encoder import Embed, Vectors
from afterword.retrieval.query import embed_conversations
from afterword.retrieval.state import embed_states
from afterword.serving.overlay.journal import Journal, Note
from afterword.storage.workspace import Workspace
from afterword.tasks.ingest.inbox import blank_lines
from afterword.tasks.models.embedder import Embedder
from afterword.tasks.ops.forget.erasure import Erasure
from afterword.tasks.ops.review.waiting import Change, dequeue, enqueue, waiting_decisions
from afterword.tasks.release.artifacts import clear_leftovers, cut_retriever, load_or_remove, replace_version
from afterword.tasks.release.versions import stored_versions
from afterword.tasks.warehouse.conversations import histories
from afterword.tasks.warehouse.partitions import summaries
from afterword.tasks.warehouse.statements import Connection, records
from afterword.tasks.warehouse.tombstones import tombstones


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

    They are those in `quoting`, those whose follow-up quotes it, and any
    whose history has a query with a tombstone from this or an earlier erasure.
    """
    segments, queries = sorted(inbox.glob("*.jsonl")), tombstones(db, "query")
    outcomes = set(db.execute("select id, coalesce(given_id, interaction_id) from gone_outcomes").fetchall())
    quoting = {*quoting, *db.execute("select tenant, interaction_id from quoting_outcomes").fetchall()}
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
        return erasure.covers("interaction", *key) or not queries.isdisjoint(map(text_hash, event.quoted))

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


def erase_notes(workspace: Workspace, erasure: Erasure) -> int:
    return Journal(workspace).erase(lambda note: _is_erased(note, erasure))


def _is_erased(note: Note, erasure: Erasure) -> bool:
    if note.role in ("withdrawal", "restoration"):
        return False
    tenant, kind = note.scope.tenant, "document" if note.role == "document" else "interaction"
    if kind == "interaction" and (tenant or "", note.source) in erasure.reviewed:
        return True
    return erasure.covers(kind, tenant, note.source) or erasure.covers("user", tenant, note.author)


def erase_decisions(workspace: Workspace, erasure: Erasure) -> None:
    """Treat those that wait as if they had been stored before the erasure. Call with their lock."""
    waiting = waiting_decisions(workspace)
    written = [change.written for decision in waiting for change in decision.changes if change.written]
    erasure = replace(erasure, catalogue=[*erasure.catalogue, *written])
    for decision in waiting:
        changes = [left for change in decision.changes if (left := _left_of(change, erasure))]
        if decision.changes and not changes:
            dequeue(workspace, [decision])
        else:
            reason = decision.reason and erasure.masked(decision.reason)
            enqueue(workspace, replace(decision, reason=reason, changes=changes))


def _left_of(change: Change, erasure: Erasure) -> Change | None:
    written = change.written and erasure.trimmed(change.written)
    before, after = (replace(x, reason=x.reason and erasure.masked(x.reason)) for x in (change.before, change.after))
    return None if change.written and not written else replace(change, before=before, after=after, written=written)


def erase_versions(db: Connection, workspace: Workspace, erasure: Erasure) -> list[str]:
    """Replace each version that holds erased data by one of the same name, and name those. Call with their lock.

    A damaged one cannot be searched, and so is removed.
    """
    clear_leftovers(workspace.artifacts)
    requests, changed = _erased_requests(db), []
    asked = any(kind == "interaction" for kind, _, _ in erasure.names)
    for version in stored_versions(workspace):
        if artifact := load_or_remove(workspace.artifacts / version):
            keys = None
            if requests and "instruction" in artifact.retriever.indexes:
                # The version's own encoder, which the settings may since have replaced.
                embed = Embedder(workspace, artifact.manifest.encoder).queries
                keys = _keys_of(requests, embed)
            left = cut_retriever(artifact.retriever, erasure.remainder, asked=asked, instruction_keys=keys)
            if left is artifact.retriever:
                continue
            replace_version(artifact, left)
        changed.append(version)
    return changed


def _erased_requests(db: Connection) -> list[tuple[Sequence[Message], bool]]:
    """Those that instructions may be found by, each with whether others asked the same query."""
    rows = records(db, "select *, query in (select query from repeated) as repeated from gone_interactions")
    asked = (logged_request(row["query"], said.recent()) for row, said in zip(rows, histories(db, rows), strict=True))
    requests = zip(asked, (row["repeated"] for row in rows), strict=True)
    return [(messages, repeated) for messages, repeated in requests if has_history(messages) or not repeated]


def _keys_of(requests: Sequence[tuple[Sequence[Message], bool]], embed: Embed) -> Vectors:
    """A state is its asker's own, even where its last turn is everybody's "yes"."""
    states = embed_states(embed, [messages for messages, _ in requests])
    own = [messages for messages, repeated in requests if not repeated]
    return np.concatenate([states, embed_conversations(embed, own)]) if own else states


def empty_derived_files(workspace: Workspace) -> None:
    """The caches are keyed by hashes, so one user's entries cannot be picked out of them."""
    scratch = [path for folder in ("", "state", "overlay") for path in (workspace.root / folder).glob(".*.tmp*")]
    caches = [path for path in workspace.cache.glob("*") if path.name != summaries.FOLDER]
    for path in (*caches, *workspace.reports.glob("*"), *scratch):
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)
