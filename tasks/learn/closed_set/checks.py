"""Put disputed answers before the target model, and mend those for which it sides with the corrections.

Retiring a wrong majority leaves its queries with few examples. Giving them the corrected answer unchecked would spread
a correction to neighbouring questions whose own answer was right. The target reads what the two answers mean, which
the embeddings of queries cannot, so it decides.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice, zip_longest

import numpy as np

from afterword.core.contexts import Context, Scope
from afterword.core.hashing import digest
from afterword.core.sharing.screening import Shown
from afterword.core.steps import Key, Step
from afterword.retrieval.arrays import Rows
from afterword.settings.layout import Layout
from afterword.tasks.learn.closed_set.disputes import Dispute
from afterword.tasks.learn.dataset.dataset import Dataset
from afterword.tasks.learn.dataset.embedded import EmbeddedSteps
from afterword.tasks.learn.examples.drafts import example_id
from afterword.tasks.learn.replay import Trial
from afterword.tasks.learn.utility.measurements import DISPUTE_CHECK, Measurement
from afterword.tasks.learn.utility.scorers import Scorer

_LEAST_ASKERS = 3
_LEAST_VERDICTS, _MOST_VERDICTS = 6, 16
_SHOWN = 2
# With rivals on both sides, a small model sides with a right correction about half the time, and with a wrong one
# about a tenth of the time.
_SIDING = 0.2
_WIDTH = 0.1
_MENDED_WEIGHT = 0.5


@dataclass(frozen=True)
class DisputeCheck:
    """`data` is as it was logged. Verdicts are kept with the other measurements."""

    data: Dataset

    def measure(self, scorer: Scorer, layout: Layout, known: Sequence[Measurement], calls: int) -> list[Measurement]:
        """Each dispute gets the fewest verdicts that can settle it before any gets more."""
        verdicts = _verdicts(known)
        firsts, later = [], []
        for dispute in self._disputes():
            judged = self._judged(dispute, verdicts)
            waiting = [(dispute, row) for row in self._sample(dispute) if row not in judged]
            waiting, needed = waiting[: max(0, _MOST_VERDICTS - len(judged))], max(0, _LEAST_VERDICTS - len(judged))
            firsts += waiting[:needed]
            later.append(waiting[needed:])
        trials = []
        for dispute, row in [*firsts, *filter(None, chain.from_iterable(zip_longest(*later)))]:
            trial = self._trial(dispute, row, layout)
            if (calls := calls - scorer.calls_for(trial.step)) < 0:
                break
            trials.append((self._example(int(dispute.corrections[0])).id, trial))
        scores = scorer.scores([trial for _, trial in trials])
        return [
            Measurement(
                *trial.step.key, name, DISPUTE_CHECK, score.good, score.bad, [shown.id for shown in trial.contexts]
            )
            for (name, trial), score in zip(trials, scores, strict=True)
            if score.good is not None and score.bad is not None
        ]

    def mended(self, known: Sequence[Measurement]) -> Dataset:
        """The same steps, with the corrected answer for those near which the target sided with it."""
        data, verdicts = self.data, _verdicts(known)
        steps, good, overruled = list(data.steps), data.good.copy(), self.data.votes.overruled.copy()
        for dispute in self._disputes() if verdicts else ():
            judged = self._judged(dispute, verdicts)
            if len(judged) < _LEAST_VERDICTS or (not dispute.settled and np.mean(list(judged.values())) < _SIDING):
                continue
            overruled[dispute.suspects] = True
            right = int(dispute.corrections[0])
            rows, correction = _mendable(dispute, data), data.steps[right]
            for row in rows[_siding_near(rows, judged, data) >= _SIDING].tolist():
                weight = _MENDED_WEIGHT * data.steps[row].weight
                steps[row] = replace(_lent(correction, steps[row]), weight=weight, ruling="mended")
                good[row] = data.good[right]
        if (overruled == self.data.votes.overruled).all() and (good == data.good).all():
            return self.data
        for row in np.flatnonzero(overruled & (good == data.good)).tolist():
            steps[row] = replace(steps[row], ruling="overruled")
        return data.with_answers(steps, good)

    def _disputes(self) -> Iterator[Dispute]:
        """The largest first. Only an answer that several askers were given can be lent to another's query."""
        data = self.data
        for dispute in sorted(self.data.votes.disputes, key=lambda dispute: -len(dispute.suspects)):
            steps = [data.steps[row] for row in dispute.anchors]
            askers = {step.asker.user_id or step.session for step in steps if step.shareable}
            lent = data.steps[dispute.corrections[0]]
            general = (
                lent.shareable
                and not (lent.of_agent or lent.good.tool_calls)
                and lent.example
                and lent.example[1] == lent.good.text
            )
            if general and len(askers) >= _LEAST_ASKERS and len(dispute.suspects) >= _LEAST_VERDICTS:
                yield dispute

    def _sample(self, dispute: Dispute) -> list[int]:
        steps = self.data.steps
        rows = (row for row in dispute.suspects.tolist() if steps[row].replayable)
        return sorted(rows, key=lambda row: digest(steps[row].id))

    def _judged(self, dispute: Dispute, verdicts: Mapping[Key, Mapping[str, bool]]) -> dict[int, bool]:
        """By row, whether the target sided with the corrections."""
        steps, names = self.data.steps, {self._example(row).id for row in dispute.corrections.tolist()}
        found = ((row, verdicts.get(steps[row].key, {})) for row in dispute.suspects.tolist())
        return {row: sided for row, by_name in found for name, sided in by_name.items() if name in names}

    def _trial(self, dispute: Dispute, row: int, layout: Layout) -> Trial:
        """Each answer is shown on the nearest queries that it undoubtedly belongs to.

        The logged answer stands first and last, so a model that merely copies an example sides with it.
        """
        data = self.data

        def nearest(rows: Rows) -> list[Context]:
            ranked = rows[np.argsort(-data.vectors[rows] @ data.vectors[row], kind="stable")].tolist()
            shown = (other for other in ranked if data.steps[other].shareable)
            return [self._example(other) for other in islice(shown, _SHOWN)]

        farthest = dispute.suspects[np.argsort(data.vectors[dispute.suspects] @ data.vectors[row])[:_SHOWN]]
        right, rivals = nearest(dispute.anchors), nearest(dispute.elsewhere) or nearest(farthest)
        step = data.steps[row]
        disputed = replace(step, good=data.steps[dispute.corrections[0]].good, bad=step.good)
        return Trial(disputed, [*rivals[:1], *right, *(rivals[1:] or rivals)], layout)

    def _example(self, row: int) -> Context:
        step = self.data.steps[row]
        text, response = step.example or (step.shown_query, step.good.text)
        scope = Scope(step.asker.tenant, task=step.asker.task)
        return Context(example_id(scope, step.query, step.good.text), "example", text, response, scope=scope)


