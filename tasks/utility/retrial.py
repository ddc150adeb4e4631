"""Put disputed answers before the target model, and mend those for which it sides with the corrections.

Retiring a wrong majority leaves its queries with few examples. Giving them the corrected answer unchecked would spread
a correction to neighbouring questions whose own answer was right. The target reads what the two answers mean, which
the embeddings of queries cannot, so it decides.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice, zip_longest

import numpy as np

from afterword.contexts import Context, Scope
from afterword.hashing import digest
from afterword.settings.layout import Layout
from afterword.sharing.screening import Shown
from afterword.tasks.cases.answers import Rows
from afterword.tasks.cases.case import Case, Key
from afterword.tasks.cases.corpus import Corpus
from afterword.tasks.cases.evidence import Evidence
from afterword.tasks.cases.overruling import Dispute
from afterword.tasks.examples.drafts import example_id
from afterword.tasks.utility.measurements import RETRIAL, Measurement
from afterword.tasks.utility.replay import Trial
from afterword.tasks.utility.scorers import Scorer

_LEAST_ASKERS = 3
_LEAST_VERDICTS, _MOST_VERDICTS = 6, 16
_SHOWN = 2
# With rivals on both sides, a small model sides with a right correction about half the time, and with a wrong one
# about a tenth of the time.
_SIDING = 0.2
_WIDTH = 0.1
_MENDED_WEIGHT = 0.5


@dataclass(frozen=True)
class Retrial:
    """`evidence` is as it was logged. Verdicts are kept with the other measurements."""

    evidence: Evidence

    def measure(self, scorer: Scorer, layout: Layout, known: Sequence[Measurement], calls: int) -> list[Measurement]:
        """Each dispute gets the fewest verdicts that can settle it before any gets more."""
        verdicts = _verdicts(known)
        firsts, later = [], []
        for dispute in self._disputes():
            heard = self._heard(dispute, verdicts)
            waiting = [(dispute, row) for row in self._sample(dispute) if row not in heard]
            waiting, needed = waiting[: max(0, _MOST_VERDICTS - len(heard))], max(0, _LEAST_VERDICTS - len(heard))
            firsts += waiting[:needed]
            later.append(waiting[needed:])
        trials = []
        for dispute, row in [*firsts, *filter(None, chain.from_iterable(zip_longest(*later)))]:
            trial = self._trial(dispute, row, layout)
            if (calls := calls - scorer.calls_for(trial.case)) < 0:
                break
            trials.append((self._example(int(dispute.corrections[0])).id, trial))
        pulls = scorer.pulls([trial for _, trial in trials])
        return [
            Measurement(*trial.case.key, name, RETRIAL, pull.good, pull.bad, [shown.id for shown in trial.contexts])
            for (name, trial), pull in zip(trials, pulls, strict=True)
            if pull.good is not None and pull.bad is not None
        ]

    def mended(self, known: Sequence[Measurement]) -> Evidence:
        """The same cases, with the corrected answer for those near which the target sided with it."""
        corpus, verdicts = self.evidence.corpus, _verdicts(known)
        cases, good, overruled = list(corpus.cases), corpus.good.copy(), self.evidence.votes.overruled.copy()
        for dispute in self._disputes() if verdicts else ():
            heard = self._heard(dispute, verdicts)
            if len(heard) < _LEAST_VERDICTS or (not dispute.settled and np.mean(list(heard.values())) < _SIDING):
                continue
            overruled[dispute.suspects] = True
            right = int(dispute.corrections[0])
            rows, correction = _mendable(dispute, corpus), corpus.cases[right]
            for row in rows[_siding_near(rows, heard, corpus) >= _SIDING].tolist():
                weight = _MENDED_WEIGHT * corpus.cases[row].weight
                cases[row] = replace(_lent(correction, cases[row]), weight=weight, ruling="mended")
                good[row] = corpus.good[right]
        if (overruled == self.evidence.votes.overruled).all() and (good == corpus.good).all():
            return self.evidence
        for row in np.flatnonzero(overruled & (good == corpus.good)).tolist():
            cases[row] = replace(cases[row], ruling="overruled")
        return self.evidence.with_corpus(replace(corpus, cases=cases, good=good))

    def _disputes(self) -> Iterator[Dispute]:
        """The largest first. Only an answer that several askers were given can be lent to another's query."""
        corpus = self.evidence.corpus
        for dispute in sorted(self.evidence.votes.disputes, key=lambda dispute: -len(dispute.suspects)):
            cases = [corpus.cases[row] for row in dispute.anchors]
            askers = {case.asker.user_id or case.session for case in cases if case.shareable}
            lent = corpus.cases[dispute.corrections[0]]
            general = lent.shareable and lent.example and lent.example[1] == lent.good
            if general and len(askers) >= _LEAST_ASKERS and len(dispute.suspects) >= _LEAST_VERDICTS:
                yield dispute

    def _sample(self, dispute: Dispute) -> list[int]:
        cases = self.evidence.corpus.cases
        rows = (row for row in dispute.suspects.tolist() if cases[row].replayable)
        return sorted(rows, key=lambda row: digest(cases[row].id))

    def _heard(self, dispute: Dispute, verdicts: Mapping[Key, Mapping[str, bool]]) -> dict[int, bool]:
        """By row, whether the target sided with the corrections."""
        cases, names = self.evidence.corpus.cases, {self._example(row).id for row in dispute.corrections.tolist()}
        found = ((row, verdicts.get(cases[row].key, {})) for row in dispute.suspects.tolist())
        return {row: sided for row, by_name in found for name, sided in by_name.items() if name in names}

    def _trial(self, dispute: Dispute, row: int, layout: Layout) -> Trial:
        """Each answer is shown on the nearest queries that it undoubtedly belongs to.

        The logged answer stands first and last, so a model that merely copies an example sides with it.
        """
        corpus = self.evidence.corpus

        def nearest(rows: Rows) -> list[Context]:
            ranked = rows[np.argsort(-corpus.vectors[rows] @ corpus.vectors[row], kind="stable")].tolist()
            shown = (other for other in ranked if corpus.cases[other].shareable)
            return [self._example(other) for other in islice(shown, _SHOWN)]

        farthest = dispute.suspects[np.argsort(corpus.vectors[dispute.suspects] @ corpus.vectors[row])[:_SHOWN]]
        right, rivals = nearest(dispute.anchors), nearest(dispute.elsewhere) or nearest(farthest)
        case = corpus.cases[row]
        disputed = replace(case, good=corpus.cases[dispute.corrections[0]].good, bad=case.good)
        return Trial(disputed, [*rivals[:1], *right, *(rivals[1:] or rivals)], layout)

    def _example(self, row: int) -> Context:
        case = self.evidence.corpus.cases[row]
        text, response = case.example or (case.shown_query, case.good)
        scope = Scope(case.asker.tenant, task=case.asker.task)
        return Context(example_id(scope, case.query, case.good or ""), "example", text, response, scope=scope)


