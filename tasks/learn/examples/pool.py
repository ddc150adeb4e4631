"""Curate drafts into the pool: merge duplicates, settle contradictions, retire the harmful, and keep within the cap."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from afterword.core.contexts import LACKED, VOUCHED
from afterword.core.messages import text_of
from afterword.core.text import canonical, estimate_tokens
from afterword.retrieval.encoder import Vectors
from afterword.settings import Settings
from afterword.tasks.grading.grader import numbered
from afterword.tasks.learn.dataset.answers import NONE
from afterword.tasks.learn.dataset.dataset import Dataset
from afterword.tasks.learn.examples.drafts import Draft
from afterword.tasks.warehouse.catalogue import HELD, HELD_PRIVATE, ContextRecord, Status

_MOST_SOURCES = 20
_CREDIBLE = 0.25
_HARMFUL = 0.1
_SAME_ANSWER = 0.95
_SHORT_TURN = 100
_MENDED = "its answer is that of the correction of interaction {}, which the target model sided with"


@dataclass
class Example:
    """`draft` stands for all the `rows` that were merged into it."""

    draft: Draft
    quality: float
    bias: float
    rows: list[int] = field(default_factory=list)
    status: Status = "active"
    reason: str | None = None

    def retire(self, reason: str) -> None:
        if self.status == "active" and not self.draft.pinned:
            self.status, self.reason = "retired", reason

    def record(self, data: Dataset) -> ContextRecord:
        bias = 0.0 if self.quality == 1 else self.bias
        steps = [data.steps[row] for row in self.rows]
        context = replace(self.draft.context, sources=tuple(step.id for step in steps[:_MOST_SOURCES]))
        details = {"quality": round(self.quality, 3), "interactions": len(steps), "corrected": steps[0].corrected}
        if (known := self.draft.known) and (known.authored or context.id in context.sources):
            context = replace(context, sources=known.context.sources)
        if self.draft.vouched:
            context = replace(context, details={**context.details, VOUCHED: True})
        reason = self.reason or self.draft.restriction or (steps[0].mended_by and _MENDED.format(steps[0].mended_by))
        return ContextRecord(context, self.status, reason, bias, details, ownerless=self.draft.ownerless)


def curate(
    drafts: Sequence[Draft], data: Dataset, quality: Vectors, bias: Vectors, settings: Settings
) -> list[Example]:
    """Return one example for each distinct draft, those with the strongest claim first."""
    examples = _merged(drafts, data, quality, bias)
    for example in examples:
        _screen(example, data, settings)
    _settle_questions(examples, data)
    _settle_near_duplicates(examples, data, settings.examples.duplicate_similarity)
    _cap([example for example in examples if example.status == "active"], data, settings.examples.max_pool)
    for example in examples:
        if settings.optimize.require_approval and example.status == "active" and not example.draft.vouched:
            example.status, example.reason = "pending", "it awaits approval"
    return examples


def _merged(drafts: Sequence[Draft], data: Dataset, quality: Vectors, bias: Vectors) -> list[Example]:
    steps = data.steps

    def claim(draft: Draft) -> tuple[bool, bool, int, bool, int]:
        """Trust, then recency. A rating that its neighbours disbelieve does not win by being new."""
        credible = steps[draft.row].corrected or quality[draft.row] >= _CREDIBLE
        trust = steps[draft.row].authority - (steps[draft.row].ruling == "mended")
        return draft.pinned, not draft.ownerless, trust, bool(credible), draft.row

    by_id: dict[str, Example] = {}
    for draft in sorted(drafts, key=claim, reverse=True):
        first = Example(draft, float(quality[draft.row]), float(bias[draft.row]))
        by_id.setdefault(draft.context.id, first).rows.append(draft.row)
    return list(by_id.values())


def _screen(example: Example, data: Dataset, settings: Settings) -> None:
    draft, proven = example.draft, any(data.steps[row].proven for row in example.rows)
    if draft.known and draft.barred:
        example.status, example.reason = draft.known.status, draft.known.reason
    elif draft.known and draft.known.held:
        scope = draft.context.scope
        example.status, example.reason = "pending", HELD_PRIVATE if scope.is_private else HELD
    elif estimate_tokens(draft.context.text + draft.context.action) > settings.composer.max_tokens:
        example.retire("it is longer than `max_tokens` under [composer]")
    elif draft.ownerless:
        unowned = "" if data.steps[draft.row].suspect else ", and it has no user or session to keep it to"
        example.status, example.reason = "pending", f"{draft.restriction}{unowned}"
    elif draft.vouched or proven or (draft.restriction and data.corrected[draft.row]):
        # No review, proof, or user's correction for their own use is outvoted by others.
        example.quality = 1.0
    elif example.quality < _HARMFUL:
        example.retire("the outcomes of similar queries speak against its answer")


def _settle_questions(examples: Sequence[Example], data: Dataset) -> None:
    """Keep one answer to each question, and none that a later verdict of the same standing calls wrong."""
    condemned: dict[Hashable, tuple[int, int]] = {}
    for row in np.flatnonzero((data.bad != NONE) & (data.authority > 0) & (data.weights >= 0.9)).tolist():
        key = data.partitions[row], _question(data, row), data.bad[row]
        condemned[key] = max(condemned.get(key, (0, 0)), (data.authority[row], row))
    winners: dict[Hashable, Example] = {}
    for example in (example for example in examples if example.status == "active"):
        row, context = example.draft.row, example.draft.context
        question = _question(data, row)
        verdict = condemned.get((data.partitions[row], question, data.good[row]), (0, 0))
        # One thumb down does not undo an answer that several people have rated good.
        undone = verdict > (data.authority[row], row) and (verdict[0] == 2 or len(example.rows) < 3)
        asked = context.scope, question, tuple(context.details.get(LACKED, ()))
        if undone and not example.draft.pinned:
            example.retire(f"interaction {data.steps[verdict[1]].id} marks this answer as wrong")
        elif (winner := winners.setdefault(asked, example)) is not example:
            example.retire(f"{winner.draft.context.id} answers the same question, and is more trusted or newer")


def _question(data: Dataset, row: int) -> Hashable:
    """A short turn, such as "yes please", asks something else in each conversation. A state is more than it shows."""
    if (step := data.steps[row]).shows_state:
        return bytes(data.vectors[row].tobytes())
    turns = step.messages if step.history and len(step.query.encode(errors="replace")) <= _SHORT_TURN else ()
    earlier = [text_of(turn.get("content")) for turn in turns if turn.get("role") == "user"][-2:-1]
    return tuple(map(canonical, (*earlier, step.query)))


def _settle_near_duplicates(examples: Sequence[Example], data: Dataset, similarity: float) -> None:
    """Queries that embed alike may still differ ("turn on", "turn off"), so only a correction displaces an answer."""
    live = [e for e in examples if e.draft.barred] + [e for e in examples if e.status == "active"]
    if not live:
        return
    rows = np.array([example.draft.row for example in live])
    scopes = numbered(example.draft.context.scope for example in live)
    near = data.survey.take(rows).neighbours(data.vectors[rows], scopes, 8, least=similarity)
    same = data.answers.agreement(data.good[rows], data.good[rows[near.rows]]) >= _SAME_ANSWER
    corrects = data.answers.agreement(data.good[rows], data.bad[rows[near.rows]]) >= _SAME_ANSWER
    stronger = (near.similarity >= similarity) & (near.rows < np.arange(len(live))[:, None])
    for place, column in zip(*np.nonzero(stronger & (same | corrects)), strict=True):
        example, other = live[place], live[near.rows[place, column]]
        if example.status != "active" or example.draft.pinned or other.status == "retired":
            continue
        # An edit or a trusted correction may differ from the rejected answer by one word.
        reworded = data.good[example.draft.row] != data.good[other.draft.row]
        if other.draft.barred and (example.draft.vouched or (reworded and data.authority[example.draft.row] == 2)):
            continue
        if same[place, column] and not corrects[place, column]:
            example.retire(f"it is a near duplicate of {other.draft.context.id}")
            other.rows += example.rows
        elif not other.draft.barred:
            example.retire(f"{other.draft.context.id} corrects this answer")


def _cap(active: Sequence[Example], data: Dataset, size: int) -> None:
    """An example is worth its quality, shared with the neighbours that give the same answer."""
    if len(active) <= size:
        return
    votes, rows = data.votes, np.array([example.draft.row for example in active])
    place = np.full(len(data), len(active))
    place[rows] = np.arange(len(active))
    ahead = place[votes.neighbours.rows[rows]] < np.arange(len(active))[:, None]
    helped = (votes.weight * votes.helps)[rows]
    worth = np.array([e.quality for e in active]) * (1 + helped.sum(axis=1)) ** 0.5 / (1 + 4 * (helped * ahead).sum(1))
    worth += 100 * (data.authority[rows] == 2) + 1000 * np.array([e.draft.pinned for e in active])
    for number in np.argsort(-worth, kind="stable")[size:]:
        active[number].retire("the pool is full, and other examples cover its queries")
