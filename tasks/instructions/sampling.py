"""Rejection sampling for one cluster: propose, halve, revise, and confirm on failures that the writer never saw."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, zip_longest
from typing import Any

import numpy as np

from afterword.contexts import SOLE_ANSWER, Context, Scope
from afterword.hashing import digest
from afterword.tasks.cases.answers import NONE, canonical
from afterword.tasks.cases.case import Case
from afterword.tasks.catalogue import Listing, Status
from afterword.tasks.instructions import writer
from afterword.tasks.instructions.clusters import LEAST_FAILURES, Cluster
from afterword.tasks.instructions.reach import Reach, floor_for
from afterword.tasks.instructions.trials import Bench, BudgetSpent, Effect, Standing, halve, rank
from afterword.tasks.instructions.vetting import as_shown, gives_away
from afterword.tasks.model import Model
from afterword.tasks.utility.replay import Replayer

MOST_KEYS = 200
_MOST_WITHHELD = 400
_SHOWN, _SHOWN_SUCCESSES = 4, 2
_SCORED, _SCORED_SUCCESSES = 9, 3
_LEAST_CONFIRMED, _MOST_CONFIRMED = 5, 14
_PROBED = 8
_GOOD_ENOUGH = 0.85
_FIXES_FOR_EACH_HARM = 5
# sql/steps/report_contexts.sql knows the losers by these words.
_OUTSCORED = "another scored higher"


@dataclass(frozen=True)
class Plan:
    """Rows of the corpus. Nothing in `unseen` is shown to the writer or used to choose among candidates."""

    shown: Sequence[int]
    scored: Sequence[int]
    unseen: Sequence[int]
    successes: Sequence[int]
    reach: Reach


@dataclass(frozen=True)
class Outcome:
    message: str
    listings: Sequence[Listing] = ()
    """Every candidate, the winner first."""

    @property
    def accepted(self) -> Listing | None:
        return self.listings[0] if self.listings and self.listings[0].status == "active" else None


def wording_hash(text: str) -> str:
    return digest(canonical(text))


def instruction_context(text: str, scope: Scope, sources: Sequence[str] = ()) -> Context:
    name = "in-" + digest(scope.to_dict(), canonical(text), sorted(sources), length=12)
    return Context(name, "instruction", text, sources=tuple(sources), scope=scope)


@dataclass(frozen=True)
class Sampler:
    model: Model
    replayer: Replayer
    candidates: int
    refused: frozenset[str] = frozenset()
    """The wordings that a review has rejected, or that a rollback holds."""

    def attempt(self, cluster: Cluster) -> Outcome:
        plan = self.plan(cluster)
        if isinstance(plan, str):
            return Outcome(plan)
        served = Bench(self.model, self.replayer)
        probes = served.attempts([(row, None) for row in plan.scored[:_PROBED]])
        if np.mean([attempt.grade.right for attempt in probes]) >= _GOOD_ENOUGH:
            return Outcome("the contexts at hand already fix these failures")
        candidates = self.write(cluster, plan)
        if not candidates:
            return Outcome("the writer proposed nothing usable")
        # The cluster's own examples would give the answer away, and hide whether the instruction carries it.
        bench = Bench(self.model, self.replayer, barred=cluster.rows)
        standings = self.choose(bench, cluster, plan, candidates)
        winner = self.confirm(bench, cluster, plan, standings[0])
        losers = [self._listing(cluster, standing, "discarded", _OUTSCORED) for standing in standings[1:]]
        message = "accepted" if winner.status == "active" else f"none was good enough: {winner.reason}"
        return Outcome(message, [winner, *losers])

    def plan(self, cluster: Cluster) -> Plan | str:
        """Returns the reason where the cluster cannot be worked on."""
        corpus = self.model.evidence.corpus
        rows = [row for row in cluster.rows if self.replayer.judge.can_verify(corpus.cases[row])]
        if len(rows) < LEAST_FAILURES:
            return "no right answer is known: set `judge` under [utility], or [models.judge], to grade new ones"
        if len({corpus.voters[row] for row in rows}) < LEAST_FAILURES:
            return "too few users stand behind this untrusted feedback"
        # The writer sees trusted and typical failures, so that one odd correction cannot steer it.
        showable = sorted(
            (row for row in rows if self._is_shareable(row)), key=lambda row: not corpus.cases[row].trusted
        )
        shown = showable[: min(_SHOWN, len(rows) - _LEAST_CONFIRMED)]
        if not shown:
            return "nothing shows that its right answers are general"
        rest = sorted(set(rows) - set(shown), key=lambda row: digest(corpus.cases[row].id))
        count = int(np.clip(len(rest) * 2 // 3, _LEAST_CONFIRMED, _MOST_CONFIRMED))
        successes, keys = self._look_alikes(cluster), cluster.rows[:MOST_KEYS]
        reach = Reach(keys, successes, floor_for(corpus.vectors[list(keys)]))
        if sum(reach.covers(row, corpus) for row in rest[:count]) < max(_LEAST_CONFIRMED, count / 2):
            return "the failures lie scattered among successes, so no instruction could be served to them alone"
        return Plan(shown, [*rest[count:], *shown][:_SCORED], rest[:count], successes, reach)

    def write(self, cluster: Cluster, plan: Plan) -> list[Context]:
        failures = self._as_shown(plan.shown)
        successes = self._as_shown([row for row in plan.successes if self._is_shareable(row)][:_SHOWN_SUCCESSES])
        answer = writer.shared_answer(failures)
        dictated = [
            replace(context, details={SOLE_ANSWER: answer} if alone else {})
            for text, alone in (writer.dictations(answer) if answer else ())
            for context in self._contexts([text], cluster)
        ][: self.candidates - 1]
        written = writer.propose(self.replayer.llms.writer, failures, successes, self.candidates - len(dictated))
        self._stop_if_spent()
        return list({context.id: context for context in (*self._contexts(written, cluster), *dictated)}.values())

    def choose(self, bench: Bench, cluster: Cluster, plan: Plan, candidates: Sequence[Context]) -> list[Standing]:
        rows = scoring_order(plan)
        standings = halve(bench, candidates, rows)
        if standings[0].score >= _GOOD_ENOUGH:
            return standings
        misses = [(s.candidate.text, wrong) for s in standings[:2] if (wrong := self._misses(bench, s.candidate, plan))]
        revised = self._contexts(writer.revise(self.replayer.llms.writer, misses), cluster)
        finalists = rank(bench, [standings[0].candidate, *(c for c in revised if c not in candidates)], rows)
        return finalists + standings[1:]

    def confirm(self, bench: Bench, cluster: Cluster, plan: Plan, best: Standing) -> Listing:
        """Only cases that retrieval would give the instruction to can be helped or harmed by it."""
        corpus, winner = self.model.evidence.corpus, best.candidate
        unseen = bench.effect(winner, [row for row in plan.unseen if plan.reach.covers(row, corpus)])
        details: dict[str, Any] = {"unseen": unseen.counts(), "evidence": self._evidence(unseen)}
        result = f"it fixed {len(unseen.helped)} and broke {len(unseen.harmed)} of {len(plan.unseen)} unseen failures"
        if not unseen.significant:
            return self._listing(cluster, best, "discarded", f"{result}, which could be chance", details)
        exposed = [row for row in plan.successes if plan.reach.covers(row, corpus)]
        neighbours = bench.effect(winner, exposed[:_PROBED])
        details["neighbours"] = neighbours.counts()
        harm = (len(neighbours.harmed) - len(neighbours.helped)) / max(len(neighbours.tried), 1) * len(exposed)
        if harm * _FIXES_FOR_EACH_HARM > len(unseen.helped) / len(plan.unseen) * len(cluster.rows):
            return self._listing(cluster, best, "discarded", f"{result}, but it harms similar queries", details)
        beside_examples = Bench(self.model, self.replayer).effect(winner, unseen.tried[:_PROBED])
        details["beside_examples"] = beside_examples.counts()
        if len(beside_examples.helped) <= len(beside_examples.harmed):
            return self._listing(cluster, best, "discarded", f"{result}, but the examples do as well", details)
        keys = [row for row in plan.reach.keys if row not in unseen.harmed]
        answer = writer.shared_answer([corpus.cases[row] for row in keys])
        details |= {
            "helps": [corpus.cases[row].id for row in keys],
            "withheld": [corpus.cases[row].id for row in (*unseen.harmed, *plan.successes)],
            "floor": plan.reach.floor,
            "answer": answer and canonical(answer),
        }
        return self._listing(cluster, best, "active", result, details)

    def _look_alikes(self, cluster: Cluster) -> list[int]:
        """Believable successes near the failures, nearest first, except those that already have their fix."""
        corpus, evidence = self.model.evidence.corpus, self.model.evidence
        members = np.array(cluster.rows[:MOST_KEYS])
        belief = evidence.belief(self.model.quality)
        rows = np.flatnonzero(
            (corpus.bad == NONE) & (corpus.partitions == corpus.partitions[members[0]]) & (belief > 0.2)
        )
        nearness = (corpus.vectors[rows] @ corpus.vectors[members].T).max(axis=1)
        rows = rows[np.argsort(-nearness, kind="stable")[: 2 * _MOST_WITHHELD]]
        fixed = corpus.answers.table(corpus.good[rows], corpus.good[members]).mean(axis=1) > 0.5
        return [row for row in rows[~fixed].tolist() if corpus.cases[row].replayable][:_MOST_WITHHELD]

    def _misses(self, bench: Bench, candidate: Context, plan: Plan) -> list[Case]:
        rows = [row for row in plan.scored if self._is_shareable(row)]
        cases = [self.model.evidence.corpus.cases[row] for row in rows]
        attempts = zip(cases, bench.attempts([(row, candidate) for row in rows]), strict=True)
        wrong = [(case, attempt) for case, attempt in attempts if not attempt.grade.right][:_SHOWN]
        return [
            as_shown(replace(case, bad=a.answer, complaint=a.grade.feedback or case.complaint)) for case, a in wrong
        ]

    def _is_shareable(self, row: int) -> bool:
        return self.model.evidence.corpus.cases[row].shareable

    def _as_shown(self, rows: Sequence[int]) -> list[Case]:
        return [as_shown(self.model.evidence.corpus.cases[row]) for row in rows]

    def _contexts(self, texts: Sequence[str], cluster: Cluster) -> list[Context]:
        cases = [self.model.evidence.corpus.cases[row] for row in cluster.rows[:20]]
        fit = (text for text in texts if wording_hash(text) not in self.refused and not gives_away(text, cases))
        contexts = (instruction_context(text, cluster.scope, [case.id for case in cases]) for text in fit)
        return list({context.id: context for context in contexts}.values())

    def _stop_if_spent(self) -> None:
        if not self.replayer.llms.budget.left or self.replayer.llms.cap.reached:
            raise BudgetSpent

    def _evidence(self, effect: Effect) -> list[dict[str, str]]:
        cases = self.model.evidence.corpus.cases
        shown = [*effect.helped[:3], *effect.harmed[:2]]
        return [
            {"interaction_id": cases[row].id, "before": effect.answers[row][0], "after": effect.answers[row][1]}
            for row in shown
        ]

    @staticmethod
    def _listing(
        cluster: Cluster, standing: Standing, status: Status, reason: str, details: Mapping[str, Any] | None = None
    ) -> Listing:
        scores = {"cluster": cluster.id, "score": round(standing.score, 3), "scored_on": standing.cases}
        return Listing(standing.candidate, status, reason, details={**scores, **(details or {})})


def scoring_order(plan: Plan) -> list[int]:
    """Three failures to each success, so that every round has both."""
    failures = [plan.scored[start : start + 3] for start in range(0, len(plan.scored), 3)]
    successes = [[row] for row in plan.successes[:_SCORED_SUCCESSES]]
    return list(chain.from_iterable(chain.from_iterable(zip_longest(failures, successes, fillvalue=()))))
