"""What the writer may see, and which instructions may go to other users without a review."""

from collections.abc import Sequence
from dataclasses import replace

from afterword.core.sharing.scrubbing import scrub, stand_ins_of
from afterword.core.sharing.tokens import tokens_of
from afterword.core.steps import Action, Step
from afterword.settings import Settings
from afterword.tasks.learn.dataset.dataset import Dataset
from afterword.tasks.learn.inputs import Inputs
from afterword.tasks.learn.instructions.reach import rows_of
from afterword.tasks.warehouse.catalogue import HELD, ContextRecord, Status


def as_shown(step: Step) -> Step:
    if not (lexicon := step.lexicon):
        return replace(step, query=step.situation)
    query, good = step.example or (step.shown_query, "")
    # A value that both answers have must look the same in both, or it would be taken for the fault.
    stand_ins = stand_ins_of(step.good.text, good)
    bad, complaint = (text and scrub(text, lexicon, stand_ins) for text in (step.bad.text, step.complaint))
    wrong, right = Action(bad or "", step.bad.move.tool_calls), Action(good, step.example_calls)
    better = Action(scrub(step.better.text, lexicon), step.better.tool_calls)
    contrast = step.contrast and replace(step.contrast, better=better)
    return replace(step, query=query, good=right, bad=wrong, complaint=complaint, contrast=contrast)


def gives_away(instruction: str, steps: Sequence[Step]) -> bool:
    """Whether it holds a private word of these steps, or a stand-in for one."""
    used = _words(instruction)
    shown = ((step, Action(step.example[1], step.example_calls)) for step in steps if step.example)
    made_up = (_words(action.written) - _words(step.good.written) for step, action in shown)
    return any(used & words for words in made_up) or any(used & step.private_words for step in steps)


def vetted(pool: Sequence[ContextRecord], settings: Settings, inputs: Inputs, data: Dataset) -> list[ContextRecord]:
    """Give each its status afresh, since evidence, documents, reviews and `require_approval` all change."""

    def vet(instruction: ContextRecord) -> ContextRecord:
        if instruction.held:
            return replace(instruction, status="pending", reason=HELD)
        doubt = None if instruction.vouched else _doubt_about(instruction, data)
        waits = bool(doubt) or (settings.optimize.require_approval and not instruction.vouched)
        status: Status = "pending" if waits else "active"
        reason = instruction.reason
        if "pending" in (status, instruction.status):
            awaited = "it awaits approval" + (f", as {doubt}" if doubt else "") if waits else None
            reason = "; ".join(filter(None, (instruction.details.get("result"), awaited))) or None
        return inputs.superseded(instruction) or replace(instruction, status=status, reason=reason)

    return [vet(record) if record.status in ("active", "pending") else record for record in pool]


def _doubt_about(instruction: ContextRecord, data: Dataset) -> str | None:
    """Why a learned instruction needs a review, if it does."""
    context = instruction.context
    rows = [] if context.scope.user_id else rows_of(instruction, context.sources, data)
    steps = [data.steps[row] for row in rows]
    if gives_away(context.text, steps):
        return "it holds words that may be one customer's"
    # A stranger's complaint steers both the writer and the judge. A right answer from a checker is the operator's.
    grounded = [
        step.trusted or (step.good and (data.votes.backed[r] or not step.corrected))
        for r, step in zip(rows, steps, strict=True)
    ]
    return "it rests on untrusted feedback" if 2 * sum(map(bool, grounded)) < len(rows) else None


def _words(text: str) -> set[str]:
    return {token.key for token in tokens_of(text)}
