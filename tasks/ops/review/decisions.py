"""A person's decisions. Each is safe on the disk when its function returns, and none waits for a lock.

A rejection reaches serving at once; other decisions on contexts do with the next version.
"""

import json
from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Literal

from afterword.core.contexts import STATE, TOOLS, Context, Scope
from afterword.core.errors import InputError
from afterword.core.progress import log
from afterword.core.steps import Action
from afterword.core.summary import plural
from afterword.core.tool_calls import calls_of, name_of
from afterword.core.values import mapping
from afterword.serving.client import Afterword
from afterword.serving.overlay.journal import lessons_behind
from afterword.tasks.learn.examples.drafts import example_id
from afterword.tasks.learn.instructions.sampling import instruction_context
from afterword.tasks.ops.review.calls import TypedCall, logged_tools, read_calls
from afterword.tasks.ops.review.reading import Row, context_of, find_contexts, find_decision, find_interaction
from afterword.tasks.ops.review.storing import erase_notes, mark_overlay
from afterword.tasks.ops.review.waiting import ABSENT, Change, Decision, ReviewSession, State, enqueue
from afterword.tasks.release.versions import stored_version
from afterword.tasks.warehouse.catalogue import ContextRecord, Review
from afterword.tasks.warehouse.statements import records

_REACH = ("helps", "withheld", "floor", "queries", STATE, TOOLS)
_WRITTEN = "written in review"
_LATER = """
    select later.reviewer
    from current_decisions as this
    join current_decisions as later on later.decided_at > this.decided_at and (
        later.context_id = this.context_id or (later.share is not null and this.share is not null)
        or (later.tenant = this.tenant and later.interaction_id = this.interaction_id)
    )
    where this.id = ? and later.undoes is null and not later.undone and later.error is null
"""


def decide(session: ReviewSession, ids: Sequence[str], review: Review, reason: str | None = None) -> Decision:
    if not ids:
        raise InputError("Nothing is selected.", "Select one or more contexts.")
    changes = [_reviewed(row, review, reason) for row in find_contexts(session.db, ids)]
    return submit(session, Decision(review, session.reviewer, reason, changes))


def add_example(
    session: ReviewSession, query: str, response: str, scope: Scope, calls: Sequence[TypedCall] = ()
) -> Decision:
    context = _named(Context("", "example", query, response, scope=scope, tool_calls=read_calls(calls)))
    details = {TOOLS: sorted(_called(context))} if context.tool_calls else {}
    return submit(session, Decision("added", session.reviewer, changes=[_written(session, context, details)]))


def add_instruction(session: ReviewSession, text: str, queries: Sequence[str], scope: Scope, places: int) -> Decision:
    """It is served to queries like `queries`, and like those that it was added for before; without any, to all.

    `places` is how many instructions a prompt holds.
    """
    context = instruction_context(text, scope)
    known = records(session.db, "from current_contexts where kind = 'instruction' and authored and status = 'active'")
    others = [row for row in known if row["id"] != context.id]
    if queries:
        earlier = [query for row in known if row not in others for query in _details(row).get("queries", ())]
        queries = list(dict.fromkeys([*earlier, *queries]))
    general = [row for row in others if context_of(row).scope.admits(scope) and not _has_reach(row)]
    if not queries and len(general) >= places:
        log.warning(
            "%s now apply to every query, but a prompt holds %d. Raise `instructions` under [composer], or join them.",
            plural(len(general) + 1, "instruction"),
            places,
        )
    change = _written(session, context, {"queries": list(queries)})
    return submit(session, Decision("added", session.reviewer, changes=[change]))


def edit(
    session: ReviewSession,
    context_id: str,
    text: str | None,
    response: str | None,
    reason: str | None = None,
    calls: Sequence[TypedCall] | None = None,
) -> Decision:
    """Add the new wording, served where the old one was, and reject the old one. None keeps a part as it is."""
    [old] = find_contexts(session.db, [context_id])
    context = context_of(old)
    if context.kind == "document" or (context.kind == "instruction" and (response, calls) != (None, None)):
        raise InputError(
            f"{context.id} is {'a document chunk' if context.kind == 'document' else 'an instruction'}.",
            "Change a document in its file and ingest it again; change an instruction with --text.",
        )
    text, response = context.text if text is None else text, context.response if response is None else response
    reach = {name: value for name, value in _details(old).items() if name in _REACH}
    if STATE in reach and text != context.text:
        raise InputError(f"{context.id} shows a step as it was logged.", "Change only its answer or its calls.")
    if context.kind == "example":
        made = context.tool_calls if calls is None else read_calls(calls, context.tool_calls)
        new = _named(replace(context, text=text, response=response, tool_calls=made))
        dropped = {name for name in _called(context) if name not in text}
        tools = sorted({*reach.pop(TOOLS, ())} - dropped | _called(new))
        reach |= {TOOLS: tools} if tools else {}
    else:
        new = instruction_context(text, context.scope, context.sources)
    if old["status"] == "pending" and old["ownerless"] and new.action == context.action:
        raise InputError(
            f"An edit would share {context.id} with everybody, although {old['reason']}.",
            "Give it an answer that is fit for all, or approve it to share it as it is.",
        )
    changes = [_written(session, new, reach, pinned=old["review"] == "pinned")]
    if new.id != context.id:
        changes.append(_reviewed(old, "rejected", f"edited into {new.id}"))
    return submit(session, Decision("edited", session.reviewer, reason, changes))


