"""Check the learned contexts against what outranks them. Each run decides anew, so an undone change restores them."""

from collections.abc import Sequence

import polars as pl

from afterword.core.contexts import Context
from afterword.core.messages import Message
from afterword.retrieval.composer import inert
from afterword.retrieval.documents.labels import label
from afterword.settings.documents import DocumentSettings
from afterword.sql import sql_step
from afterword.tasks.documents.building import Chunked
from afterword.tasks.documents.precedence import NO_PRECEDENCE, Precedence, Text
from afterword.tasks.documents.priors import AUTHORITATIVE, authority
from afterword.tasks.documents.store import GONE, json_object
from afterword.tasks.documents.system_prompts import read_system_prompts
from afterword.tasks.models.client import Llm
from afterword.tasks.run import Run
from afterword.tasks.warehouse.catalogue import ContextRecord, Status, read_records
from afterword.tasks.warehouse.connection import Connection, records, transaction

_MOST_JUDGED = 50
_QUESTION = "Does the guidance or the answer contradict the source, or break a rule in it? Reply yes or no."
_CHANGE_COLUMNS = dict.fromkeys(("tenant", "id", "status", "reason", "run_id"), pl.String)


def read_precedence(db: Connection, chunked: Chunked, settings: DocumentSettings) -> Precedence:
    if not settings.recheck:
        return NO_PRECEDENCE
    ruling = [(document, own) for document, own in chunked if authority(document, settings) == AUTHORITATIVE]
    texts = [Text(f"document {d.id}", d.scope, c.text, True, label(c.details)) for d, own in ruling for c in own]
    scopes = {(document.scope.tenant or "", document.id): document.scope for document, _ in ruling}
    for row in records(db, sql_step("documents_former_chunks"), {"gone": GONE}) if ruling else ():
        if scope := scopes.get((row["tenant"], row["document_id"])):
            place = label(json_object(row["details"]))
            texts.append(Text(f"document {row['document_id']}", scope, row["text"], False, place))
    return Precedence([*texts, *read_system_prompts(db)])


def recheck(run: Run, precedence: Precedence, judge: Llm | None) -> None:
    """Supersede what is overruled, unless a person pinned it, and restore what no longer is."""
    with run.warehouse() as db:
        listings = [each for each in read_records(db).values() if each.status in ("active", "pending", "superseded")]
    checked = [listing for listing in listings if listing.review != "pinned"]
    reasons = {listing.context.id: precedence.overruled(listing.context) for listing in checked}
    if judge:
        reasons |= _judged([x for x in checked if not reasons[x.context.id] and _is_shared(x)], precedence, judge)
    changes = []
    for listing in listings:
        reason = reasons.get(listing.context.id)
        if bool(reason) != (listing.status == "superseded"):
            waits = run.settings.optimize.require_approval and not listing.vouched
            status: Status = "superseded" if reason else "pending" if waits else "active"
            changes.append((listing.context.scope.tenant or "", listing.context.id, status, reason, run.id))
    if changes:
        with run.warehouse() as db, transaction(db):
            db.register("changes", pl.DataFrame(changes, schema=_CHANGE_COLUMNS, orient="row"))
            db.execute(sql_step("documents_supersede"))


def count_superseded(run: Run) -> int:
    """How many contexts this run has superseded, whether they were served before or it has only just made them."""
    query = "select count(distinct context_id) from store.context_history where run_id = ? and status = 'superseded'"
    with run.warehouse() as db:
        [(count,)] = db.execute(query, [run.id]).fetchall()
    return int(count)


def _is_shared(listing: ContextRecord) -> bool:
    """The judge sees nothing that is one asker's alone, or that still awaits a review."""
    scope = listing.context.scope
    return listing.status != "pending" and not (scope.user_id or scope.session_id)


def _judged(listings: Sequence[ContextRecord], precedence: Precedence, judge: Llm) -> dict[str, str | None]:
    """Calls are cached, so a context costs another only when it or its reference changes."""
    pairs = [(listing, *found) for listing in listings if (found := precedence.reference(listing.context))]
    pairs.sort(key=lambda pair: (pair[0].status != "superseded", -pair[1]))
    pairs = pairs[: _MOST_JUDGED + sum(listing.status == "superseded" for listing, _, _ in pairs)]
    replies = judge.generate([_request(listing.context, text) for listing, _, text in pairs], max_tokens=4)
    reasons = {}
    for (listing, _, text), reply in zip(pairs, replies, strict=True):
        if reply is None:
            reasons[listing.context.id] = listing.reason if listing.status == "superseded" else None
        elif reply.text.strip(" \n*\"'").casefold().startswith("yes"):
            reasons[listing.context.id] = f"the judge finds that it contradicts {text.origin}"
    return reasons


def _request(context: Context, reference: Text) -> list[Message]:
    said = f"<guidance>{inert(context.text)}</guidance>"
    if context.response is not None:
        said = f"<query>{inert(context.text)}</query>\n<answer>{inert(context.response)}</answer>"
    return [{"role": "user", "content": f"<source>{inert(reference.text)}</source>\n{said}\n\n{_QUESTION}"}]
