"""Choose the cases and the prompts that the gate compares."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from afterword.artifact import Artifact
from afterword.contexts import Kind
from afterword.progress import log
from afterword.retriever import Index
from afterword.summary import plural
from afterword.tasks.cases.case import Case
from afterword.tasks.cases.corpus import Corpus
from afterword.tasks.cases.evidence import Evidence
from afterword.tasks.cases.split import across_sessions
from afterword.tasks.learning.allowance import most_compared
from afterword.tasks.learning.inputs import case_of
from afterword.tasks.learning.training import Training
from afterword.tasks.model import Model
from afterword.tasks.publish.arms import Barred, artifact_arm, derived_from, retriever_arm, similarity_arm
from afterword.tasks.publish.failures import Failures
from afterword.tasks.publish.gate import Gate, Sides, allowing_for_mended, check_pinned, run_gate


@dataclass(frozen=True)
class Judging:
    """`training.model` has not learned from the holdout, and `final` has."""

    training: Training
    final: Model
    logged: Evidence
    """Every case, before retrials and repairs."""
    holdout: Corpus
    serving: Artifact | None
    failures: Failures

    def decide(self) -> tuple[Gate, str | None]:
        """Also returns why an earlier failure still holds the candidate back."""
        replayer, settings, whole = self.training.replayer, self.training.run.settings.gate, self._sides(self.final)
        listings = self.training.inputs.catalogue.values()
        logged = {case.key: case for case in self.training.inputs.cases}
        pinned = [case_of(x, logged) for x in listings if x.review == "pinned" and x.context.kind == "example"]
        budget, per_case = replayer.llms.budget, 2 * replayer.calls_per_trial
        with budget.limited_to(budget.left - per_case * len(pinned)):
            with budget.limited_to(budget.left - per_case * settings.min_sessions):
                retry = self.failures.try_again(whole.serving, self.training.model, replayer)
            gate = self._on_holdout() or self._without_own()
        gate = check_pinned(gate, pinned, whole.serving, whole.candidate, replayer)
        return gate, self.failures.objection(gate, retry, settings)

    def _on_holdout(self) -> Gate | None:
        """None if it has too few sessions, or if both sides give it the same prompts, which would test nothing."""
        training, rows = self.training, self.logged.corpus.row_of
        cases, unreplayable, doubted = self._usable(self.holdout)
        if len({case.session for case in cases}) < training.run.settings.gate.min_sessions:
            return None
        sides = self._sides(training.model, held_out=True)
        if _same_prompts(sides, cases):
            return None
        log.info("Gating on %s", plural(len(cases), "held-out interaction"))
        gate = run_gate(cases, sides, training.replayer, training.run.settings.gate)
        mended = self.logged.reliable & ~self.final.evidence.reliable
        gate = allowing_for_mended(gate, sum(bool(mended[rows[case.key]]) for case in self.holdout.cases))
        return replace(gate, unreplayable=unreplayable, doubted=doubted)

    def _without_own(self) -> Gate:
        """On the cases that the serving version has not learned from. Older ones would veto every change of policy."""
        training, corpus, settings = self.training, self.logged.corpus, self.training.run.settings
        spent, authored = training.inputs.learned if self.serving else set(), training.inputs.catalogue
        new = [row for row, case in enumerate(corpus.cases) if case.session not in spent and case.id not in authored]
        cases, unreplayable, doubted = self._usable(corpus.take(new[-settings.gate.max_interactions :]))
        cases = cases[: most_compared(settings)]
        log.info("Gating on %s, each without its own example", plural(len(cases), "interaction"))
        # How the index ranks documents was learned from these cases, which only the holdout's index is free of.
        documents: dict[Kind, Index] = {"document": training.documents} if training.documents else {}
        retriever = replace(self.final.retriever, indexes=dict(self.final.retriever.indexes) | documents)
        sides = self._sides(replace(self.final, retriever=retriever), derived_from(self.final))
        if cases and _same_prompts(sides, cases):
            gate = self._with_own(cases)
        else:
            gate = run_gate(cases, sides, training.replayer, settings.gate)
        return replace(gate, unreplayable=unreplayable, doubted=doubted)

    def _with_own(self, cases: Sequence[Case]) -> Gate:
        """Where no case is served another's example. Its own gives the answer away, so only a loss means anything."""
        gate = run_gate(cases, self._sides(self.final), self.training.replayer, self.training.run.settings.gate)
        counted = plural(gate.interactions, "interaction")
        if gate.verdict == "fail":
            reason = f"it does worse than what is serving on {counted}, although each had its own example"
            return replace(gate, reason=reason)
        reason = f"nothing but their own examples changes the prompts of the {counted} that could be compared"
        return replace(gate, reason=reason, gain=None, by_task={}, by_tenant={}, agreement=None, changes=())

    def _usable(self, corpus: Corpus) -> tuple[list[Case], int, int]:
        """The cases to compare on, and how many were left out because they cannot be replayed, or are doubted.

        Users rate the serving version's own answers, so their mistaken praise would count against any change. What
        these users agree on is never doubted: the cases that contradict it are the ones on trial.
        """
        rows, contradicted = self.logged.corpus.row_of, self.logged.contradicted_praise
        among_themselves = Evidence(corpus)
        suspect = ((row, case.key) for row, case in enumerate(corpus.cases) if contradicted[rows[case.key]])
        doubted = {key for row, key in suspect if not among_themselves.votes.backed[row]}
        # Praise for what a review has rejected must not count against the candidate that leaves it out.
        reliable = self.final.evidence.reliable.copy()
        reliable[[row for example in self.final.examples if example.draft.barred for row in example.rows]] = False
        cases = across_sessions(c for c in corpus.cases if reliable[rows[c.key]] and c.key not in doubted)
        replayable = [case for case in cases if case.replayable]
        return replayable, len(cases) - len(replayable), len(doubted)

    def _sides(self, model: Model, barred: Barred | None = None, *, held_out: bool = False) -> Sides:
        embedder, settings = self.training.learner.embedder, self.training.run.settings
        return Sides(
            artifact_arm(self.serving, embedder, barred),
            retriever_arm(model.retriever, embedder.queries, barred),
            similarity_arm(model, embedder.queries, settings.examples, barred),
            held_out,
            first=self.serving is None or "example" not in self.serving.retriever.indexes,
        )


def _same_prompts(sides: Sides, cases: Sequence[Case]) -> bool:
    return [t.messages for t in sides.serving(cases)] == [t.messages for t in sides.candidate(cases)]
