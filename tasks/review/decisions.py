"""A person's decisions on contexts. A rejection reaches serving at once; the rest, with the next version."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from afterword.contexts import Context, Scope
from afterword.errors import InputError
from afterword.serving.journal import restore, withdraw
from afterword.tasks.catalogue import Listing, Review, store_listings
from afterword.tasks.examples.drafts import example_id
from afterword.tasks.instructions.sampling import instruction_context
from afterword.tasks.review.reading import find_listing
from afterword.tasks.warehouse.connection import Connection, transaction
from afterword.tasks.warehouse.runs import Run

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
    (withdraw if review == "rejected" else restore)(run.workspace, found)
    return Decided(review, found)


def add_example(run: Run, query: str, response: str, scope: Scope) -> Decided:
    context = Context(example_id(scope, query, response), "example", query, response, scope=scope)
    return _add(run, Listing(context, "active"))


def add_instruction(run: Run, text: str, queries: Sequence[str], scope: Scope) -> Decided:
    """It is served to queries like `queries`; without any, to all."""
    return _add(run, Listing(instruction_context(text, scope), "active", details={"queries": list(queries)}))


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
    if context.kind == "example":
        context = replace(context, text=text or context.text, response=response or context.response)
        new = Listing(replace(context, id=example_id(context.scope, context.text, context.response or "")), "active")
    else:
        reach = {name: old.details[name] for name in _REACH if name in old.details}
        new = Listing(
            instruction_context(text or context.text, context.scope, context.sources), "active", details=reach
        )
    added = _add(run, new)
    if new.context.id != old.context.id:
        decide(run, [old.context.id], "rejected", f"edited into {new.context.id}")
    return added


def _add(run: Run, listing: Listing) -> Decided:
    context = listing.context
    if not context.text.strip() or (context.kind == "example" and not (context.response or "").strip()):
        raise InputError(f"The {context.kind} has an empty text.", "Give the text in quotes.")
    with run.warehouse() as db, transaction(db):
        # Its time is what ranks it against other corrections.
        db.execute("delete from store.contexts where id = ?", [context.id])
        store_listings(db, [replace(listing, authored=True, reason="written in review")], run.id, whole_pool=False)
        _mark(db, run, listing, "approved", "written in review")
    restore(run.workspace, [context.id])
    return Decided("approved", [context.id])


def _mark(db: Connection, run: Run, listing: Listing, review: Review, reason: str | None) -> None:
    context, status = listing.context, "rejected" if review == "rejected" else "active"
    reason = reason or f"{review} in review"
    db.execute(
        "update store.contexts set review = ?, status = ?, reason = ? where id = ?",
        [review, status, reason, context.id],
    )
    if status != listing.status:
        db.execute(
            "insert into store.context_history (tenant, context_id, status, reason, run_id) values (?, ?, ?, ?, ?)",
            [context.scope.tenant or "", context.id, status, reason, run.id],
        )
