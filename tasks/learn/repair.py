"""Repair failures with a checker's feedback. An answer that passes becomes the failure's right answer."""

from collections.abc import Set
from dataclasses import replace

from afterword.core.contexts import KINDS
from afterword.core.steps import Key
from afterword.retrieval.composer import select
from afterword.retrieval.encoder import Vectors
from afterword.retrieval.retries import Failure
from afterword.tasks.grading.custom import CustomGrader
from afterword.tasks.learn.candidate import Candidate
from afterword.tasks.learn.inputs import Inputs, Repairs
from afterword.tasks.learn.replay import Replayer, Trial
from afterword.tasks.models.embedder import Embedder
from afterword.tasks.run import Run


def repair_failures(run: Run, inputs: Inputs, candidate: Candidate, replayer: Replayer) -> Repairs:
    """Work on as many of the newest failures as a third of the calls pay for. Only a checker's word is taken."""
    if not isinstance(replayer.grader, CustomGrader):
        return {}
    with run.models.budget.limited_to(run.models.budget.left // 3):
        repairs = _repair(candidate, replayer, run.embedder, run.settings.instructions.repair_rounds, inputs.repaired)
    return {key: answer for key, answer in repairs.items() if key not in replayer.rejected}


def _repair(candidate: Candidate, replayer: Replayer, embedder: Embedder, rounds: int, tried: Set[Key]) -> Repairs:
    data = candidate.data
    rows = [row for row, step in enumerate(data.steps) if not step.good and step.replayable and step.key not in tried]
    rows = [row for row in rows if replayer.grader.can_verify(data.steps[row])]
    rows = rows[::-1][: replayer.models.budget.left // max(rounds, 1)] if rounds else []
    failing = {row: Failure(data.steps[row].bad.written, data.steps[row].complaint) for row in rows}
    results: dict[Key, str | None] = {}
    for _ in range(rounds):
        vectors = embedder.queries([failure.text for failure in failing.values()])
        trials = {row: _retry(candidate, row, failing[row], v) for row, v in zip(failing, vectors, strict=True)}
        attempts = {row: a for row, a in zip(trials, replayer.run(list(trials.values())), strict=True) if a}
        results |= {data.steps[row].key: a.answer.stored if a.grade.right else None for row, a in attempts.items()}
        failing = {
            row: Failure(a.answer.written, a.grade.feedback, trials[row].contexts, failing[row])
            for row, a in attempts.items()
            if not a.grade.right
        }
    return results


def _retry(candidate: Candidate, row: int, failure: Failure, vector: Vectors) -> Trial:
    step, layout = candidate.data.steps[row], failure.layout(candidate.layout)
    query = failure.query(candidate.query_without_own(row), vector)
    found = [context for kind in KINDS for context in candidate.retriever.candidates(query, kind)]
    contexts = select(failure.renewed(found, layout), layout)
    return Trial(replace(step, history=failure.told(step.messages)), contexts, layout)
