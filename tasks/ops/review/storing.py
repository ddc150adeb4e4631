"""Carry out the waiting decisions, and store them in the warehouse."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from afterword.core.errors import ArtifactError, InputError
from afterword.core.summary import Summary
from afterword.serving.experiments import Canary
from afterword.serving.overlay.journal import Journal, restore, withdraw
from afterword.sql import sql_step
from afterword.storage.workspace import Workspace
from afterword.tasks.ingest.stage import drain_inbox
from afterword.tasks.ops.review.waiting import ABSENT, Decision, dequeue, load_frames, waiting_decisions
from afterword.tasks.release.canary import promote
from afterword.tasks.release.object_store import update_store
from afterword.tasks.release.publish import roll_back
from afterword.tasks.release.versions import pointed_to
from afterword.tasks.run import Run, recorded_run
from afterword.tasks.warehouse.catalogue import store_records
from afterword.tasks.warehouse.connection import open_snapshot
from afterword.tasks.warehouse.locks import locked
from afterword.tasks.warehouse.partitions.keys import hashed
from afterword.tasks.warehouse.partitions.recalling import recall
from afterword.tasks.warehouse.schema import pending_migrations
from afterword.tasks.warehouse.statements import Connection, records, set_variables, transaction

# A correction's event and note do not name their decision. They are made within this many seconds of it.
_SENT_WITHIN = 5


@contextmanager
def review_run(workspace: Workspace) -> Iterator[Run]:
    """A run that begins by storing the waiting decisions, and ends by bringing the object store up to date."""
    with recorded_run(workspace, "review") as run:
        stored = _store_all(run)
        yield run
        update_store(run)
    dequeue(workspace, stored)


def store_waiting(run: Run) -> None:
    """For a run that must see every decision, even those of a page that was closed before it could store them."""
    if stored := _store_all(run):
        with run.warehouse(snapshot=True):
            pass
        dequeue(run.workspace, stored)


def upgrade_snapshot(workspace: Workspace) -> None:
    """For the page, which would otherwise upgrade a copy of an earlier release's at every request."""
    if workspace.snapshot.exists():
        with open_snapshot(workspace) as db:
            is_behind = bool(pending_migrations(db))
        if is_behind:
            with recorded_run(workspace, "review"):
                pass


def switch_version(run: Run, decision: Decision) -> Summary:
    """Promote or roll back, and store the decision. A rollback needs no `target`."""
    replaced = pointed_to(run.workspace)
    if decision.move == "promote":
        canary = Canary.read(run.workspace, replaced) if decision.share != 1 else None
        promotion = promote(run, decision.target or "", decision.share or 0)
        earlier = canary.share if canary and canary.version == promotion.version else 0
        _store(run, replace(decision, target=promotion.version, replaced=replaced, earlier_share=earlier))
        return promotion
    rollback = roll_back(run, decision.target)
    _store(run, replace(decision, target=rollback.serving, replaced=replaced, share=1))
    return rollback


def mark_overlay(workspace: Workspace, decisions: Sequence[Decision]) -> None:
    """Withdraw from every serving process what ends up rejected, and give back the rest."""
    changes = [change for decision in decisions for change in decision.changes]
    rejected = {name: c.after.review == "rejected" for c in changes for name in (c.context_id, *c.lessons)}
    restore(workspace, [name for name, is_rejected in rejected.items() if not is_rejected])
    withdraw(workspace, [name for name, is_rejected in rejected.items() if is_rejected])


def erase_notes(workspace: Workspace, undone: Mapping[str, Any]) -> None:
    """Stop serving the correction or the gap's answer of a row of `decisions`."""
    if undone["action"] in ("corrected", "answered"):
        source, since = (
            (undone["tenant"], undone["interaction_id"] or undone["target"]),
            undone["decided_at"].timestamp(),
        )
        Journal(workspace).erase(
            lambda note: (note.scope.tenant or "", note.source) == source and 0 <= note.at - since <= _SENT_WITHIN
        )


def _store_all(run: Run) -> list[Decision]:
    if not waiting_decisions(run.workspace):
        return []
    with locked(run.workspace, "decisions", holder=run.holder):
        waiting = waiting_decisions(run.workspace)
        with run.warehouse() as db:
            known = {name for (name,) in db.execute("select id from store.decisions").fetchall()}
        new = [decision for decision in waiting if decision.id not in known]
        if any(decision.interaction_id or (decision.undoes and decision.target) for decision in new):
            drain_inbox(run)
        for decision in new:
            try:
                switch_version(run, decision) if decision.move else _store(run, decision)
            except (InputError, ArtifactError) as error:
                _store(run, replace(decision, changes=(), error=str(error)))
        # A run may have renewed a withdrawal that a waiting approval had lifted.
        mark_overlay(run.workspace, waiting_decisions(run.workspace) if new else [])
    return waiting


def _store(run: Run, decision: Decision) -> None:
    with run.warehouse() as db, transaction(db):
        if not (kept := _without_erased(db, decision)):
            return
        if written := [change.written for change in kept.changes if change.written]:
            # Its time is what ranks it against other corrections.
            db.execute("delete from store.contexts where id in (select unnest(?))", [[r.context.id for r in written]])
            store_records(db, written, run.id, whole_pool=False)
        load_frames(db, [kept])
        set_variables(db, run_id=run.id, undone=kept.undoes, sent_within=_SENT_WITHIN)
        db.execute(sql_step("review_store"))
        for undone in records(db, "from store.decisions where id = ? and context_id is null", [kept.undoes]):
            recall(db, hashed("select tenant, interaction_id from store.decisions where id = getvariable('undone')"))
            db.execute(sql_step("review_take_back"))
            erase_notes(run.workspace, undone)


def _without_erased(db: Connection, decision: Decision) -> Decision | None:
    """`forget` may have run since the decision was made."""
    if decision.interaction_id:
        key = [decision.tenant, decision.interaction_id]
        return decision if db.execute("from store.interactions where tenant = ? and id = ?", key).fetchall() else None
    if not decision.changes:
        return decision
    names = [change.context_id for change in decision.changes]
    rows = db.execute("select id from store.contexts where id in (select unnest(?))", [names]).fetchall()
    left = [change for change in decision.changes if (change.context_id,) in rows or change.before == ABSENT]
    is_broken = decision.action == "edited" and len(left) < len(names)
    return replace(decision, changes=left) if left and not is_broken else None
