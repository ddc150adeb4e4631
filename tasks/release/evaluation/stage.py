"""Answer labelled steps with no context, with similarity alone and with an artifact."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

from afterword.core.errors import AfterwordError, InputError
from afterword.core.messages import text_of
from afterword.core.progress import log
from afterword.core.steps import Step
from afterword.core.summary import plural
from afterword.core.text import estimate_tokens
from afterword.retrieval.artifact import Artifact, current_version
from afterword.tasks.grading.grader import Grade
from afterword.tasks.grading.intervals import Interval, gain_interval, share_interval
from afterword.tasks.learn.replay import Attempt, Trial, open_replayer
from afterword.tasks.release.evaluation.baseline import similarity_retriever
from afterword.tasks.release.evaluation.documents import Retrieval, faithfulness, retrieval
from afterword.tasks.release.gate.arms import artifact_arm, retriever_arm
from afterword.tasks.release.versions import stored_version
from afterword.tasks.run import Run

_ARMS = {"none": "no context", "similarity": "similarity only", "artifact": "artifact"}


@dataclass(frozen=True)
class Answer:
    text: str
    grade: float
    contexts: list[dict[str, Any]]

    @property
    def right(self) -> bool:
        return Grade(self.grade).right


@dataclass(frozen=True)
class ArmResult:
    right: Interval
    """The share of answers graded right."""
    grade: float
    prompt_tokens: float
    faithfulness: float | None


@dataclass(frozen=True)
class Evaluation:
    version: str
    queries: int
    arms: dict[str, ArmResult]
    gain_over: dict[str, Interval]
    """The artifact's share of right answers minus each other arm's, paired."""
    calls: int
    retrieval: dict[str, Retrieval]

    def lines(self) -> Iterator[str]:
        if self.arms:
            yield from self._answers()
        for name, found in self.retrieval.items():
            yield (
                f"Documents, {_ARMS[name]}: recall@{found.k} {found.recall:.3f}, MRR {found.mrr:.3f}, "
                f"nDCG {found.ndcg:.3f} on {plural(found.queries, 'query', 'queries')}"
            )

    def _answers(self) -> Iterator[str]:
        yield f"{plural(self.queries, 'query', 'queries')} answered; the artifact is {self.version}."
        yield f"{'':16}  {'right (95% interval)':23}  mean grade  prompt tokens"
        for name, arm in self.arms.items():
            yield f"{_ARMS[name]:16}  {arm.right:.3f}  {arm.grade:11.3f}  {arm.prompt_tokens:13.0f}"
        for name, gain in self.gain_over.items():
            yield f"Artifact against {_ARMS[name]}: {gain:+.3f}"
        for name, arm in self.arms.items():
            if arm.faithfulness is not None:
                yield f"Faithfulness to the sources, {_ARMS[name]}: {arm.faithfulness:.3f}"


def evaluate(
    run: Run,
    steps: Sequence[Step],
    *,
    version: str | None = None,
    arms: Sequence[str] = tuple(_ARMS),
    searched: Sequence[Step] = (),
    k: int = 5,
) -> tuple[Evaluation, dict[str, list[Answer]]]:
    """Returns the comparison, and each arm's answers in the order of the steps.

    Of `searched`, those with labelled documents are scored on the first `k` chunks that they retrieve.
    """
    run = replace(run, budget=2 * len(arms) * len(steps))
    artifact, embedder, models = _artifact(run, version), run.embedder, run.models
    composers = {"none": artifact_arm(None, embedder), "artifact": artifact_arm(artifact, embedder, rewrites=True)}
    retrievals = {"artifact": retrieval(artifact.retriever, artifact.embed_queries, searched, k)}
    if "similarity" in arms:
        baseline = similarity_retriever(run, embedder, artifact.manifest.layout)
        composers["similarity"] = retriever_arm(baseline, embedder.queries)
        retrievals = {"similarity": retrieval(baseline, embedder.queries, searched, k), **retrievals}
    answers, results, arms = {}, {}, arms if steps else ()
    with open_replayer(run) as replayer:
        for name in arms:
            log.info("Answering with %s", _ARMS[name].replace("artifact", "the artifact"))
            trials = composers[name](steps)
            answers[name] = _answers(trials, replayer.run(trials))
            models.target.check_rejections()
            texts = [answer.text for answer in answers[name]]
            faithful = faithfulness(trials, texts, embedder.queries, run.settings.documents.min_support)
            results[name] = _result(trials, answers[name], faithful)
    right = {name: [answer.right for answer in given] for name, given in answers.items()}
    gains = {
        name: gain_interval([ours - theirs for ours, theirs in zip(right["artifact"], right[name], strict=True)])
        for name in arms
        if name != "artifact"
    }
    calls = sum(usage.calls for usage in models.usage().values())
    found = {name: scores for name, scores in retrievals.items() if scores}
    return Evaluation(artifact.manifest.version, len(steps), results, gains, calls, found), answers


def _artifact(run: Run, version: str | None) -> Artifact:
    version = current_version(run.workspace) if version is None else stored_version(run.workspace, version)
    if version is None:
        raise InputError(f"Nothing is published in {run.workspace.root} yet.", "Run `afterword optimize` first.")
    return Artifact.load(run.workspace.artifacts / version)


def _answers(trials: Sequence[Trial], attempts: Sequence[Attempt | None]) -> list[Answer]:
    if None in attempts:
        raise AfterwordError(
            "The daily cap on calls was reached before every query was answered. The answers so far are cached.",
            "Raise `daily_calls` under [optimize], use --limit, or go on tomorrow.",
        )
    return [
        Answer(attempt.answer.text, attempt.grade.value, [context.to_dict() for context in trial.contexts])
        for trial, attempt in zip(trials, attempts, strict=True)
        if attempt
    ]


def _result(trials: Sequence[Trial], answers: Sequence[Answer], faithful: float | None) -> ArmResult:
    tokens = fmean(sum(estimate_tokens(text_of(m.get("content"))) for m in trial.messages) for trial in trials)
    right = share_interval(sum(answer.right for answer in answers), len(answers))
    return ArmResult(right, fmean(answer.grade for answer in answers), tokens, faithful)
