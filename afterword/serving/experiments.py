"""Assign requests to the control group, a canary or an exploring variant, and keep the odds of each choice."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Self

from pydantic import BaseModel, Field

from afterword.core.contexts import Context
from afterword.core.errors import ArtifactError
from afterword.core.hashing import digest
from afterword.retrieval.artifact import CANARY
from afterword.retrieval.composer import select
from afterword.serving.request import Request
from afterword.settings.layout import Layout
from afterword.storage.workspace import Workspace


class Canary(BaseModel):
    """The contents of `artifacts/CANARY`. It applies only while `baseline` is the current version."""

    id: str
    version: str = Field(pattern=r"^[A-Za-z0-9]+$")
    baseline: str
    share: float = Field(gt=0, lt=1)

    @classmethod
    def read(cls, workspace: Workspace, current: str | None) -> Self | None:
        path = workspace.artifacts / CANARY
        try:
            canary = cls.model_validate_json(path.read_bytes())
        except FileNotFoundError:
            return None
        except ValueError as error:
            raise ArtifactError(f"{path} is damaged.", "Delete it, and run `afterword promote` again.") from error
        return canary if canary.baseline == current else None

    def includes(self, request: Request) -> bool:
        """Raising the share keeps those who were in."""
        return draw(request, "canary", self.version) < self.share


def draw(request: Request, *experiment: str) -> float:
    """A number in [0, 1) that is the same in every process for one user; failing that, for one session."""
    scope = request.scope
    return (
        int(digest(experiment, scope.tenant, scope.user_id or scope.session_id or request.id, length=13), 16) / 16**13
    )


def choice_key(context_ids: Iterable[str]) -> str:
    """Name a set of contexts."""
    return digest(sorted(context_ids), length=10)


@dataclass(frozen=True)
class Choice:
    """The contexts to serve, among the variants that might have been served. The first variant is the best."""

    contexts: list[Context]
    variants: Sequence[tuple[list[Context], float]] = field(default=(), repr=False)

    @classmethod
    def explore(cls, candidates: Sequence[Context], layout: Layout, share: float, luck: float) -> Self:
        """With probability `share`, drop one of the best contexts or swap it for a runner-up. `luck` is in [0, 1)."""
        best = select(candidates, layout)
        others = _variants(best, candidates, layout) if share else []
        if not others:
            return cls(best, [(best, 1.0)])
        chosen = others[int(luck / share * len(others))] if luck < share else best
        return cls(chosen, [(best, 1 - share), *((variant, share / len(others)) for variant in others)])

    def chances(self) -> dict[str, float]:
        """For each context, the probability that it is served."""
        totals: dict[str, float] = defaultdict(float)
        for contexts, probability in self.variants:
            for context in contexts:
                totals[context.id] += probability
        return {context_id: round(total, 9) for context_id, total in totals.items()}

    def odds(self, control: float) -> dict[str, float]:
        """For each set of contexts, best first, the probability that it is served, counting the control group."""
        totals: dict[str, float] = defaultdict(float)
        for contexts, probability in self.variants:
            totals[choice_key(context.id for context in contexts)] += (1 - control) * probability
        if control:
            totals[choice_key([])] += control
        return dict(totals)


def _variants(best: list[Context], candidates: Sequence[Context], layout: Layout) -> list[list[Context]]:
    served = {context.id for context in best}
    variants = []
    for dropped in best:
        rest = [context for context in best if context is not dropped]
        runners_up = [other for other in candidates if other.kind == dropped.kind and other.id not in served][:2]
        swaps = (select([*rest, other], layout) for other in runners_up)
        variants += [rest, *(swap for swap in swaps if len(swap) == len(best))]
    return variants
