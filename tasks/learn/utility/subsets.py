"""Score steps under random subsets of their contexts, and regress the scores on which contexts were present.

One call so informs on every context that is in it or left out of it.
"""

import random
from collections.abc import Callable, Iterator, Sequence, Set
from dataclasses import dataclass
from functools import cached_property
from itertools import compress, islice

import numpy as np

from afterword.core.contexts import Context
from afterword.core.steps import Step
from afterword.tasks.learn.candidate import Candidate
from afterword.tasks.learn.dataset.dataset import Dataset
from afterword.tasks.learn.dataset.votes import VOTE
from afterword.tasks.learn.replay import Trial
from afterword.tasks.learn.utility.measurements import Measurement
from afterword.tasks.learn.utility.scorers import Scorer, Scores

_CASES_AT_ONCE = 24
_RETRIEVED = 6
_FURTHER_OFF = 3
_SUBSETS = 6
_RIDGE = 0.05
_CLEAR_GAIN = 0.2
# Measuring goes on while this share of a batch shows that something else should be served.
_LEAST_DECISIVE = 0.1

Pair = tuple[str, str, str]
"""(tenant, interaction, context)"""


@dataclass(frozen=True)
class _Case:
    step: Step
    served: Sequence[Context]
    contexts: Sequence[Context]
    """Those, and their rivals."""
    suspects: Set[str] = frozenset()
    """The ids of those that are more like the step's bad answer than its good one."""

    @cached_property
    def subsets(self) -> list[list[bool]]:
        """The suspects or one half, then the rest, then others at random. Every run draws the same ones."""
        chance, size = random.Random(self.step.id), len(self.contexts)
        drawn = [chance.sample([place < size / 2 for place in range(size)], size) for _ in range(8 * _SUBSETS)]
        first = [context.id in self.suspects for context in self.contexts] if self.suspects else drawn[0]
        distinct = dict.fromkeys(map(tuple, [first, [not present for present in first], *drawn]))
        return [list(subset) for subset in islice(distinct, _SUBSETS)]


def measure_subsets(
    candidate: Candidate, scorer: Scorer, measured: Set[Pair], calls_left: Callable[[], int]
) -> Iterator[list[Measurement]]:
    """Yield batches of new measurements, the most doubtful steps first, until they stop changing what is served."""
    cases, tried, decisive = _cases(candidate, measured), 0, 0
    while calls_left() > 1 and (batch := _affordable(cases, scorer, calls_left())):
        found = _measure(batch, candidate, scorer)
        yield [measurement for own in found for measurement in own if measurement.pair not in measured]
        tried, decisive = tried + len(batch), decisive + sum(map(_is_decisive, batch, found))
        if tried >= _CASES_AT_ONCE:
            if decisive < _LEAST_DECISIVE * tried:
                return
            tried = decisive = 0


def _affordable(cases: Iterator[_Case], scorer: Scorer, calls: int) -> list[_Case]:
    """The last one may be cut short."""
    batch: list[_Case] = []
    while calls > 0 and len(batch) < _CASES_AT_ONCE and (case := next(cases, None)):
        batch.append(case)
        calls -= len(case.subsets) * scorer.calls_for(case.step)
    return batch


