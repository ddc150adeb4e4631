"""Infer each task's kind of answer, which settles the answers that could be of two kinds."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from afterword.core.formats import AnswerKind
from afterword.core.steps import Action, Step
from afterword.core.text import is_label
from afterword.tasks.grading.match import MatchGrader

# Many commands, such as `git status`, look like labels.
_CODE_AMONG_SHORT = 0.25

Chosen = AnswerKind | Mapping[str, AnswerKind]
"""One kind for every task, or kinds by task."""


def kinds_by_task(steps: Sequence[Step], grader: MatchGrader) -> dict[str, str]:
    """The commonest kind of each task's good answers; "" stands for no task."""
    return {task: counts.most_common(1)[0][0] for task, counts in sorted(_counts(steps, grader).items())}


def with_kinds(steps: Sequence[Step], grader: MatchGrader, chosen: Chosen) -> list[Step]:
    """Give every answer its kind. No tenant's answers bear on another's."""
    by_tenant: dict[str | None, list[Step]] = defaultdict(list)
    for step in steps:
        by_tenant[step.asker.tenant].append(step)
    counts = {tenant: _counts(own, grader) for tenant, own in by_tenant.items()}

    def kind(action: Action, step: Step) -> Action:
        if not action or action.tool_calls:
            return action
        task, own = step.asker.task or "", grader.kind_of(action).name
        given, found = chosen if isinstance(chosen, str) else chosen.get(task), counts[step.asker.tenant][task]
        if given:
            own = own if given == "json" else given
        elif own == "label" and found["code"] > _CODE_AMONG_SHORT * (found["code"] + found["label"]):
            own = "code"
        elif own == "code" and found["prose"] > found["code"] and not (is_label(action.text) or "```" in action.text):
            own = "prose"
        return replace(action, kind=own)

    return [replace(step, good=kind(step.good, step), bad=kind(step.bad, step)) for step in steps]


def _counts(steps: Sequence[Step], grader: MatchGrader) -> dict[str, Counter[str]]:
    """Untrusted steps count once for each answer, so that no crowd can change what kind of task it is."""
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for task, action, _ in dict.fromkeys((s.asker.task, s.good, s.trusted and s.key) for s in steps if s.good):
        counts[task or ""][grader.kind_of(action).name] += 1
    return counts
