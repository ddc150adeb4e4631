"""Keep the pool of instructions small and true: merge, settle conflicts, measure again, and retire."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from afterword.tasks.learn.dataset.embedded import EmbeddedSteps
from afterword.tasks.learn.instructions.reach import conflict, rows_of
from afterword.tasks.learn.instructions.sampling import MOST_KEYS
from afterword.tasks.learn.instructions.trials import InstructionTester
from afterword.tasks.models.embedder import Embedder
from afterword.tasks.warehouse.catalogue import ContextRecord

_SAME_TEXT = 0.92
_SAME_QUERY = 0.8
_RECHECKED = 6
# An instruction retires once it has done no net good over this many of its latest trials.
_WINDOW = 12


def admit(
    new: ContextRecord, pool: Sequence[ContextRecord], data: EmbeddedSteps, embedder: Embedder
) -> list[ContextRecord]:
    """Add an accepted instruction. A duplicate widens the older one's reach, and a conflict retires the older one."""
    result, merged = [], False
    for old in pool:
        if (
            old.status not in ("active", "pending")
            or old.context.scope != new.context.scope
            or "helps" not in old.details
        ):
            result.append(old)
        elif conflict(old, new):
            outdated = old.review != "pinned" and _overlap(old, new, data) > 0.5
            result.append(_retired(old, f"{new.context.id} gives its queries a newer answer") if outdated else old)
        elif not merged and np.dot(*embedder.queries([old.context.text, new.context.text])) >= _SAME_TEXT:
            result.append(_widened(old, new.details["helps"], new.details["withheld"]))
            new, merged = replace(new, status="discarded", reason=f"it is merged into {old.context.id}"), True
        else:
            result.append(old)
    return [*result, new]


def recheck(record: ContextRecord, tester: InstructionTester, rows: Sequence[int], setup: str) -> ContextRecord:
    """Try an instruction on new steps that it is served to; under another model, on its own steps again."""
    data, history = tester.candidate.data, record.details.get("rechecks", [])
    rows = rows[-_RECHECKED:]
    if record.details.get("setup") != setup:
        history, rows = [], rows_of(record, record.details["helps"], data)[-_WINDOW:]
    effect = tester.effect(record.context, rows)
    history = [*history, *((row in effect.helped) - (row in effect.harmed) for row in effect.tried)][-_WINDOW:]
    helped, harmed = ([data.steps[row].id for row in side] for side in (effect.helped, effect.harmed))
    record = _widened(record, helped, harmed)
    record = replace(record, details={**record.details, "rechecks": history, "setup": setup})
    if len(history) == _WINDOW and sum(history) <= 0 and not (record.authored or record.review == "pinned"):
        return _retired(record, f"beside the other contexts it did no net good in its last {_WINDOW} trials")
    return record


def cap(pool: Sequence[ContextRecord], size: int) -> list[ContextRecord]:
    """What a person vouched for stays longest, then what helps the most queries."""
    active = [record for record in pool if record.status == "active"]
    active.sort(key=lambda record: (record.vouched, len(record.details.get("helps", ()))), reverse=True)
    over = {record.context.id for record in active[size:] if record.review != "pinned"}
    return [_retired(record, "the pool is full") if record.context.id in over else record for record in pool]


def _overlap(old: ContextRecord, new: ContextRecord, data: EmbeddedSteps) -> float:
    olds, news = (data.vectors[rows_of(record, record.details["helps"], data)] for record in (old, new))
    return float(((olds @ news.T).max(axis=1, initial=-1) >= _SAME_QUERY).mean()) if len(olds) else 1.0


def _widened(record: ContextRecord, helped: Sequence[str], withheld: Sequence[str]) -> ContextRecord:
    helps = [name for name in dict.fromkeys([*record.details["helps"], *helped]) if name not in withheld]
    barred = [name for name in dict.fromkeys([*withheld, *record.details["withheld"]]) if name not in helped]
    details = {**record.details, "helps": helps[-MOST_KEYS:], "withheld": barred[: 3 * MOST_KEYS]}
    return replace(record, details=details)


def _retired(record: ContextRecord, reason: str) -> ContextRecord:
    return replace(record, status="retired", reason=reason)
