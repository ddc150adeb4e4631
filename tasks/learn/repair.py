"""Repair failures with a checker's feedback. An answer that passes becomes the failure's right answer."""

from collections.abc import Set
from dataclasses import replace

from afterword.core.steps import Key, Step
from afterword.retrieval.composer import inert
from afterword.retrieval.encoder import normalise
from afterword.retrieval.query import Query
from afterword.tasks.grading.custom import CustomGrader
from afterword.tasks.learn.candidate import Candidate
from afterword.tasks.learn.inputs import Inputs, Repairs
from afterword.tasks.learn.replay import Replayer, Trial
from afterword.tasks.models.embedder import Embedder
from afterword.tasks.run import Run

_ERROR_WEIGHT = 0.5
_MOST_ERROR_CHARACTERS = 600


def repair_failures(run: Run, inputs: Inputs, candidate: Candidate, replayer: Replayer) -> Repairs:
    """Work on as many of the newest failures as a third of the calls pay for. Only a checker's word is taken."""
    if not isinstance(replayer.grader, CustomGrader):
        return {}
    with run.models.budget.limited_to(run.models.budget.left // 3):
        repairs = _repair(candidate, replayer, run.embedder, run.settings.instructions.repair_rounds, inputs.repaired)
    return {key: answer for key, answer in repairs.items() if key not in replayer.rejected}


def _repair(candidate: Candidate, replayer: Replayer, embedder: Embedder, rounds: int, tried: Set[Key]) -> Repairs:
    data, retriever = candidate.data, candidate.retriever
    rows = [row for row, step in enumerate(data.steps) if not step.good and step.replayable and step.key not in tried]
    rows = [row for row in rows if replayer.grader.can_verify(data.steps[row])]
    rows = rows[::-1][: replayer.models.budget.left // max(rounds, 1)] if rounds else []
    failing = {row: (data.steps[row].bad.written, data.steps[row].complaint or "It is wrong.") for row in rows}
    results: dict[Key, str | None] = {}
    for _ in range(rounds):
        errors = embedder.queries([error for _, error in failing.values()])
        trials = []
        for (row, (answer, error)), vector in zip(failing.items(), errors, strict=True):
            query: Query = candidate.query_without_own(row)
            query = replace(
                query, text=f"{query.text}\n{error}", vector=normalise(query.vector + _ERROR_WEIGHT * vector)
            )
            trials.append(Trial(_retry(data.steps[row], answer, error), retriever.retrieve(query), retriever.layout))
        attempts = {row: attempt for row, attempt in zip(failing, replayer.run(trials), strict=True) if attempt}
        results |= {data.steps[row].key: a.answer.stored if a.grade.right else None for row, a in attempts.items()}
        failing = {
            row: (a.answer.written, a.grade.feedback or "It is wrong.")
            for row, a in attempts.items()
            if not a.grade.right
        }
    return results


def _retry(step: Step, answer: str, error: str) -> Step:
    said = f"That failed: <answer>{inert(error[:_MOST_ERROR_CHARACTERS])}</answer>\nGive the corrected answer alone."
    return replace(
        step, history=[*step.messages, {"role": "assistant", "content": answer}, {"role": "user", "content": said}]
    )
