"""How a run shares out its calls. A run with little that is new spends little."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from afterword.core.steps import Step
from afterword.settings import Settings
from afterword.tasks.learn.inputs import Inputs

_GATE_SHARE, _EPISODES_SHARE = 0.35, 0.7
_INSTRUCTION_SHARE = 0.6
_CALLS_FOR_A_STEP = 4
_CALLS_FOR_A_CORRECTION = 30
MOST_GUIDED_CALLS = 500
"""For choosing the weight of guided decoding, and gating it."""


def for_credit(budget: int) -> int:
    """The calls that the reward judge may take."""
    return budget // 4


def _most_held_out(new: Sequence[Step], settings: Settings) -> int:
    """Sessions are held out whole, so an agent's long ones need more room if there are to be enough for a pass."""
    of_agents = [step.session for step in new if step.of_agent]
    length = len(of_agents) // max(len(set(of_agents)), 1)
    return max(settings.gate.max_interactions, 2 * settings.gate.min_sessions * length)


def most_compared(settings: Settings) -> int:
    """The steps that the gate compares on where the holdout has too few sessions."""
    return 2 * settings.gate.min_sessions


@dataclass(frozen=True)
class Allowance:
    holdout: int
    """Steps, not calls."""
    gate: int
    instructions: int
    utility: int
    """What instructions leave unspent can go to this, up to its own limit."""
    search: int
    """For layouts, and as many again for rewriting."""
    decoding: int
    """It also gets what the others leave."""

    @classmethod
    def of(cls, budget: int, inputs: Inputs, settings: Settings, calls_per_trial: int, lost: int = 0) -> Self:
        """`lost` counts the steps that the gate must try again after a failure."""
        steps, new = inputs.steps, inputs.new_steps
        # Half of what is new is left to learn from, or the candidate would equal the serving version.
        holdout = min(int(settings.gate.holdout * len(steps)), len(new) // 2, _most_held_out(new, settings))
        extra = lost + sum(record.review == "pinned" for record in inputs.catalogue.values())
        for_a_verdict = min(2 * calls_per_trial * (settings.gate.min_sessions + extra), budget)
        compared = holdout if holdout >= settings.gate.min_sessions else min(len(new), most_compared(settings))
        gate = min(2 * calls_per_trial * (compared + extra), max(int(_GATE_SHARE * budget), for_a_verdict))
        if settings.gate.environment:
            gate = max(gate, int(_EPISODES_SHARE * budget))
        guides = settings.decoding.enabled and not settings.models.target.base_url
        decoding = min((budget - gate) // 2, MOST_GUIDED_CALLS) if guides else 0
        rest, share = budget - gate - decoding, min(1.0, 2 * len(new) / max(len(steps), 1))
        measured = {(m.tenant, m.interaction_id) for m in inputs.measurements}
        corrections = sum(step.authority == 2 and step.key not in measured for step in steps)
        wanted = max(rest * share + _CALLS_FOR_A_CORRECTION * corrections, rest / 2 - len(inputs.measurements))
        utility = min(rest, int(wanted), _CALLS_FOR_A_STEP * len(steps) + _CALLS_FOR_A_CORRECTION * corrections)
        return cls(holdout, gate, int(_INSTRUCTION_SHARE * rest), utility, int(rest * share / 4), decoding)
