"""Read the interactions that have a reward, as steps."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from afterword.core.contexts import Scope
from afterword.core.messages import Message, without_reasoning
from afterword.core.sharing.screening import CUT_SHORT
from afterword.core.steps import NO_ACTION, Action, Contrast, Step
from afterword.core.text import is_label
from afterword.core.tool_calls import ToolCall, calls_of, read_correction
from afterword.sql import sql_step
from afterword.tasks.warehouse.conversations import SLICED, histories
from afterword.tasks.warehouse.partitions.slices import slice_named
from afterword.tasks.warehouse.partitions.tables import is_partitioned
from afterword.tasks.warehouse.statements import Connection, count, records

_SLICED = ("interactions", "outcomes", "rewards", "step_credits")
_FIRST = "select tenant, interaction_id from store.rewards order by source = 'correction' and trusted desc, rowid desc"
_BETTER = "select tenant, better_id from slice_step_credits where better_id is not null"


def load_steps(db: Connection, limit: int) -> list[Step]:
    """At most `limit`: trusted corrections, and then the newest. Oldest first."""
    return read_steps(db, f"{_FIRST} limit {2 * limit}" if is_partitioned(db) else _FIRST, limit)


def read_steps(db: Connection, names: str, limit: int | None = None) -> list[Step]:
    """Those among the interactions that the query `names` gives, by tenant and id. Oldest first."""
    db.execute(f"create or replace temp table named as from ({names}) as given(tenant, id)")
    slice_named(db, "from named", _SLICED)
    if count(db, f"select count(*) from ({_BETTER})"):
        slice_named(db, f"from named union {_BETTER}", ("interactions",))
    slice_named(db, "select '', 'conversation:' || conversation from slice_interactions", ("conversations",))
    rows = records(db, sql_step("learning_steps"), {"limit": limit, "cut_short": CUT_SHORT})
    said = histories(db, rows, SLICED)
    return _labelled([_step(row, history.recent()) for row, history in zip(rows, said, strict=True)])


def _labelled(steps: Sequence[Step]) -> list[Step]:
    """Untrusted steps count once for each answer, so that no crowd can change what kind of task it is."""

    def is_word(step: Step) -> bool:
        return is_label(step.good.text) and step.good.text.strip().isidentifier()

    def task_of(step: Step) -> tuple[str | None, str | None]:
        return step.asker.tenant, step.asker.task

    votes = {(task_of(step), step.id if step.trusted else step.good.text, is_word(step)) for step in steps if step.good}
    lead: Counter[tuple[str | None, str | None]] = Counter()
    for task, _, word in votes:
        lead[task] += 1 if word else -1
    return [replace(step, labelled=True) if is_word(step) and lead[task_of(step)] > 1 else step for step in steps]


def _step(row: dict[str, Any], history: Sequence[Message]) -> Step:
    del row["messages"], row["conversation"], row["last_message"]
    groups, visible_to = tuple(row.pop("groups") or ()), row.pop("visible_to")
    asker = Scope(row.pop("tenant") or None, groups, row.pop("task"), row.pop("user_id"), row.pop("session_id"))
    metadata = json.loads(row.pop("metadata") or "null")
    metadata = metadata if isinstance(metadata, dict) else {}
    calls, good = calls_of(metadata), row["good"]
    row["good"] = _action(good, calls) if row.pop("praised") else _action(*read_correction(good or ""))
    row["bad"] = NO_ACTION if row["bad"] is None else _action(row["bad"], calls)
    if calls and row["bad"] == row["good"]:
        row["bad"] = NO_ACTION
    better, paths = row.pop("better"), (row.pop("failed_path") or (), row.pop("successful_path") or ())
    if better:
        row["contrast"] = Contrast(_action(better["text"], calls_of(json.loads(better["metadata"] or "{}"))), *paths)
    return Step(
        asker=asker,
        history=history,
        metadata=metadata,
        tool_outputs=row.pop("tool_outputs") or (),
        served=[name for name in row.pop("served") or () if name],
        visible_to=None if visible_to is None else tuple(visible_to),
        **row,
    )


def _action(text: str | None, tool_calls: tuple[ToolCall, ...]) -> Action:
    """A warehouse may hold responses that were loaded with their reasoning."""
    return Action(without_reasoning(text or ""), tool_calls) or NO_ACTION
