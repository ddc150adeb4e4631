"""What the writer may see, and which instructions may go to other users without a review."""

from collections.abc import Sequence
from dataclasses import replace

from afterword.sharing.scrubbing import scrub
from afterword.sharing.tokens import sentences
from afterword.tasks.cases.case import Case
from afterword.tasks.cases.evidence import Evidence
from afterword.tasks.catalogue import Listing
from afterword.tasks.instructions.reach import rows_of


def as_shown(case: Case) -> Case:
    if not (lexicon := case.lexicon):
        return case
    query, good = case.example or (case.shown_query, None)
    bad, complaint = (text and scrub(text, lexicon) for text in (case.bad, case.complaint))
    return replace(case, query=query, good=good, bad=bad, complaint=complaint)


def gives_away(instruction: str, cases: Sequence[Case]) -> bool:
    """Whether it holds a private word of these cases, or a stand-in for one."""
    used = _words(instruction)
    made_up = (_words(case.example[1]) - _words(case.good or "") for case in cases if case.example)
    return any(used & words for words in made_up) or any(used & case.private_words for case in cases)


def doubt_about(instruction: Listing, evidence: Evidence) -> str | None:
    """Why a learned instruction needs a review, if it does."""
    context, corpus = instruction.context, evidence.corpus
    rows = [] if context.scope.user_id else rows_of(instruction, context.sources, corpus)
    cases = [corpus.cases[row] for row in rows]
    if gives_away(context.text, cases):
        return "it holds words that may be one customer's"
    # A stranger's complaint steers both the writer and the judge. A right answer from a checker is the operator's.
    grounded = [
        c.trusted or (c.good and (evidence.votes.backed[r] or not c.corrected))
        for r, c in zip(rows, cases, strict=True)
    ]
    return "it rests on untrusted feedback" if 2 * sum(map(bool, grounded)) < len(rows) else None


def _words(text: str) -> set[str]:
    return {token.key for tokens in sentences(text) for token in tokens}
