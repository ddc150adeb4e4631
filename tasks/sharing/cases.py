"""Give each case the wording in which others may see it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from afterword.contexts import Scope
from afterword.hashing import digest
from afterword.sharing.lexicon import NO_EVIDENCE, Lexicon
from afterword.sharing.lures import lures_in
from afterword.sharing.screening import Shown, screen
from afterword.tasks.cases.case import Case
from afterword.tasks.catalogue import Listing
from afterword.tasks.sharing.lexicons import Lexicons
from afterword.tasks.warehouse.runs import Run


def screened(run: Run, cases: Sequence[Case], catalogue: Mapping[str, Listing]) -> list[Case]:
    logged = [case for case in cases if not case.public]
    if not (logged and run.settings.examples.protect_personal):
        return [case if case.public else _vetted(case, NO_EVIDENCE) for case in cases]
    authored = (listing.context for listing in catalogue.values() if listing.authored and not listing.barred)
    lexicons = Lexicons.gather(run, logged, authored)

    def screen_one(case: Case) -> Case:
        lexicon, for_strangers = lexicons.of(case)
        case = _vetted(case, lexicon)
        shown = screen(case.exchange, lexicon, digest(case.key), None if case.trusted else for_strangers)
        if case.id in catalogue:
            shown = Shown(shown.query, (shown.query, case.good or ""))  # A person wrote or pinned this answer.
        return replace(case, shown=shown, lexicon=lexicon)

    # A correction that may be shared is the operator's own text, and so evidence for the other cases.
    corrections = {case.key: screen_one(case) for case in logged if case.authority == 2}
    for case in corrections.values():
        if case.authority == 2 and case.example and case.visible_to != () and case.reviewed != "barred":
            lexicons.publish(Scope(case.asker.tenant, case.visible_to or ()), [case.example[1]])
    done = corrections | {case.key: screen_one(case) for case in logged if case.key not in corrections}
    return [done.get(case.key, case) for case in cases]


def _vetted(case: Case, lexicon: Lexicon) -> Case:
    """A file does not say whether staff or the customer typed a correction on a customer's row."""
    if not (case.attributed and case.authority == 2):
        return case
    added = lures_in(case.good or "") - lures_in(case.bad or "")
    suspect = any(lure not in lexicon.published for lure in added)
    return replace(case, trusted=False, suspect=True) if suspect else case
