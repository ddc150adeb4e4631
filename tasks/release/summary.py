"""What `optimize` reports: what was learned, what it cost, and what the gate decided."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from afterword.core.summary import Summary, plural
from afterword.tasks.models.budget import Usage

if TYPE_CHECKING:  # A run with nothing new should not wait for the learning stages to be imported.
    from afterword.tasks.credit.summary import CreditSummary
    from afterword.tasks.learn.instructions.stage import ClusterResult
    from afterword.tasks.learn.tune.tuning import Tuning
    from afterword.tasks.release.gate.verdict import GateResult

Status = Literal["published", "stored", "refused", "unchanged", "nothing to learn"]
NOTHING_NEW = "Nothing is new since the last run, so nothing was learned or published."


@dataclass(frozen=True)
class Guidance:
    examples: int
    weight: float
    reason: str

    def lines(self) -> Iterator[str]:
        yield f"Guided decoding: {plural(self.examples, 'example')}, with weight {self.weight:g}; {self.reason}."


@dataclass(frozen=True)
class OptimizeSummary:
    budget: int
    run_id: str | None = None
    status: Status = "unchanged"
    message: str = ""
    version: str | None = None
    """The version that this run stored or published."""
    serving: str | None = None
    cleaned: Sequence[str] = ()
    """The versions that were learned under earlier sharing rules."""
    inbox: Summary | None = None
    credit: "CreditSummary | None" = None
    documents: Sequence[str] = ()
    cases: int = 0
    failures: int = 0
    new_cases: int = 0
    answer_kinds: Mapping[str, str] = field(default_factory=dict)
    """By task; "" stands for no task."""
    contexts: Mapping[str, int] = field(default_factory=dict)
    changes: Mapping[str, int] = field(default_factory=dict)
    pending: int = 0
    superseded: int = 0
    private: int = 0
    """The active examples that only their own user or session is given."""
    clusters: Sequence["ClusterResult"] = ()
    waiting_clusters: int = 0
    repaired: int = 0
    mended: int = 0
    scorer: str | None = None
    measured: int = 0
    tuning: "Tuning | None" = None
    gate: "GateResult | None" = None
    decoding: Guidance | None = None
    calls: int = 0
    usage: Mapping[str, Usage] = field(default_factory=dict)
    daily_cap_reached: bool = False
    seconds: float = 0.0
    report: Path | None = None
    pruned: Summary | None = None

    def lines(self) -> Iterator[str]:
        for part in filter(None, (self.inbox, self.credit)):
            yield from part.lines()
        if self.cleaned:
            yield (
                f"Learned under earlier sharing rules: {', '.join(self.cleaned)}. "
                "Only documents and reviewed contexts are left there."
            )
        if self.gate:
            yield from self.documents
            yield from self._learned()
            yield from self._cost()
            yield from self.gate.lines()
            yield from self.decoding.lines() if self.decoding else ()
        if self.superseded:
            yield (
                f"{plural(self.superseded, 'learned context')} superseded by a document or the system prompt: "
                "`afterword review list --status superseded` says why."
            )
        yield from self.pruned.lines() if self.pruned else ()
        yield self.message
        if self.report:
            yield f"Report: {self.report}"

    def _learned(self) -> Iterator[str]:
        pool = ", ".join(self._count(kind) for kind in self.contexts) or "no contexts"
        yield f"Learned from {plural(self.cases, 'rated interaction')} ({self.failures:,} bad): {pool}."
        if self.answer_kinds:
            kinds = (f"{kind} ({task})" if task else kind for task, kind in self.answer_kinds.items())
            yield f"  Answers are graded as {', '.join(kinds)}."
        if self.private:
            yield f"  {plural(self.private, 'example')} kept to one user or session; `afterword review` says why."
        if self.pending:
            yield f"  {plural(self.pending, 'context')} held back for `afterword review`."
        for tried in self.clusters:
            result = f'accepted "{tried.instruction}"' if tried.instruction else tried.outcome
            yield f"  {len(tried.interactions)} similar failures: {result}."
        if self.waiting_clusters:
            yield f"  {plural(self.waiting_clusters, 'more cluster')} of failures left for a run with more calls."
        if self.repaired:
            yield f"  {plural(self.repaired, 'failure')} repaired with the checker's feedback."
        if self.measured:
            yield f"  Utility measured on {plural(self.measured, 'pair')} by {self.scorer}."
        if self.mended:
            yield f"  {plural(self.mended, 'well-rated answer')} mended: the target sided with corrections nearby."
        if (tuning := self.tuning) and tuning.validated_on:
            used = {"bias": tuning.mix(None).strength, "network": tuning.network, "rewriting": tuning.rewriting}
            names = " and ".join(name for name, on in used.items() if on) or "plain similarity"
            yield f"  Validation chose {names}: agreement {tuning.plain:.2f} by similarity, {tuning.tuned:.2f} tuned."

    def _count(self, kind: str) -> str:
        changes = ((self.changes.get(f"{kind} {word}"), word) for word in ("added", "retired"))
        changed = ", ".join(f"{count:,} {word}" for count, word in changes if count)
        name = plural(self.contexts[kind], "document chunk" if kind == "document" else kind)
        return f"{name} ({changed})" if changed else name

    def _cost(self) -> Iterator[str]:
        usages = self.usage.values()
        tokens, price = sum(u.prompt_tokens + u.completion_tokens for u in usages), sum(u.cost for u in usages)
        priced = f", price {price:.4f}" if price else ""
        yield f"Cost: {self.calls:,} of {self.budget:,} LLM calls, {tokens:,} tokens{priced}, {self.seconds:.0f} s."
        if self.daily_cap_reached:
            yield "  The daily cap on calls is reached; the next run goes on. `daily_calls` under [optimize] sets it."