def _cases(candidate: Candidate, measured: Set[Pair]) -> Iterator[_Case]:
    """A trusted correction is the surest evidence there is, so examples further off are tried on it too."""
    data, retriever = candidate.data, candidate.retriever
    active = {example.draft.row: example.draft.context for example in candidate.examples if example.status == "active"}
    row_of = {context.id: row for row, context in active.items()}
    for row in _by_priority(candidate):
        step, query = data.steps[row], candidate.query_without_own(row)
        served = retriever.retrieve(query) if step.replayable else []
        if all((*step.key, context.id) in measured for context in served):
            continue
        contexts = {c.id: c for c in (*served, *retriever.candidates(query, "example")[:_RETRIEVED])}
        leans: dict[int, float] = {}
        if step.authority == 2 and step.bad and (own := [row_of[name] for name in contexts if name in row_of]):
            near = (n for n in data.neighbours.rows[row].tolist() if n in active and active[n].id not in query.excluded)
            leans = _leans(data, row, [*own, *(n for n in near if active[n].scope.admits(step.asker))])
            for sign in (1, -1):
                further = [n for n in sorted(leans, key=lambda n: -sign * leans[n]) if sign * leans[n] > 0]
                contexts |= {active[n].id: active[n] for n in further[:_FURTHER_OFF] if active[n].id not in contexts}
        suspects = {active[n].id for n, lean in leans.items() if lean < 0} & contexts.keys()
        yield _Case(step, served, list(contexts.values()), suspects)


def _leans(data: Dataset, row: int, others: Sequence[int]) -> dict[int, float]:
    """How much more each of the others' answers is like the step's good one than its bad one."""
    to_good, to_bad = data.answers.table(np.array([data.good[row], data.bad[row]]), data.good[list(others)])
    return dict(zip(others, (to_good - to_bad).tolist(), strict=True))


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


def _measure(cases: Sequence[_Case], candidate: Candidate, scorer: Scorer) -> list[list[Measurement]]:
    """Where the two halves do equally well, no context matters by itself, and the other subsets are spared."""

    def scored(subsets: Sequence[Sequence[list[bool]]]) -> list[list[Scores]]:
        trials = [
            Trial(case.step, list(compress(case.contexts, subset)), candidate.layout)
            for case, own in zip(cases, subsets, strict=True)
            for subset in own
        ]
        scores = iter(scorer.scores(trials))
        return [list(islice(scores, len(own))) for own in subsets]

    halves = scored([case.subsets[:2] for case in cases])
    open_cases = (
        bool(c.step.bad) or abs(_net(a) - _net(b)) >= _CLEAR_GAIN for c, (a, b) in zip(cases, halves, strict=True)
    )
    rest = scored([case.subsets[2:] if is_open else [] for case, is_open in zip(cases, open_cases, strict=True)])
    return [_regressed(case, a + b, scorer.name) for case, a, b in zip(cases, halves, rest, strict=True)]


def _net(scores: Scores) -> float:
    return (scores.good or 0.0) - (scores.bad or 0.0)


def _regressed(case: _Case, scores: Sequence[Scores], scorer: str) -> list[Measurement]:
    present = np.array(case.subsets[: len(scores)], dtype=float)
    good, bad = (_gains(present, side) for side in ([s.good for s in scores], [s.bad for s in scores]))
    names = [context.id for context in case.contexts]
    return [
        Measurement(*case.step.key, name, scorer, to_good, to_bad, [other for other in names if other != name])
        for name, to_good, to_bad in zip(names, good, bad, strict=True)
        if (to_good, to_bad) != (None, None)
    ]


def _gains(present: np.ndarray, scores: Sequence[float | None]) -> list[float | None]:
    values = np.array(scores, dtype=float)
    if (known := ~np.isnan(values)).sum() < 2:
        return [None] * present.shape[1]
    inputs, values = present[known] - present[known].mean(axis=0), values[known] - values[known].mean()
    return list(np.linalg.solve(inputs.T @ inputs + _RIDGE * np.eye(inputs.shape[1]), inputs.T @ values).tolist())


def _is_decisive(case: _Case, measurements: Sequence[Measurement]) -> bool:
    """Whether a context that is served does harm, or a document helps, which teaches how to rank them."""
    gains = {m.context_id: _net(Scores(m.good_gain, m.bad_gain)) for m in measurements}
    signed = ((context.kind, gains.get(context.id, 0.0)) for context in case.served)
    return any(gain <= -_CLEAR_GAIN or (kind == "document" and gain >= _CLEAR_GAIN) for kind, gain in signed)
