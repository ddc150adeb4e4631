"""Rejection sampling for one cluster: propose, halve, revise, and confirm on failures that the writer never saw."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, zip_longest
from typing import Any

import numpy as np

from afterword.core.answer_keys import answer_key
from afterword.core.contexts import SOLE_ANSWER, TOOLS, Context, Scope
from afterword.core.hashing import digest
from afterword.core.steps import Step
from afterword.core.text import canonical
from afterword.tasks.learn.candidate import Candidate
from afterword.tasks.learn.closed_set.dictation import dictations, shared_answer
from afterword.tasks.learn.dataset.answers import NONE
from afterword.tasks.learn.instructions import writer
from afterword.tasks.learn.instructions.clusters import LEAST_FAILURES, Cluster
from afterword.tasks.learn.instructions.edits import plain_rules
from afterword.tasks.learn.instructions.lessons import plain_lessons, tools_named_in
from afterword.tasks.learn.instructions.reach import Reach, differ_in_wording, floor_for
from afterword.tasks.learn.instructions.trials import (
    BudgetSpent,
    Effect,
    InstructionTester,
    ScoredInstruction,
    halve,
    rank,
)
from afterword.tasks.learn.instructions.vetting import as_shown, gives_away
from afterword.tasks.learn.replay import Replayer
from afterword.tasks.warehouse.catalogue import ContextRecord, Status

MOST_KEYS = 200
_MOST_WITHHELD = 400
_SHOWN, _SHOWN_SUCCESSES = 4, 2
_SCORED, _SCORED_SUCCESSES = 9, 3
_LEAST_CONFIRMED, _MOST_CONFIRMED = 5, 14
_PROBED = 8
_GOOD_ENOUGH = 0.85
_TOLD_APART = 0.8
_FIXES_FOR_EACH_HARM = 5


@dataclass(frozen=True)
class Plan:
    """Rows of the dataset. Nothing in `unseen` is shown to the writer or used to choose among proposals."""

    shown: Sequence[int]
    scored: Sequence[int]
    unseen: Sequence[int]
    successes: Sequence[int]
    reach: Reach


@dataclass(frozen=True)
class SamplingResult:
    message: str
    records: Sequence[ContextRecord] = ()
    """Every proposal, the winner first."""

    @property
    def accepted(self) -> ContextRecord | None:
        return self.records[0] if self.records and self.records[0].status == "active" else None


def wording_hash(text: str) -> str:
    return digest(canonical(text))


def instruction_context(text: str, scope: Scope, sources: Sequence[str] = ()) -> Context:
    name = "in-" + digest(scope.to_dict(), canonical(text), sorted(sources), length=12)
    return Context(name, "instruction", text, sources=tuple(sources), scope=scope)


@dataclass(frozen=True)
class Sampler:
    candidate: Candidate
    replayer: Replayer
    proposals: int
    refused: frozenset[str] = frozenset()
    """The wordings that a review has rejected, or that a rollback holds."""

    def attempt(self, cluster: Cluster) -> SamplingResult:
        plan = self.plan(cluster)
        if isinstance(plan, str):
            return SamplingResult(plan)
        served = InstructionTester(self.candidate, self.replayer)
        probes = served.attempts([(row, None) for row in plan.scored[:_PROBED]])
        if np.mean([attempt.grade.right for attempt in probes]) >= _GOOD_ENOUGH:
            return SamplingResult("the contexts at hand already fix these failures")
        proposals = self.write(cluster, plan)
        if not proposals:
            return SamplingResult("the writer proposed nothing usable")
        # The cluster's own examples would give the answer away, and hide whether the instruction carries it.
        tester = InstructionTester(self.candidate, self.replayer, cluster.rows, cluster.convention)
        ranking = self.choose(tester, cluster, plan, proposals)
        winner = self.confirm(tester, cluster, plan, ranking[0])
        losers = [self._record(cluster, scored, "discarded", "another scored higher") for scored in ranking[1:]]
        message = "accepted" if winner.status == "active" else f"none was good enough: {winner.reason}"
        return SamplingResult(message, [winner, *losers])

    def plan(self, cluster: Cluster) -> Plan | str:
        """Returns the reason where the cluster cannot be worked on."""
        data = self.candidate.data
        rows = [row for row in cluster.rows if self.replayer.grader.can_verify(data.steps[row])]
        if len(rows) < LEAST_FAILURES:
            return "no right answer is known: set `judge` under [utility], or [models.judge], to grade new ones"
        if len({data.voters[row] for row in rows}) < LEAST_FAILURES:
            return "too few users stand behind this untrusted feedback"
        # The writer sees trusted and typical failures, so that one odd correction cannot steer it.
        showable = sorted((row for row in rows if self._is_shareable(row)), key=lambda row: not data.steps[row].trusted)
        shown = showable[: min(_SHOWN, len(rows) - _LEAST_CONFIRMED)]
        if not shown:
            return "nothing shows that its right answers are general"
        rest = sorted(set(rows) - set(shown), key=lambda row: digest(data.steps[row].id))
        count = int(np.clip(len(rest) * 2 // 3, _LEAST_CONFIRMED, _MOST_CONFIRMED))
        successes, unseen = self._look_alikes(cluster), rest[:count]
        reach = self._reach(cluster, successes)
        if sum(reach.covers(row, data) for row in unseen) < _TOLD_APART * count and (
            outdated := self._outdated(cluster, successes)
        ):
            successes = [row for row in successes if row not in outdated]
            reach = self._reach(cluster, successes, sorted(outdated, reverse=True))
        if sum(reach.covers(row, data) for row in unseen) < max(_LEAST_CONFIRMED, count / 2):
            return "the failures lie scattered among successes, so no instruction could be served to them alone"
        return Plan(shown, [*rest[count:], *shown][:_SCORED], unseen, successes, reach)

    def write(self, cluster: Cluster, plan: Plan) -> list[Context]:
        failures = self._as_shown(plan.shown)
        successes = self._as_shown([row for row in plan.successes if self._is_shareable(row)][:_SHOWN_SUCCESSES])
        answer = shared_answer(failures)
        dictated = [
            replace(context, details={SOLE_ANSWER: answer} if alone else {})
            for text, alone in (dictations(answer) if answer else ())
            for context in self._contexts([text], cluster)
        ]
        plain = plain_lessons(failures) or ([] if answer else plain_rules(failures))
        dictated = [*dictated, *self._contexts(plain, cluster)][: self.proposals - 1]
        written = writer.propose(self.replayer.models.writer, failures, successes, self.proposals - len(dictated))
        self._stop_if_spent()
        return list({context.id: context for context in (*self._contexts(written, cluster), *dictated)}.values())

    def choose(
        self, tester: InstructionTester, cluster: Cluster, plan: Plan, proposals: Sequence[Context]
    ) -> list[ScoredInstruction]:
        rows = scoring_order(plan)
        ranking = halve(tester, proposals, rows)
        if ranking[0].score >= _GOOD_ENOUGH:
            return ranking
        misses = [(s.proposal.text, wrong) for s in ranking[:2] if (wrong := self._misses(tester, s.proposal, plan))]
        revised = self._contexts(writer.revise(self.replayer.models.writer, misses), cluster)
        finalists = rank(tester, [ranking[0].proposal, *(c for c in revised if c not in proposals)], rows)
        return finalists + ranking[1:]

    def confirm(
        self, tester: InstructionTester, cluster: Cluster, plan: Plan, best: ScoredInstruction
    ) -> ContextRecord:
        """Only steps that retrieval would give the instruction to can be helped or harmed by it."""
        data, winner = self.candidate.data, best.proposal
        unseen = tester.effect(winner, [row for row in plan.unseen if plan.reach.covers(row, data)])
        details: dict[str, Any] = {"unseen": unseen.counts(), "evidence": self._evidence(unseen)}
        result = f"it fixed {len(unseen.helped)} and broke {len(unseen.harmed)} of {len(plan.unseen)} unseen failures"
        if not unseen.significant:
            return self._record(cluster, best, "discarded", f"{result}, which could be chance", details)
        fixes = len(unseen.helped) / len(plan.unseen) * max(len(cluster.rows), len(plan.reach.keys))
        # A convention that does harm on other topics is withheld from every success, as other instructions are.
        narrower = [replace(plan.reach, withheld=plan.successes)] if cluster.convention else []
        for reach in (plan.reach, *narrower):
            exposed = [row for row in plan.successes if reach.covers(row, data)]
            neighbours = replace(tester, convention=None).effect(winner, exposed[:_PROBED])
            details["neighbours"] = neighbours.counts()
            harm = (len(neighbours.harmed) - len(neighbours.helped)) / max(len(neighbours.tried), 1) * len(exposed)
            if harm * _FIXES_FOR_EACH_HARM <= fixes:
                break
        else:
            return self._record(cluster, best, "discarded", f"{result}, but it harms similar queries", details)
        beside_examples = replace(tester, barred=()).effect(winner, unseen.tried[:_PROBED])
        details["beside_examples"] = beside_examples.counts()
        if len(beside_examples.helped) <= len(beside_examples.harmed):
            return self._record(cluster, best, "discarded", f"{result}, but the examples do as well", details)
        keys = [row for row in plan.reach.keys if row not in unseen.harmed]
        answer = shared_answer([data.steps[row] for row in keys])
        details |= {
            "result": result,
            "helps": [data.steps[row].id for row in keys],
            "withheld": [
                data.steps[row].id for row in dict.fromkeys([*unseen.harmed, *reach.withheld, *neighbours.harmed])
            ],
            "floor": plan.reach.floor,
            "answer": answer and answer_key(answer),
        }
        return self._record(cluster, best, "active", result, details)

    def _reach(self, cluster: Cluster, successes: Sequence[int], outdated: Sequence[int] = ()) -> Reach:
        """A convention is withheld only where the right answer breaks it, and so reaches topics it was not seen in."""
        data, keys = self.candidate.data, [*cluster.rows, *outdated][:MOST_KEYS]
        withheld = [r for r in successes if not cluster.convention or cluster.convention.is_broken_by(data.steps[r])]
        return Reach(keys, withheld, floor_for(data.vectors[keys]))

    def _outdated(self, cluster: Cluster, successes: Sequence[int]) -> set[int]:
        """The successes with the corrected fault, if only their age tells them from the failures: the rule is new."""
        data, convention = self.candidate.data, cluster.convention
        trusted = [data.steps[row].time for row in cluster.rows if data.authority[row] == 2]
        if not convention or len(trusted) < LEAST_FAILURES:
            return set()
        concerned = [row for row in successes if convention.concerns(data.steps[row])]
        came_before = all(data.steps[row].time < min(trusted) for row in concerned)
        return set(concerned) if came_before and not differ_in_wording(data, cluster.rows, concerned) else set()

    def _look_alikes(self, cluster: Cluster) -> list[int]:
        """Believable successes near the failures, nearest first, except those that already have their fix."""
        data = self.candidate.data
        members = np.array(cluster.rows[:MOST_KEYS])
        believed = data.belief(self.candidate.quality) > 0.2
        rated_good = (data.bad == NONE) & (data.partitions == data.partitions[members[0]])
        if convention := cluster.convention:
            # Corrections cast doubt on all that embeds like them, even if it asks for something else.
            doubted = np.flatnonzero(rated_good & ~believed)[-_MOST_WITHHELD:].tolist()
            concerned = [row for row in doubted if convention.concerns(data.steps[row])]
            believed[concerned] = differ_in_wording(data, cluster.rows[:MOST_KEYS], concerned)
        rows = np.flatnonzero(rated_good & believed)
        nearness = (data.vectors[rows] @ data.vectors[members].T).max(axis=1)
        rows = rows[np.argsort(-nearness, kind="stable")[: 2 * _MOST_WITHHELD]]
        better = data.answers.numbers([data.steps[row].better for row in members.tolist()])
        fixes = np.where(data.good[members] == NONE, better, data.good[members])
        fixed = data.answers.table(data.good[rows], fixes).mean(axis=1) > 0.5
        return [row for row in rows[~fixed].tolist() if data.steps[row].replayable][:_MOST_WITHHELD]

    def _misses(self, tester: InstructionTester, proposal: Context, plan: Plan) -> list[Step]:
        rows = [row for row in plan.scored if self._is_shareable(row)]
        steps = [self.candidate.data.steps[row] for row in rows]
        attempts = zip(steps, tester.attempts([(row, proposal) for row in rows]), strict=True)
        wrong = [(step, attempt) for step, attempt in attempts if not attempt.grade.right][:_SHOWN]
        return [
            as_shown(replace(step, bad=a.answer, complaint=a.grade.feedback or step.complaint)) for step, a in wrong
        ]

    def _is_shareable(self, row: int) -> bool:
        return self.candidate.data.steps[row].shareable

    def _as_shown(self, rows: Sequence[int]) -> list[Step]:
        """Where nobody said what was wrong, the grader may."""
        steps = [self.candidate.data.steps[row] for row in rows]
        told = (step.complaint or self.replayer.matcher.difference(step.good, step.bad) for step in steps)
        return [as_shown(replace(step, complaint=text)) for step, text in zip(steps, told, strict=True)]

    def _contexts(self, texts: Sequence[str], cluster: Cluster) -> list[Context]:
        steps = [self.candidate.data.steps[row] for row in cluster.rows[:20]]
        fit = (text for text in texts if wording_hash(text) not in self.refused and not gives_away(text, steps))
        contexts = (instruction_context(text, cluster.scope, [step.id for step in steps]) for text in fit)
        named = (
            replace(c, details={TOOLS: tools}) if (tools := tools_named_in(c.text, steps)) else c for c in contexts
        )
        return list({context.id: context for context in named}.values())

    def _stop_if_spent(self) -> None:
        if not self.replayer.models.budget.left or self.replayer.models.cap.reached:
            raise BudgetSpent

    def _evidence(self, effect: Effect) -> list[dict[str, str]]:
        steps = self.candidate.data.steps
        shown = [*effect.helped[:3], *effect.harmed[:2]]
        return [
            {"interaction_id": steps[row].id, "before": effect.answers[row][0], "after": effect.answers[row][1]}
            for row in shown
        ]

    @staticmethod
    def _record(
        cluster: Cluster,
        scored: ScoredInstruction,
        status: Status,
        reason: str,
        details: Mapping[str, Any] | None = None,
    ) -> ContextRecord:
        scores = {"cluster": cluster.id, "score": round(scored.score, 3), "scored_on": scored.steps}
        return ContextRecord(scored.proposal, status, reason, details={**scores, **(details or {})})


def scoring_order(plan: Plan) -> list[int]:
    """Three failures to each success, so that every round has both."""
    failures = [plan.scored[start : start + 3] for start in range(0, len(plan.scored), 3)]
    successes = [[row] for row in plan.successes[:_SCORED_SUCCESSES]]
    return list(chain.from_iterable(chain.from_iterable(zip_longest(failures, successes, fillvalue=()))))
