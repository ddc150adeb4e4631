"""Answer labelled queries with no context, with similarity alone and with an artifact, and compare."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Any

from afterword.core.contexts import Context, Kind
from afterword.core.errors import AfterwordError, InputError
from afterword.core.messages import text_of
from afterword.core.progress import log
from afterword.core.steps import Step
from afterword.core.summary import plural
from afterword.core.text import estimate_tokens
from afterword.retrieval.artifact import Artifact, current_version
from afterword.retrieval.chunks import labelled
from afterword.retrieval.documents.citations import cite
from afterword.retrieval.encoder import Embed
from afterword.retrieval.index import ContextIndex, Entry
from afterword.retrieval.query import Query, embed_conversations
from afterword.retrieval.retriever import Retriever
from afterword.settings.layout import Layout
from afterword.storage.files import write_text
from afterword.tasks.grading.grader import Grade
from afterword.tasks.grading.intervals import Interval, gain_interval, share_interval
from afterword.tasks.grading.kinds import with_kinds
from afterword.tasks.grading.match import MatchGrader
from afterword.tasks.learn.replay import Attempt, Replayer, Trial, open_replayer
from afterword.tasks.release.gate.arms import artifact_arm, retriever_arm
from afterword.tasks.release.gate.comparison import Arm
from afterword.tasks.release.gate.episodes import Environment
from afterword.tasks.release.labelled_file import RELEVANT
from afterword.tasks.release.versions import stored_version
from afterword.tasks.run import Run
from afterword.tasks.warehouse.catalogue import read_records
from afterword.tasks.warehouse.steps import load_steps

_ARMS = {"none": "no context", "similarity": "similarity only", "artifact": "artifact"}


@dataclass(frozen=True)
class Retrieval:
    """Means over the `queries` that have labels, each on its first `k` chunks."""

    k: int
    queries: int
    recall: float
    mrr: float
    ndcg: float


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
    episodes: bool = False,
) -> tuple[Evaluation, dict[str, list[Answer]]]:
    """Returns the comparison, and each arm's answers in the order of the steps.

    Of `searched`, those with labelled documents are scored on the first `k` chunks that they retrieve. With
    `episodes`, each step opens one in the environment.
    """
    run = replace(run, budget=(run.settings.gate.max_steps if episodes else 2) * len(arms) * len(steps))
    environment = Environment.of(run) if episodes else None
    if episodes and not environment:
        raise InputError("--episodes needs an environment.", 'Under [gate], set environment = "file.py:function".')
    artifact = _artifact(run, version)
    steps = with_kinds(steps, MatchGrader(run.embedder), run.settings.utility.answers)
    composers, retrievals = _composers(run, artifact, arms, searched, k)
    answers, results, arms = {}, {}, arms if steps else ()
    with open_replayer(run) as replayer:
        for name in arms:
            log.info("Answering: %s", _ARMS[name])
            answers[name], results[name] = _answer_with(run, replayer, environment, composers[name], steps)
    calls = sum(usage.calls for usage in run.models.usage().values())
    return Evaluation(artifact.manifest.version, len(steps), results, _gains(answers), calls, retrievals), answers


def write_answers(path: Path, steps: Sequence[Step], answers: Mapping[str, Sequence[Answer]]) -> None:
    """A line of JSON for each query, with every arm's answer."""
    rows = (
        {"id": step.id, "query": step.query, "expected": step.good.stored or None}
        | {arm: asdict(given[number]) for arm, given in answers.items()}
        for number, step in enumerate(steps)
    )
    write_text(path, "".join(json.dumps(row) + "\n" for row in rows))


def _artifact(run: Run, version: str | None) -> Artifact:
    version = current_version(run.workspace) if version is None else stored_version(run.workspace, version)
    if version is None:
        raise InputError(f"Nothing is published in {run.workspace.root} yet.", "Run `afterword optimize` first.")
    return Artifact.load(run.workspace.artifacts / version)


def _composers(
    run: Run, artifact: Artifact, arms: Sequence[str], searched: Sequence[Step], k: int
) -> tuple[dict[str, Arm], dict[str, Retrieval]]:
    """With how well each finds the labelled documents. The baseline embeds the log, so it is built on demand."""
    embedder = run.embedder
    composers = {"none": artifact_arm(None, embedder), "artifact": artifact_arm(artifact, embedder, rewrites=True)}
    retrievals = {}
    if "similarity" in arms:
        baseline = _similarity_retriever(run, artifact.manifest.layout)
        composers["similarity"] = retriever_arm(baseline, embedder.queries)
        retrievals["similarity"] = _retrieval(baseline, embedder.queries, searched, k)
    retrievals["artifact"] = _retrieval(artifact.retriever, artifact.embed_queries, searched, k)
    return composers, {name: scores for name, scores in retrievals.items() if scores}


