"""The gate stage: choose the steps and the prompts to compare, and decide whether a candidate may be published."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from afterword.core.progress import log
from afterword.core.steps import Step
from afterword.core.summary import plural
from afterword.tasks.learn.allowance import most_compared
from afterword.tasks.learn.candidate import Candidate
from afterword.tasks.learn.dataset.dataset import Dataset
from afterword.tasks.learn.dataset.split import across_sessions
from afterword.tasks.learn.holdout import Split
from afterword.tasks.learn.inputs import step_of
from afterword.tasks.learn.replay import Replayer
from afterword.tasks.release.gate.arms import Barred, artifact_arm, derived_from, retriever_arm, similarity_arm
from afterword.tasks.release.gate.episodes import Environment
from afterword.tasks.release.gate.failures import Failures
from afterword.tasks.release.gate.verdict import (
    GateResult,
    Sides,
    allowing_for_mended,
    check_pinned,
    judge_episodes,
    run_gate,
)
from afterword.tasks.run import Run

_FIRST_COMPARED = 8


@dataclass(frozen=True)
class Decision:
    gate: GateResult
    refusal: str | None
    """Why the candidate may not be published, unless it is forced."""


def gate(run: Run, split: Split, trained: Candidate, final: Candidate, replayer: Replayer) -> Decision:
    """`trained` has not learned from the holdout, and `final` has."""
    inputs, settings, budget = split.inputs, run.settings.gate, run.models.budget
    judging, failures = _Judging(run, split, final, replayer), Failures.among(inputs.versions)
    whole, logged = judging.sides(final), {step.key: step for step in inputs.steps}
    pins = (x for x in inputs.catalogue.values() if x.review == "pinned" and x.context.kind == "example")
    pinned, per_step = [step_of(example, logged) for example in pins], 2 * replayer.calls_per_trial
    with budget.keeping_back(per_step * len(pinned)):
        with budget.keeping_back(per_step * settings.min_sessions):
            retry = failures.try_again(whole.serving, trained, replayer)
        result = judging.on_holdout(trained) or judging.without_own()
    result = check_pinned(result, pinned, whole.serving, whole.candidate, replayer)
    replayer.check_rejections(inputs.steps)
    if result.verdict == "fail":
        return Decision(result, "it failed the gate")
    if result.verdict == "unverified" and settings.require_pass:
        return Decision(result, "`require_pass` is set under [gate]")
    return Decision(result, failures.objection(result, retry, settings))


@dataclass(frozen=True)
class _Judging:
    run: Run
    split: Split
    final: Candidate
    replayer: Replayer

    def on_holdout(self, trained: Candidate) -> GateResult | None:
        """None if it has too few sessions, or if both sides give it the same prompts, which would test nothing."""
        logged, holdout = self.split.everything, self.split.holdout
        steps, unreplayable, doubted = self._usable(holdout)
        if len({step.session for step in steps}) < self.run.settings.gate.min_sessions:
            return None
        sides = self.sides(trained, held_out=True)
        if _same_prompts(sides, steps):
            return None
        log.info("Gating on %s", plural(len(steps), "held-out interaction"))
        mended = logged.reliable & ~self.final.data.reliable
        left_out = sum(bool(mended[logged.row_of[step.key]]) for step in holdout.steps)
        environment = Environment.of(self.run)
        if played := environment and environment.compare(steps, sides.serving, sides.candidate):
            return judge_episodes(played, sides, self.run.settings.gate)
        result = allowing_for_mended(self._compare(steps, sides), left_out)
        return replace(result, unreplayable=unreplayable, doubted=doubted)

    def without_own(self) -> GateResult:
        """On the steps that the serving version has not learned from. Older ones would veto every change of policy."""
        inputs, logged, settings = self.split.inputs, self.split.everything, self.run.settings
        spent, authored = inputs.learned if inputs.serving else set(), inputs.catalogue
        new = [row for row, step in enumerate(logged.steps) if step.session not in spent and step.id not in authored]
        steps, unreplayable, doubted = self._usable(logged.take(new[-settings.gate.max_interactions :]))
        steps = steps[: most_compared(settings)]
        log.info("Gating on %s, each without its own example", plural(len(steps), "interaction"))
        # How the index ranks documents was learned from these steps, which only the holdout's index is free of.
        sides = self.sides(self.final.with_index("document", self.split.documents), derived_from(self.final))
        result = self._with_own(steps) if steps and _same_prompts(sides, steps) else self._compare(steps, sides)
        return replace(result, unreplayable=unreplayable, doubted=doubted)

    def sides(self, candidate: Candidate, barred: Barred | None = None, *, held_out: bool = False) -> Sides:
        embedder, serving = self.run.embedder, self.split.inputs.serving
        return Sides(
            artifact_arm(serving, embedder, barred),
            retriever_arm(candidate.retriever, embedder.queries, barred),
            similarity_arm(candidate, embedder.queries, self.run.settings.examples, barred),
            held_out,
            first=serving is None or "example" not in serving.retriever.indexes,
        )

    def _compare(self, steps: Sequence[Step], sides: Sides) -> GateResult:
        return run_gate(steps, sides, self.replayer, self.run.settings.gate)

    def _with_own(self, steps: Sequence[Step]) -> GateResult:
        """Where no step is served another's example. Its own gives the answer away, so only a loss means anything."""
        result = self._compare(steps, self.sides(self.final))
        counted = plural(result.interactions, "interaction")
        if result.verdict == "fail":
            reason = f"it does worse than what is serving on {counted}, although each had its own example"
            return replace(result, reason=reason)
        reason = f"nothing but their own examples changes the prompts of the {counted} that could be compared"
        return replace(result, reason=reason, gain=None, by_task={}, by_tenant={}, agreement=None, changes=())

    def _usable(self, data: Dataset) -> tuple[list[Step], int, int]:
        """The steps to compare on, and how many were left out because they cannot be replayed, or are doubted.

        Users rate the serving version's own answers, so their mistaken praise would count against any change. What
        these users agree on is never doubted: the steps that contradict it are the ones on trial.
        """
        rows, contradicted = self.split.everything.row_of, self.split.everything.contradicted_praise
        suspect = ((row, step.key) for row, step in enumerate(data.steps) if contradicted[rows[step.key]])
        doubted = {key for row, key in suspect if not data.votes.backed[row]}
        doubted |= self.final.overruled & data.row_of.keys()
        # Praise for what a review has rejected must not count against the candidate that leaves it out.
        reliable = self.final.data.reliable.copy()
        reliable[[row for example in self.final.examples if example.draft.barred for row in example.rows]] = False
        steps = across_sessions(step for step in data.steps if reliable[rows[step.key]] and step.key not in doubted)
        replayable = [step for step in steps if step.replayable]
        return replayable, len(steps) - len(replayable), len(doubted)


def _same_prompts(sides: Sides, steps: Sequence[Step]) -> bool:
    """The first few steps nearly always show a difference."""
    batches = filter(None, (steps[:_FIRST_COMPARED], steps[_FIRST_COMPARED:]))
    return all([t.messages for t in sides.serving(b)] == [t.messages for t in sides.candidate(b)] for b in batches)
