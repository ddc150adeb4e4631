"""Give each step the wording in which others may see it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from afterword.core.contexts import Scope
from afterword.core.hashing import digest
from afterword.core.sharing.abuse import lures_in
from afterword.core.sharing.lexicon import NO_EVIDENCE, Lexicon
from afterword.core.sharing.screening import Shown, screen
from afterword.core.steps import Step
from afterword.tasks.learn.dataset.lexicons import Lexicons
from afterword.tasks.run import Run
from afterword.tasks.warehouse.catalogue import ContextRecord


def screened(run: Run, steps: Sequence[Step], catalogue: Mapping[str, ContextRecord]) -> list[Step]:
    logged = [step for step in steps if not step.public]
    if not (logged and run.settings.examples.protect_personal):
        return [step if step.public else _vetted(step, NO_EVIDENCE) for step in steps]
    authored = (record.context for record in catalogue.values() if record.authored and not record.barred)
    lexicons = Lexicons.gather(run, logged, authored)

    def screen_one(step: Step) -> Step:
        lexicon, for_strangers = lexicons.of(step)
        step = _vetted(step, lexicon)
        shown = screen(step.exchange, lexicon, digest(step.key), None if step.trusted else for_strangers)
        if step.id in catalogue:
            # A person wrote or pinned this answer.
            shown = Shown(shown.query, (shown.query, step.good.text), step.good.tool_calls)
        return replace(step, shown=shown, lexicon=lexicon)

    # A correction that may be shared is the operator's own text, and so evidence for the other steps.
    corrections = {step.key: screen_one(step) for step in logged if step.authority == 2}
    for step in corrections.values():
        if step.authority == 2 and step.example and step.visible_to != () and step.reviewed != "barred":
            lexicons.publish(Scope(step.asker.tenant, step.visible_to or ()), [step.example[1]])
    done = corrections | {step.key: screen_one(step) for step in logged if step.key not in corrections}
    return [done.get(step.key, step) for step in steps]


def _vetted(step: Step, lexicon: Lexicon) -> Step:
    """A file does not say whether staff or the customer typed a correction on a customer's row."""
    if not (step.attributed and step.authority == 2):
        return step
    added = lures_in(step.good.written) - lures_in(step.bad.written)
    suspect = any(lure not in lexicon.published for lure in added)
    return replace(step, trusted=False, suspect=True) if suspect else step