def _answer_with(
    run: Run, replayer: Replayer, environment: Environment | None, compose: Arm, steps: Sequence[Step]
) -> tuple[list[Answer], ArmResult]:
    trials = compose(steps)
    played = [environment.play(step, compose) for step in steps] if environment else None
    answers = _answers(trials, replayer.run(trials) if played is None else [each and each[1] for each in played])
    run.models.target.check_rejections()
    texts = [answer.text for answer in answers]
    faithful = faithfulness(trials, texts, run.embedder.queries, run.settings.documents.min_support)
    tokens = fmean(sum(estimate_tokens(text_of(m.get("content"))) for m in trial.messages) for trial in trials)
    right = share_interval(sum(answer.right for answer in answers), len(answers))
    return answers, ArmResult(right, fmean(answer.grade for answer in answers), tokens, faithful)


def _answers(trials: Sequence[Trial], attempts: Sequence[Attempt | None]) -> list[Answer]:
    if None in attempts:
        raise AfterwordError(
            "The daily cap on calls was reached before every query was answered. The answers so far are cached.",
            "Raise `daily_calls` under [optimize], use --limit, or go on tomorrow.",
        )
    return [
        Answer(attempt.answer.stored, attempt.grade.value, [context.to_dict() for context in trial.contexts])
        for trial, attempt in zip(trials, attempts, strict=True)
        if attempt
    ]


def _gains(answers: Mapping[str, Sequence[Answer]]) -> dict[str, Interval]:
    pairs = {
        name: zip(answers["artifact"], given, strict=True) for name, given in answers.items() if name != "artifact"
    }
    return {name: gain_interval([ours.right - theirs.right for ours, theirs in both]) for name, both in pairs.items()}


def _similarity_retriever(run: Run, layout: Layout) -> Retriever:
    """The baseline: every good response and every chunk, with no curation, bias or instruction."""
    with run.warehouse() as db:
        steps = [step for step in load_steps(db, run.settings.optimize.max_interactions) if step.good]
        chunks = [record for record in read_records(db, ["document"]).values() if record.status == "active"]
    entries: dict[Kind, list[Entry]] = {"example": [], "document": []}
    for step, vector in zip(steps, embed_conversations(run.embedder.queries, [s.messages for s in steps]), strict=True):
        good, scope = step.good, step.shared_scope
        example = Context(
            step.id, "example", step.query, good.text, (step.id,), scope=scope, tool_calls=good.tool_calls
        )
        entries["example"].append(Entry(example, vector[None]))
    passages = run.embedder.passages([labelled(chunk.context.text, chunk.details) for chunk in chunks])
    for chunk, vector in zip(chunks, passages, strict=True):
        for task in run.settings.documents.tasks or (None,):
            context = replace(chunk.context, details=chunk.details, scope=replace(chunk.context.scope, task=task))
            entries["document"].append(Entry(context, vector[None]))
    return Retriever(
        {kind: ContextIndex.build(found) for kind, found in entries.items() if found},
        layout.model_copy(update={"agent_tasks": (), "found_agents": ()}),
    )


def ranking_scores(found: Sequence[Context], relevant: Sequence[str], k: int) -> tuple[float, float, float]:
    """Recall, reciprocal rank and nDCG. A label gains once, at the first chunk that meets it."""
    labels = set(relevant)
    firsts = (next((n for n, chunk in enumerate(found[:k], 1) if _meets(chunk, label)), 0) for label in labels)
    ranks = sorted(filter(None, firsts))
    # Labels that one chunk meets together take the following ranks, so that nDCG stays within 1.
    spread: list[int] = []
    for rank in ranks:
        spread.append(max(rank, spread[-1] + 1 if spread else 0))
    gained, ideal = ([r for r in each if r <= k] for each in (spread, range(1, len(labels) + 1)))
    return len(ranks) / len(labels), 1 / ranks[0] if ranks else 0.0, _discounted(gained) / _discounted(ideal)


def _retrieval(retriever: Retriever, embed: Embed, steps: Sequence[Step], k: int) -> Retrieval | None:
    steps, index = [step for step in steps if step.metadata.get(RELEVANT)], retriever.indexes.get("document")
    if not steps:
        return None
    scores = []
    for step, vector in zip(steps, embed_conversations(embed, [s.messages for s in steps]), strict=True):
        found = index.search(Query(step.query, vector, step.asker, step.messages), k) if index else []
        scores.append(ranking_scores(found, step.metadata[RELEVANT], k))
    return Retrieval(k, len(steps), *map(fmean, zip(*scores, strict=True)))


def faithfulness(trials: Sequence[Trial], answers: Sequence[str], embed: Embed, min_support: float) -> float | None:
    """The mean share of an answer's statements that its sources support, over those that had sources and made any."""
    shares = []
    for trial, answer in zip(trials, answers, strict=True):
        if sources := [context for context in trial.contexts if context.kind == "document"]:
            citations = cite(sources, trial.step.query, answer, embed, min_support)
            if any(sentence.supported is not None for sentence in citations.sentences):
                shares.append(citations.faithfulness)
    return fmean(shares) if shares else None


def _meets(chunk: Context, label: str) -> bool:
    words = label.casefold().split()
    quoted = len(words) > 2 and " ".join(words) in " ".join(chunk.text.casefold().split())
    return quoted or label in (chunk.id, *chunk.sources, chunk.details.get("source"))


def _discounted(ranks: Sequence[int]) -> float:
    return sum(1 / math.log2(rank + 1) for rank in ranks)
