"""Knowledge gaps, and an expert's answers to them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from afterword.core.errors import InputError
from afterword.core.hashing import digest
from afterword.core.sharing.lexicon import Lexicon, terms
from afterword.core.sharing.scrubbing import scrub
from afterword.serving.client import Afterword
from afterword.tasks.documents.indexing import AUTHORITATIVE
from afterword.tasks.ops.review.decisions import submit
from afterword.tasks.ops.review.waiting import Decision, ReviewSession
from afterword.tasks.warehouse.statements import Connection, records

_STEM = 5
_GAPS = """
    select id, tenant, queries, users, question, examples, nearest_document
    from main.knowledge_gaps
    where id in (from open_gaps) and starts_with(id, $id)
        and contains(lower(array_to_string(examples, ' ')), lower($search))
    order by queries desc, last_asked_at desc, id limit $limit offset $offset
"""


@dataclass(frozen=True)
class Answered:
    gap: str
    question: str
    document_id: str

    def lines(self) -> Iterator[str]:
        yield f'Answered "{self.question}". The answer is served from now on, as the document {self.document_id}.'


def list_gaps(
    db: Connection, *, limit: int, offset: int = 0, search: str | None = None, prefix: str = ""
) -> list[dict[str, Any]]:
    """The most asked first."""
    return records(db, _GAPS, {"id": prefix, "search": search or "", "limit": limit, "offset": offset})


def answer_gap(
    session: ReviewSession, aw: Afterword, gap_id: str, text: str, question: str | None = None
) -> tuple[Decision, Answered]:
    """The answer becomes an authoritative document of the gap's tenant, titled with the question."""
    found = list_gaps(session.db, limit=2, prefix=gap_id)
    if len(found) != 1 or not gap_id:
        cause = f"Several gaps begin with {gap_id!r}." if found else f"There is no open gap {gap_id!r}."
        raise InputError(cause, "`afterword review gaps` shows the ids.")
    if not text.strip():
        raise InputError("The answer is empty.", "Write the answer to these questions.")
    gap = found[0]
    title, name = question or _title(gap, text), f"{gap['id']}-{digest(text, length=6)}"
    decision = Decision("answered", session.reviewer, tenant=gap["tenant"] or "", target=name)
    metadata = {"authority": AUTHORITATIVE}
    aw.add_document(text, id=name, title=title, source="review", tenant=gap["tenant"], metadata=metadata)
    return submit(session, decision), Answered(gap["id"], title, name)


def _title(gap: dict[str, Any], answer: str) -> str:
    """One customer asked it and all will see it. What stays is what the answer says too, and the gap's subject.

    The answer is found by that subject: the words that most other wordings have as well, in any form. Two words that
    recur side by side may be a name or an address, and so may anything where only one user is known to have asked.
    """
    question, others = gap["question"], [] if gap["users"] == 1 else gap["examples"][1:]
    stems = [{word[:_STEM] for word in terms(other)} for other in others]
    pairs = _pairs(question) & {pair for other in others for pair in _pairs(other)}
    fixed = {word for pair in pairs if set(pair) <= set(terms(question)) for word in pair}

    def is_subject(words: list[str]) -> bool:
        recurs = sum(all(word[:_STEM] in other for word in words) for other in stems)
        return 2 * recurs > len(others) and fixed.isdisjoint(words)

    subject = {term: len(others) + 1.0 for term in terms(question) if is_subject(term.split())}
    return scrub(question, Lexicon(askers=subject, published=set(terms(answer))))


def _pairs(text: str) -> set[tuple[str, str]]:
    return set(pairwise(re.findall(r"\w+", text.casefold())))
