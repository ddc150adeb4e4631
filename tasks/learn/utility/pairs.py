"""Choose which contexts to measure on which steps, and measure them."""

from collections.abc import Callable, Iterator, Sequence, Set
from dataclasses import dataclass
from itertools import islice

import numpy as np

from afterword.core.contexts import Context
from afterword.core.steps import Step
from afterword.tasks.learn.candidate import Candidate
from afterword.tasks.learn.dataset.votes import VOTE
from afterword.tasks.learn.replay import Trial
from afterword.tasks.learn.utility.measurements import Measurement
from afterword.tasks.learn.utility.scorers import Scorer, Scores

_CASES_AT_ONCE = 24
_RETRIEVED = 6
# A trusted correction is the surest evidence there is, so examples further off that repeat its fault are tried too.
_DEEPER_FOR_CORRECTIONS = 24


@dataclass(frozen=True, slots=True)
class Pair:
    step: Step
    context: Context
    beside: tuple[Context, ...]


def measure_pairs(
    candidate: Candidate, scorer: Scorer, measured: Set[tuple[str, str, str]], calls_left: Callable[[], int]
) -> Iterator[list[Measurement]]:
    """Yield batches of new measurements while calls are left. `measured` holds (tenant, interaction, context)."""
    data = candidate.data
    rows = (row for row in _by_priority(candidate) if data.steps[row].replayable)
    while calls_left() > 1 and (batch := list(islice(rows, _CASES_AT_ONCE))):
        pairs: list[Pair] = []
        calls = calls_left()
        for row in batch:
            step = data.steps[row]
            fresh = [pair for pair in _pairs(candidate, row) if (*step.key, pair.context.id) not in measured]
            affordable = fresh[: max(0, calls // scorer.calls_for(step) - 2)]
            calls -= (len(affordable) + len({pair.beside for pair in affordable})) * scorer.calls_for(step)
            pairs += affordable
            if len(affordable) < len(fresh):
                yield _measure(pairs, candidate, scorer)
                return
        yield _measure(pairs, candidate, scorer)


def _by_priority(candidate: Candidate) -> list[int]:
    """Believable steps first whose examples are in doubt or give another answer, and are retrieved often."""
    data, votes, quality = candidate.data, candidate.data.votes, candidate.quality
    live = np.zeros(len(data), dtype=bool)
    live[[example.draft.row for example in candidate.examples if example.status == "active"]] = True
    near = votes.neighbours.rows
    served = live[near] & (live[near].cumsum(axis=1) <= _RETRIEVED)
    often = np.sqrt(np.bincount(near[served], minlength=len(data)))
    doubt = ((quality * (1 - quality))[near] + (1 - votes.helps) * quality[near]) * often[near]
    priority = candidate.data.belief(quality) * VOTE[data.authority] ** 2 * (0.1 + (doubt * served).sum(axis=1))
    return [row for row in np.argsort(-priority, kind="stable").tolist() if priority[row] > 0]


def _pairs(candidate: Candidate, row: int) -> list[Pair]:
    """Examples are each added to the same short prompt, which is then read once; the rest are each left out of it."""
    step, query = candidate.data.steps[row], candidate.query_without_own(row)
    served = candidate.retriever.retrieve(query)
    others = [context for context in served if context.kind != "example"]
    # The one example in that prompt is not measured and could mask the rest, so it is the least doubtful.
    runners_up = [context for context in served if context.kind == "example"][1:]
    company = sorted(runners_up, key=lambda context: context.why["utility"])[-1:]
    beside = (*others, *company)
    examples = candidate.retriever.candidates(query, "example", more=_DEEPER_FOR_CORRECTIONS * (step.authority == 2))
    deeper = [context for context in examples[_RETRIEVED:] if step.bad and context.response == step.bad.text]
    examples = [*examples[:_RETRIEVED], *deeper]
    return [
        *(Pair(step, context, tuple(other for other in beside if other is not context)) for context in others),
        *(Pair(step, context, beside) for context in examples if context not in company),
    ]


def _measure(pairs: Sequence[Pair], candidate: Candidate, scorer: Scorer) -> list[Measurement]:
    layout = candidate.retriever.layout
    trials = [Trial(p.step, contexts, layout) for p in pairs for contexts in (p.beside, (*p.beside, p.context))]
    scores = scorer.scores(trials)
    gains = [_gain(without, added) for without, added in zip(scores[::2], scores[1::2], strict=True)]
    return [
        Measurement(*pair.step.key, pair.context.id, scorer.name, gain.good, gain.bad, [c.id for c in pair.beside])
        for pair, gain in zip(pairs, gains, strict=True)
        if gain != Scores()
    ]


def _gain(without: Scores, added: Scores) -> Scores:
    sides = ((without.good, added.good), (without.bad, added.bad))
    return Scores(*(None if before is None or after is None else after - before for before, after in sides))
