"""The decoding stage: build the store, choose its weight on validation steps, and gate that on others.

Guided answers are held against unguided ones to the same prompts. So an app that does not guide has been gated too.
"""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

from afterword.core.progress import log
from afterword.core.steps import Step
from afterword.retrieval.decoding.guide import Guide, widened
from afterword.retrieval.decoding.store import StateStore
from afterword.tasks.learn.allowance import MOST_GUIDED_CALLS
from afterword.tasks.learn.candidate import Candidate
from afterword.tasks.learn.dataset.split import across_sessions, split_newest
from afterword.tasks.learn.fitting import fit
from afterword.tasks.learn.inputs import Inputs
from afterword.tasks.learn.quality import assess
from afterword.tasks.learn.replay import Replayer, Trial
from afterword.tasks.learn.states import build_store
from afterword.tasks.release.gate.verdict import Sides, run_gate
from afterword.tasks.run import Run

_WEIGHTS = (0.0, 0.35, 0.6)
_LEAST_STEPS = 10


def guide_decoding(run: Run, inputs: Inputs, final: Candidate, replayer: Replayer) -> Candidate:
    if not run.settings.decoding.enabled:
        return final
    if run.settings.models.target.base_url:
        log.warning("[decoding] is left out: it needs a local model, and [models.target] has a `base_url`.")
        return final
    store = build_store(run, final, inputs.serving.retriever.states if inputs.serving else None)
    weight, reason = _weight(run, inputs, final, store, replayer)
    return replace(final, retriever=replace(final.retriever, states=replace(store, weight=weight, reason=reason)))


def _weight(run: Run, inputs: Inputs, final: Candidate, store: StateStore, replayer: Replayer) -> tuple[float, str]:
    weight, strict = run.settings.decoding.weight, run.settings.gate.require_pass
    if weight == 0:
        return 0.0, "it is set so"
    calls = (2 if weight else 2 + len(_WEIGHTS)) * replayer.calls_per_trial
    count = min(MOST_GUIDED_CALLS, run.models.budget.left) // calls if store.by_example else 0
    validation, held_out = _set_aside(run, inputs, final, store, count, replayer) if count >= _LEAST_STEPS else ([], [])
    if min(len(validation), len(held_out)) < _LEAST_STEPS:
        return (
            store.weight,
            f"trying a weight takes {calls * _LEAST_STEPS} spare calls and {2 * _LEAST_STEPS} recent cases",
        )
    if not (weight := weight or max(_WEIGHTS, key=lambda one: _grade(_weighted(validation, one), replayer))):
        return 0.0, f"no other did better on {len(validation)} validation cases"
    by_key = {trial.step.key: trial for trial in held_out}

    def unguided(steps: Sequence[Step]) -> list[Trial]:
        return _weighted([by_key[step.key] for step in steps], 0)

    def guided(steps: Sequence[Step]) -> list[Trial]:
        return _weighted([by_key[step.key] for step in steps], weight)

    sides = Sides(unguided, guided, unguided, held_out=True, first=False)
    gate = run_gate([trial.step for trial in held_out], sides, replayer, run.settings.gate)
    allowed = gate.verdict == "pass" or (gate.verdict == "unverified" and not strict)
    return weight if allowed else 0.0, f"the gate's verdict on {weight:g} is {gate.verdict}: {gate.reason}"


def _set_aside(
    run: Run, inputs: Inputs, final: Candidate, store: StateStore, count: int, replayer: Replayer
) -> tuple[list[Trial], list[Trial]]:
    """Up to `count` trials each, from different sessions, by a retriever that has learned from none of them."""
    data = final.data
    pool, aside = split_newest(data, min(len(data) // 3, 3 * count))
    retriever = fit(run, inputs, final, assess(run.settings.tuning, inputs, pool, final.measurements)).retriever
    retriever, wide = retriever.without_calls(), widened(retriever)
    usable = (step for step in aside.steps if data.reliable[data.row_of[step.key]] and step.replayable)
    halves: tuple[list[Trial], list[Trial]] = [], []
    sessions: dict[object, int] = {}
    for step in across_sessions(filter(replayer.grader.can_verify, usable)):
        query = aside.query(aside.row_of[step.key])
        shown = retriever.retrieve(query)
        if guide := Guide.of(store, query.text, shown, wide.candidates(query, "example")):
            half = halves[sessions.setdefault(step.session, len(sessions) % 2)]
            half.append(Trial(step, shown, retriever.layout, guide))
    return halves[0][:count], halves[1][:count]


def _weighted(trials: Sequence[Trial], weight: float) -> list[Trial]:
    return [replace(t, guide=replace(t.guide, weight=weight) if t.guide and weight else None) for t in trials]


def _grade(trials: Sequence[Trial], replayer: Replayer) -> float:
    return fmean(attempt.grade.value if attempt else 0.0 for attempt in replayer.run(trials))
