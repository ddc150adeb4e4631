"""Estimate what a run would cost, without calling a model."""

from collections.abc import Iterator
from dataclasses import dataclass
from statistics import fmean

from afterword.core.messages import text_of
from afterword.core.summary import plural
from afterword.core.text import estimate_tokens
from afterword.storage.workspace import Workspace
from afterword.tasks.credit.stage import assign_credit
from afterword.tasks.documents.stage import NO_DOCUMENTS
from afterword.tasks.ingest.stage import drain_inbox
from afterword.tasks.learn.allowance import MOST_GUIDED_CALLS, Allowance
from afterword.tasks.learn.inputs import read_inputs
from afterword.tasks.learn.instructions.clusters import LEAST_FAILURES
from afterword.tasks.run import recorded_run

_CALLS_FOR_A_CLUSTER = 150
_SAMPLE = 1000
_TOKENS_PER_CHUNK = 200


@dataclass(frozen=True)
class Estimate:
    """Upper estimates: cached calls, and prompts that the gate finds unchanged, cost nothing."""

    cases: int
    new_cases: int
    calls: int
    calls_by_stage: dict[str, int]
    prompt_tokens: int
    completion_tokens: int
    cost: float

    def lines(self) -> Iterator[str]:
        stages = ", ".join(f"{stage} {calls:,}" for stage, calls in self.calls_by_stage.items())
        yield f"{plural(self.cases, 'rated interaction')}, {self.new_cases:,} of them new."
        yield f"Up to {plural(self.calls, 'LLM call')}: {stages}."
        yield f"About {self.prompt_tokens:,} prompt tokens and {self.completion_tokens:,} generated tokens."
        yield f"Price: about {self.cost:.4f}." if self.cost else "Set the prices under [models.target] to see a price."


def estimate_run(workspace: Workspace, budget: int | None) -> Estimate:
    """Drains the inbox and assigns credit first, since the estimate depends on both."""
    with recorded_run(workspace, "estimate", budget) as run:
        drain_inbox(run)
        assign_credit(run)
        settings, inputs = run.settings, read_inputs(run, NO_DOCUMENTS)
        with run.warehouse() as db:
            has_documents = bool(db.execute("select 1 from store.documents limit 1").fetchall())
        budget = run.models.budget.total
        allowance = Allowance.of(budget, inputs, settings, 1 + (settings.utility.judge == "llm"))
        failures = sum(bool(step.bad) and step.key not in inputs.clustered for step in inputs.steps)
        clusters = min(settings.instructions.clusters, failures // LEAST_FAILURES)
        stages = {"gate": allowance.gate, "instructions": min(allowance.instructions, clusters * _CALLS_FOR_A_CLUSTER)}
        searches = allowance.search * (settings.tuning.layout + settings.tuning.rewriting)
        left = budget - sum(stages.values())
        stages["utility and tuning"] = min(allowance.utility + searches, left - allowance.decoding)
        if allowance.decoding:
            stages["guided decoding"] = min(left - stages["utility and tuning"], MOST_GUIDED_CALLS)

        sample, layout, calls = inputs.steps[-_SAMPLE:], settings.composer, sum(stages.values())
        asked = fmean(
            [sum(estimate_tokens(text_of(m.get("content"))) for m in step.messages) for step in sample] or [0]
        )
        answered = fmean([estimate_tokens((step.good or step.bad).text) for step in sample] or [0])
        example = fmean([estimate_tokens(step.query) for step in sample] or [0]) + answered
        added = min(layout.max_tokens, layout.examples * example + has_documents * layout.documents * _TOKENS_PER_CHUNK)
        tokens = round(calls * (asked + added)), round(calls * answered)
        cost = settings.models.target.cost(*tokens)
        return run.record(Estimate(len(inputs.steps), len(inputs.new_steps), calls, stages, *tokens, cost))