def _lent(correction: Case, case: Case) -> Case:
    shown = Shown(case.shown_query, (case.shown_query, correction.good or ""))
    return replace(case, good=correction.good, shown=shown, mended_by=correction.id)


def _verdicts(measurements: Sequence[Measurement]) -> dict[Key, dict[str, bool]]:
    verdicts: dict[Key, dict[str, bool]] = {}
    for m in measurements:
        if m.scorer == RETRIAL:
            verdicts.setdefault((m.tenant, m.interaction_id), {})[m.context_id] = (m.good_gain or 0) > (m.bad_gain or 0)
    return verdicts


def _mendable(dispute: Dispute, corpus: Corpus) -> Rows:
    """A review has the last word, and a suspect that lies nearer to where its own answer belongs may well be right."""
    unreviewed = np.array([corpus.cases[row].reviewed is None for row in dispute.suspects])
    to_anchors, to_elsewhere = (
        (corpus.vectors[dispute.suspects] @ corpus.vectors[rows].T).max(axis=1, initial=-1)
        for rows in (dispute.anchors, dispute.elsewhere)
    )
    return np.compress(unreviewed & (to_anchors >= to_elsewhere), dispute.suspects)


def _siding_near(rows: Rows, heard: Mapping[int, bool], corpus: Corpus) -> np.ndarray:
    """Half the share of all the verdicts, and half that of the nearest."""
    sided = np.array(list(heard.values()), dtype=np.float32)
    weights = np.exp((corpus.vectors[rows] @ corpus.vectors[list(heard)].T - 1) / _WIDTH)
    return np.asarray((weights @ sided / weights.sum(axis=1) + sided.mean()) / 2)
