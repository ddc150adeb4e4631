"""Check the learned contexts against what outranks them. Each run decides anew, so an undone change restores them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

import polars as pl

from afterword.core.contexts import Context, Scope
from afterword.core.messages import Message
from afterword.core.sentences import sentence_spans
from afterword.core.values import mapping
from afterword.retrieval.chunks import label
from afterword.retrieval.composer import inert
from afterword.settings.documents import DocumentSettings
from afterword.sql import sql_step
from afterword.tasks.documents.chunking import Chunked
from afterword.tasks.documents.indexing import AUTHORITATIVE, authority
from afterword.tasks.documents.precedence import NO_PRECEDENCE, SYSTEM_PROMPT, Precedence, Text
from afterword.tasks.models.client import Llm
from afterword.tasks.run import Run
from afterword.tasks.warehouse.catalogue import ContextRecord, Status, read_records
from afterword.tasks.warehouse.statements import Connection, records, transaction

_MOST_JUDGED = 50
_QUESTION = "Does the guidance or the answer contradict the source, or break a rule in it? Reply yes or no."
_CHANGE_COLUMNS = dict.fromkeys(("tenant", "id", "status", "reason", "run_id"), pl.String)

_Prompt = dict[str, Any]


def read_precedence(db: Connection, chunked: Chunked, settings: DocumentSettings) -> Precedence:
    if not settings.recheck:
        return NO_PRECEDENCE
    ruling = [(document, own) for document, own in chunked if authority(document, settings) == AUTHORITATIVE]
    texts = [Text(f"document {d.id}", d.scope, c.text, True, label(c.details)) for d, own in ruling for c in own]
    scopes = {(document.scope.tenant or "", document.id): document.scope for document, _ in ruling}
    for row in records(db, sql_step("documents_former_chunks")) if ruling else ():
        if scope := scopes.get((row["tenant"], row["document_id"])):
            place = label(mapping(row["details"]))
            texts.append(Text(f"document {row['document_id']}", scope, row["text"], False, place))
    return Precedence([*texts, *_read_system_prompts(db)])


def recheck(run: Run, precedence: Precedence, judge: Llm | None) -> None:
    """Supersede what is overruled, unless a person pinned it, and restore what no longer is."""
    with run.warehouse() as db:
        learned = list(read_records(db, where="status in ('active', 'pending', 'superseded')").values())
    checked = [record for record in learned if record.review != "pinned"]
    reasons = {record.context.id: precedence.overruled(record.context) for record in checked}
    if judge:
        reasons |= _judged([x for x in checked if not reasons[x.context.id] and _is_shared(x)], precedence, judge)
    changes = []
    for record in learned:
        reason = reasons.get(record.context.id)
        if bool(reason) != (record.status == "superseded"):
            waits = run.settings.optimize.require_approval and not record.vouched
            status: Status = "superseded" if reason else "pending" if waits else "active"
            changes.append((record.context.scope.tenant or "", record.context.id, status, reason, run.id))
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


def _is_shared(record: ContextRecord) -> bool:
    """The judge sees nothing that is one asker's alone, or that still awaits a review."""
    scope = record.context.scope
    return record.status != "pending" and not scope.is_private


def _judged(learned: Sequence[ContextRecord], precedence: Precedence, judge: Llm) -> dict[str, str | None]:
    """Calls are cached, so a context costs another only when it or its reference changes."""
    pairs = [(record, *found) for record in learned if (found := precedence.reference(record.context))]
    pairs.sort(key=lambda pair: (pair[0].status != "superseded", -pair[1]))
    pairs = pairs[: _MOST_JUDGED + sum(record.status == "superseded" for record, _, _ in pairs)]
    replies = judge.generate([_request(record.context, text) for record, _, text in pairs], max_tokens=4)
    reasons = {}
    for (record, _, text), reply in zip(pairs, replies, strict=True):
        if reply is None:
            reasons[record.context.id] = record.reason if record.status == "superseded" else None
        elif reply.text.strip(" \n*\"'").casefold().startswith("yes"):
            reasons[record.context.id] = f"the judge finds that it contradicts {text.origin}"
    return reasons


def _request(context: Context, reference: Text) -> list[Message]:
    said = f"<guidance>{inert(context.text)}</guidance>"
    if context.response is not None:
        said = f"<query>{inert(context.text)}</query>\n<answer>{inert(context.response)}</answer>"
    return [{"role": "user", "content": f"<source>{inert(reference.text)}</source>\n{said}\n\n{_QUESTION}"}]


def _read_system_prompts(db: Connection) -> Iterator[Text]:
    """Newest first. A prompt is current unless it has not been used since the newest one first was."""
    rows = records(db, sql_step("documents_system_prompts"))
    for scope, prompts in groupby(rows, key=lambda row: Scope(tenant=row["tenant"] or None, task=row["task"])):
        uses = _by_common_text(list(prompts))
        changed_at = min((prompt["first_used"] for prompt in next(iter(uses.values()), ())), default=None)
        for text, own in uses.items():
            yield Text(SYSTEM_PROMPT, scope, text, own[0]["last_used"] >= changed_at)


def _by_common_text(prompts: Sequence[_Prompt]) -> dict[str, list[_Prompt]]:
    """Where there are several askers, a sentence that only one of them was sent with is not the app's."""
    sentences = [[p["system"][start:end] for start, end in sentence_spans(p["system"])] for p in prompts]
    askers: dict[str, set[str | None]] = defaultdict(set)
    for prompt, own in zip(prompts, sentences, strict=True):
        for sentence in own:
            askers[sentence].add(prompt["asker"])
    alone = len({prompt["asker"] for prompt in prompts}) == 1
    uses = defaultdict(list)
    for prompt, own in zip(prompts, sentences, strict=True):
        common = [sentence for sentence in own if alone or None in askers[sentence] or len(askers[sentence]) > 1]
        if common:
            uses[prompt["system"] if common == own else "\n".join(common)].append(prompt)
    return uses