def mend(logged: Dataset, measurements: Sequence[Measurement]) -> Dataset:
    return DisputeCheck(logged).mended(measurements)


def _lent(correction: Step, step: Step) -> Step:
    shown = Shown(step.shown_query, (step.shown_query, correction.good.text))
    return replace(step, good=correction.good, shown=shown, mended_by=correction.id)


def _verdicts(measurements: Sequence[Measurement]) -> dict[Key, dict[str, bool]]:
    verdicts: dict[Key, dict[str, bool]] = {}
    for m in measurements:
        if m.scorer == DISPUTE_CHECK:
            verdicts.setdefault((m.tenant, m.interaction_id), {})[m.context_id] = (m.good_gain or 0) > (m.bad_gain or 0)
    return verdicts


def _mendable(dispute: Dispute, data: EmbeddedSteps) -> Rows:
    """A review has the last word, and a suspect that lies nearer to where its own answer belongs may well be right."""
    unreviewed = np.array([data.steps[row].reviewed is None for row in dispute.suspects])
    to_anchors, to_elsewhere = (
        (data.vectors[dispute.suspects] @ data.vectors[rows].T).max(axis=1, initial=-1)
        for rows in (dispute.anchors, dispute.elsewhere)
    )
    return np.compress(unreviewed & (to_anchors >= to_elsewhere), dispute.suspects)


def _siding_near(rows: Rows, judged: Mapping[int, bool], data: EmbeddedSteps) -> np.ndarray:
    """Half the share of all the verdicts, and half that of the nearest."""
    sided = np.array(list(judged.values()), dtype=np.float32)
    weights = np.exp((data.vectors[rows] @ data.vectors[list(judged)].T - 1) / _WIDTH)
    return np.asarray((weights @ sided / weights.sum(axis=1) + sided.mean()) / 2)