def correct(
    session: ReviewSession,
    aw: Afterword,
    interaction_id: str,
    tenant: str | None,
    text: str,
    calls: Sequence[TypedCall] = (),
) -> Decision:
    """Send the answer that should have been given as trusted feedback, as an app would."""
    found = find_interaction(session.db, interaction_id, tenant)
    given = Action((found["response"] or "").strip(), calls_of(mapping(found["metadata"])))
    right = Action(text, read_calls(calls, given.tool_calls))
    if right.tool_calls and right == given:
        raise InputError("That is the call that was made.", "Change it, or empty it and write an answer.")
    if not right.written.strip():
        raise InputError("The correction is empty.", "Write the answer that should have been given, or a call.")
    if (offered := logged_tools(found)) and (unknown := set(right.tools) - offered.keys()):
        raise InputError(f"That step was offered no tool {min(unknown)!r}.", f"Use one of {', '.join(offered)}.")
    decision = Decision("corrected", session.reviewer, tenant=found["tenant"], interaction_id=found["id"])
    aw.feedback(found["id"], correction=right.stored, trusted=True, tenant=found["tenant"] or None)
    return submit(session, replace(decision, correction=right.stored))


def switch(session: ReviewSession, move: Literal["promote", "rollback"], version: str, share: float = 1) -> Decision:
    """It is carried out when it is stored, which needs the locks of a run."""
    name = stored_version(session.workspace, version)
    decision = Decision("promoted" if move == "promote" else "rolled back", session.reviewer, move=move, target=name)
    return submit(session, replace(decision, share=share))


def undo(session: ReviewSession, decision_id: str) -> Decision:
    done = find_decision(session.db, decision_id)
    if done["undone"] or done["undoes"] or done["error"]:
        state = "is undone already" if done["undone"] else "is itself an undo" if done["undoes"] else "had no effect"
        raise InputError(f"The decision {done['id']} {state}.", "Make a new decision instead.")
    if later := records(session.db, _LATER, [done["id"]]):
        raise InputError(f"{later[0]['reviewer']} has decided on it since.", "Undo that decision first.")
    subject = {name: done[name] for name in ("tenant", "interaction_id", "target")}
    decision = Decision("undone", session.reviewer, changes=_changes_back(session, done), undoes=done["id"], **subject)
    if done["action"] in ("promoted", "rolled back"):
        decision = _switch_back(session, done, decision)
    submit(session, decision)
    erase_notes(session.workspace, done)
    return decision


def submit(session: ReviewSession, decision: Decision) -> Decision:
    enqueue(session.workspace, decision)
    mark_overlay(session.workspace, [decision])
    return decision


def _named(example: Context) -> Context:
    """Other calls always give another id, so an undo never has to put calls back."""
    return replace(example, id=example_id(example.scope, example.text, example.action, exact=bool(example.tool_calls)))


def _called(example: Context) -> set[str]:
    return set(map(name_of, example.tool_calls))


def _reviewed(row: Row, review: Review, reason: str | None) -> Change:
    status: Literal["rejected", "active"] = "rejected" if review == "rejected" else "active"
    return _change(row, State(status, reason or f"{review} in review", review, row["authored"]))


def _change(row: Row, after: State) -> Change:
    before = State(row["status"], row["reason"], row["review"], row["authored"])
    return Change(row["tenant"], row["id"], before, after, lessons_behind(context_of(row)))


def _written(session: ReviewSession, context: Context, details: Row, *, pinned: bool = False) -> Change:
    if not context.text.strip() or (context.kind == "example" and not context.action.strip()):
        raise InputError(f"The {context.kind} has an empty text.", "Write one.")
    before = ABSENT
    for row in records(session.db, "from current_contexts where id = ?", [context.id]):
        queries = _details(row).get("queries")
        before = State(
            row["status"], row["reason"], row["review"], row["authored"], row["text"], row["response"], queries
        )
    review: Review = "pinned" if pinned or before.review == "pinned" else "approved"
    after = State("active", _WRITTEN, review, True, context.text, context.response, details.get("queries"))
    record = ContextRecord(context, "active", _WRITTEN, details=details, authored=True)
    return Change(context.scope.tenant or "", context.id, before, after, written=record)


def _changes_back(session: ReviewSession, done: Row) -> list[Change]:
    rows = records(session.db, "from current_earlier_states where decision_id = ?", [done["id"]])
    earlier = {row["context_id"]: State(**{part.name: row[part.name] for part in fields(State)}) for row in rows}
    return [_change(row, earlier[row["id"]]) for row in find_contexts(session.db, list(earlier))]


def _switch_back(session: ReviewSession, done: Row, decision: Decision) -> Decision:
    expected = done["target"] if done["share"] == 1 else done["replaced"]
    if done["waiting"]:
        raise InputError("That switch has not been carried out yet.", "Undo it when it has.")
    if session.serving != expected or done["replaced"] in (None, done["target"]):
        raise InputError("There is no earlier state to go back to from that switch.", "Choose the version to serve.")
    if done["share"] < 1:
        return replace(decision, move="promote", share=done["earlier_share"])
    move: Literal["promote", "rollback"] = "rollback" if done["action"] == "promoted" else "promote"
    return replace(decision, move=move, target=done["replaced"], share=1)


def _details(row: Row) -> Row:
    return dict(json.loads(row["details"] or "{}"))


def _has_reach(instruction: Row) -> bool:
    return any(_details(instruction).get(name) for name in ("helps", "queries"))
