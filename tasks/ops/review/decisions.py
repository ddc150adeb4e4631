"""A person's decisions on contexts. A rejection reaches serving at once; the rest, with the next version."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from afterword.core.contexts import Context, Scope
from afterword.core.errors import InputError
from afterword.core.progress import log
from afterword.core.summary import plural
from afterword.serving.overlay.journal import lessons_behind, restore, withdraw
from afterword.tasks.learn.examples.drafts import example_id
from afterword.tasks.learn.instructions.sampling import instruction_context
from afterword.tasks.ops.review.reading import find_listing
from afterword.tasks.run import Run
from afterword.tasks.warehouse.catalogue import ContextRecord, Review, read_records, store_records
from afterword.tasks.warehouse.connection import Connection, transaction

_REACH = ("helps", "withheld", "floor", "queries")


@dataclass(frozen=True)
class Decided:
    review: Review
    ids: Sequence[str]

    def lines(self) -> Iterator[str]:
        effect = (
            "No longer served" if self.review == "rejected" else "This takes effect with the next `afterword optimize`"
        )
        yield f"{self.review.capitalize()} {', '.join(self.ids)}. {effect}."


def decide(run: Run, ids: Sequence[str], review: Review, reason: str | None = None) -> Decided:
    with run.warehouse() as db, transaction(db):
        listings = [find_listing(db, name) for name in ids]
        for listing in listings:
            _mark(db, run, listing, review, reason)
    found = [listing.context.id for listing in listings]
    lessons = [name for listing in listings for name in lessons_behind(listing.context)]
    (withdraw if review == "rejected" else restore)(run.workspace, [*found, *lessons])
    return Decided(review, found)


def add_example(run: Run, query: str, response: str, scope: Scope) -> Decided:
    context = Context(example_id(scope, query, response), "example", query, response, scope=scope)
    return _add(run, ContextRecord(context, "active"))


def add_instruction(run: Run, text: str, queries: Sequence[str], scope: Scope) -> Decided:
    """It is served to queries like `queries`, and like those that it was added for before; without any, to all."""
    context = instruction_context(text, scope)
    with run.warehouse() as db:
        known = [x for x in read_records(db, ["instruction"]).values() if x.authored and x.status == "active"]
    earlier = next((x for x in known if x.context.id == context.id), None)
    if earlier and queries:
        queries = list(dict.fromkeys([*earlier.details.get("queries", ()), *queries]))
    general = [x for x in known if x is not earlier and x.context.scope.admits(scope) and not _has_reach(x)]
    if not queries and len(general) >= (places := run.settings.composer.instructions):
        log.warning(
            "%s now apply to every query, but a prompt holds %d. Raise `instructions` under [composer], or join them.",
            plural(len(general) + 1, "instruction"),
            places,
        )
    return _add(run, ContextRecord(context, "active", details={"queries": list(queries)}))


def _has_reach(instruction: ContextRecord) -> bool:
    return any(instruction.details.get(name) for name in ("helps", "queries"))


def edit(run: Run, context_id: str, text: str | None, response: str | None) -> Decided:
    """Add the new wording, served where the old one was, and reject the old one."""
    with run.warehouse() as db:
        old = find_listing(db, context_id)
    context = old.context
    if context.kind == "document" or (context.kind == "instruction" and response is not None):
        raise InputError(
            f"{context.id} is {'a document chunk' if context.kind == 'document' else 'an instruction'}.",
            "Change a document in its file and ingest it again; change an instruction with --text.",
        )
    if old.status == "pending" and old.ownerless and response in (None, context.response):
        raise InputError(
            f"An edit would share {context.id} with everybody, although {old.reason}.",
            "Give a --response that is fit for all, or share it as it is with `afterword review approve`.",
        )
    if context.kind == "example":
        context = replace(context, text=text or context.text, response=response or context.response)
        new = ContextRecord(
            replace(context, id=example_id(context.scope, context.text, context.response or "")), "active"
        )
    else:
        reach = {name: old.details[name] for name in _REACH if name in old.details}
        new = ContextRecord(
            instruction_context(text or context.text, context.scope, context.sources), "active", details=reach
        )
    added = _add(run, new, old)
    if new.context.id != old.context.id:
        decide(run, [old.context.id], "rejected", f"edited into {new.context.id}")
    return added


def _add(run: Run, listing: ContextRecord, replaced: ContextRecord | None = None) -> Decided:
    context = listing.context
    if not context.text.strip() or (context.kind == "example" and not (context.response or "").strip()):
        raise InputError(f"The {context.kind} has an empty text.", "Give the text in quotes.")
    with run.warehouse() as db, transaction(db):
        marked = db.execute("from store.contexts where id = ? and review = 'pinned'", [context.id]).fetchall()
        review: Review = "pinned" if marked or (replaced and replaced.review == "pinned") else "approved"
        # Its time is what ranks it against other corrections.
        db.execute("delete from store.contexts where id = ?", [context.id])
        store_records(db, [replace(listing, authored=True, reason="written in review")], run.id, whole_pool=False)
        _mark(db, run, listing, review, "written in review")
    restore(run.workspace, [context.id])
    return Decided(review, [context.id])


def _mark(db: Connection, run: Run, listing: ContextRecord, review: Review, reason: str | None) -> None:
    context, status = listing.context, "rejected" if review == "rejected" else "active"
    reason = reason or f"{review} in review"
    db.execute(
        "update store.contexts set review = ?, status = ?, reason = ? where id = ?",
        [review, status, reason, context.id],
    )
    released = "delete from store.holds where context_id = ? and (interaction_id is null or ?)"
    db.execute(released, [context.id, review != "rejected"])
    if status != listing.status:
        db.execute(
            "insert into store.context_history (tenant, context_id, status, reason, run_id) values (?, ?, ?, ?, ?)",
            [context.scope.tenant or "", context.id, status, reason, run.id],
        )
