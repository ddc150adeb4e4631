"""Instructions by rejection sampling, beside the first candidate, one static prompt and DSPy's GEPA.

Each rule shows through 24 corrections, among 1,500 successes. Every arm gets two examples from the successes, which
show the format and never a rule. GEPA reflects with the same small writer.
"""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from afterword.core.messages import Message
from afterword.core.text import estimate_tokens
from afterword.retrieval.composer import render
from afterword.retrieval.index import ContextIndex, Entry
from afterword.retrieval.query import Query
from afterword.retrieval.retriever import Retriever
from afterword.tasks.credit.stage import assign_credit
from afterword.tasks.documents.stage import NO_DOCUMENTS
from afterword.tasks.grading.match import MatchGrader
from afterword.tasks.ingest.stage import ingest_paths
from afterword.tasks.learn.allowance import Allowance
from afterword.tasks.learn.candidate import Candidate
from afterword.tasks.learn.dataset.dataset import Dataset
from afterword.tasks.learn.fitting import curate_examples, with_instructions
from afterword.tasks.learn.holdout import Split
from afterword.tasks.learn.inputs import read_inputs
from afterword.tasks.learn.instructions.clusters import Cluster, find_clusters
from afterword.tasks.learn.instructions.sampling import Sampler, scoring_order
from afterword.tasks.learn.instructions.trials import InstructionTester, halve, rank
from afterword.tasks.learn.replay import open_replayer
from afterword.tasks.models.backend import Request
from afterword.tasks.run import recorded_run
from afterword.tasks.warehouse.catalogue import ContextRecord
from benchmarks.learning import house_rules
from benchmarks.learning.harness import (
    HOME,
    LABEL_TOKENS,
    LARGE,
    MEDIUM,
    answers,
    cached,
    chat,
    embedder,
    marks,
    new_workspace,
    print_comparison,
    target_settings,
    write_rows,
)
from benchmarks.learning.logs import SYSTEM, Row

_SHUFFLED_CLUSTERS = 60


@contextmanager
def sampler_for(
    rows: Sequence[Row], target: str = MEDIUM, writer: str = LARGE
) -> Iterator[tuple[Sampler, Callable[[Sequence[ContextRecord]], Candidate]]]:
    """The product's sampler, but with examples from the successes alone: they show the format and never a rule."""
    settings = f'{target_settings(target)}[models.writer]\nmodel = "{writer}"\n[composer]\nexamples = 2\n'
    workspace = new_workspace("instructions", settings)
    (workspace.cache / "calls.sqlite").symlink_to(HOME / "cache" / "calls.sqlite")
    with recorded_run(workspace, "optimize", 10**9) as run:
        ingest_paths(run, [write_rows(workspace.root / "log.jsonl", rows)])
        assign_credit(run)
        inputs = read_inputs(run, NO_DOCUMENTS)
        data = Dataset.embed(inputs.steps, embedder, MatchGrader(embedder))
        candidate = curate_examples(run, Split(inputs, data, data, data.take([]), None, Allowance(0, 0, 0, 0, 0, 0)))
        shown = [e.draft for e in candidate.examples if not data.corrected[e.draft.row]]
        index = ContextIndex.build([Entry(draft.context, data.vectors[draft.row, None]) for draft in shown])
        candidate = candidate.with_index("example", index)
        with open_replayer(run) as replayer:
            sampler = Sampler(candidate, replayer, run.settings.instructions.candidates)
            yield sampler, lambda pool: with_instructions(run, inputs, candidate, pool)


def distinct_calls(sampler: Sampler) -> set[str]:
    """Fills with the calls that the sampler would pay for with an empty cache."""
    asked: set[str] = set()
    for llm in (sampler.replayer.models.target, sampler.replayer.models.writer):

        def complete(requests: Sequence[Request], inner: Any = llm.complete) -> Any:
            asked.update(map(repr, requests))
            return inner(requests)

        llm.complete = complete
    return asked


def prompts_of(retriever: Retriever, queries: Sequence[str], system: str = SYSTEM) -> list[list[Message]]:
    asked = zip(queries, embedder.queries(queries), strict=True)
    return [render(chat(q, system), retriever.retrieve(Query(q, v)), retriever.layout) for q, v in asked]


def main_comparison(*, with_gepa: bool = False) -> None:
    (ruled, unrelated), rows = house_rules.held_out(), house_rules.log()
    with sampler_for(rows) as (sampler, given):
        candidate, winners, asked = sampler.candidate, [], distinct_calls(sampler)
        clusters = find_clusters(candidate.data, embedder)
        for cluster in clusters:
            outcome = sampler.attempt(cluster)
            best = [(x.context.text, x.context.details, x.reason) for x in outcome.records[:1]]
            print(f"{len(cluster.rows)} failures: {outcome.message}: {best}", flush=True)
            winners += outcome.records[:1]
        calls = len(asked)
        firsts, dictations = ([x for c in clusters if (x := unscored(sampler, c, place))] for place in (0, -2))
        selected, first, dictated = (given(x).retriever for x in (winners, firsts, dictations))
    arms = {
        "no instruction": (candidate.retriever, SYSTEM),
        "selected": (selected, SYSTEM),
        "first candidate": (first, SYSTEM),
        "dictation, unscored": (dictated, SYSTEM),
        "all rules, static": (candidate.retriever, f"{SYSTEM}\n{house_rules.static_prompt()}"),
    }
    if with_gepa:
        gepa = cached("gepa", lambda: run_gepa(rows, candidate.retriever, calls))
        print("GEPA:", gepa)
        arms["GEPA"] = (candidate.retriever, gepa["instructions"])
    queries, expected = zip(*ruled, strict=True)
    prompts = {arm: prompts_of(retriever, queries, system) for arm, (retriever, system) in arms.items()}
    right = {arm: marks(answers(MEDIUM, asked), expected) for arm, asked in prompts.items()}
    print(f"\n{len(queries)} held-out queries under a rule; learning took {calls} calls")
    print_comparison(right, ["first candidate", "dictation, unscored"])
    print("Added tokens:", {arm: added_tokens(prompts["no instruction"], asked) for arm, asked in prompts.items()})
    side_effects(candidate.retriever, selected, unrelated)


def unscored(sampler: Sampler, cluster: Cluster, place: int) -> ContextRecord | None:
    """A candidate, served to the same queries as a winner would be. The plain dictation is the last but one."""
    plan, cases = sampler.plan(cluster), sampler.candidate.data.steps
    if isinstance(plan, str) or not (written := sampler.write(cluster, plan)):
        return None
    helps, withheld = ([cases[row].id for row in rows] for rows in (plan.reach.keys, plan.successes))
    return ContextRecord(
        written[place], "active", details={"helps": helps, "withheld": withheld, "floor": plan.reach.floor}
    )


def added_tokens(before: Sequence[Sequence[Message]], after: Sequence[Sequence[Message]]) -> int:
    """In the system message and the user's turn. Examples that an instruction displaces are not counted off."""
    old, new = (
        np.mean([estimate_tokens(p[0]["content"] + p[-1]["content"]) for p in side]) for side in (before, after)
    )
    return round(new - old)


def side_effects(before: Retriever, after: Retriever, unrelated: Sequence[tuple[str, str]]) -> None:
    queries, expected = zip(*unrelated, strict=True)
    old, new = prompts_of(before, queries), prompts_of(after, queries)
    changed = [number for number in range(len(queries)) if old[number] != new[number]]
    wanted = [expected[number] for number in changed]
    was, now = (marks(answers(MEDIUM, [side[number] for number in changed]), wanted).sum() for side in (old, new))
    print(f"{len(changed)} of {len(queries)} unrelated prompts changed: {100 * (now - was) / len(queries):+.2f} points")


def halving() -> None:
    """Both ways choose among the same candidates. Their winners are compared on the failures that neither saw."""
    calls, fixed = {"halving": 0, "exhaustive": 0}, {"halving": [], "exhaustive": []}
    with sampler_for(house_rules.log()) as (sampler, _):
        for cluster in find_clusters(sampler.candidate.data, embedder):
            plan = sampler.plan(cluster)
            if isinstance(plan, str) or not (candidates := sampler.write(cluster, plan)):
                continue
            tester = InstructionTester(sampler.candidate, sampler.replayer, cluster.rows)
            for name, choose in (("halving", halve), ("exhaustive", rank)):
                standings = choose(tester, candidates, scoring_order(plan))
                calls[name] += sum(standing.steps for standing in standings)
                fixed[name] += [
                    a.grade.right for a in tester.attempts([(r, standings[0].proposal) for r in plan.unseen])
                ]
    print(f"Calls: {calls}, a share of {calls['halving'] / calls['exhaustive']:.2f}")
    print_comparison({name: np.array(values, float) for name, values in fixed.items()}, ["exhaustive"])


def shuffled_feedback() -> None:
    outcomes: list[str] = []
    for seed in range(100):
        with sampler_for(house_rules.shuffled_log(seed)) as (sampler, _):
            outcomes += [sampler.attempt(c).message for c in find_clusters(sampler.candidate.data, embedder)]
        if len(outcomes) >= _SHUFFLED_CLUSTERS:
            break
    print(f"{outcomes.count('accepted')} of {len(outcomes)} clusters yielded an instruction:", set(outcomes))


def run_gepa(
    rows: Sequence[Row],
    retriever: Retriever,
    calls: int,
    system: str = SYSTEM,
    max_tokens: int = LABEL_TOKENS,
    target: str = MEDIUM,
    reflector: str = LARGE,
) -> dict[str, Any]:
    """GEPA rewrites the one system prompt. Its program is given the same retrieved examples as the other arms."""
    import dspy

    from benchmarks.learning.dspy_setup import THREADS, example, local_lm, program

    class Program(dspy.Module):
        def __init__(self) -> None:
            self.predict = program(target, max_tokens, system)

        def forward(self, query: str) -> Any:
            found = [c for c in retriever.retrieve(Query(query, embedder.queries([query])[0])) if c.text != query]
            return self.predict(query=query, demos=[example(c.text, c.response or "") for c in found])

    def metric(gold: Any, given: Any, *_: object) -> Any:
        right = bool(marks([given.answer], [gold.answer])[0])
        return dspy.Prediction(score=float(right), feedback="Right." if right else f"The answer must be: {gold.answer}")

    failures = [example(row["query"], row["correction"]) for row in rows if "correction" in row]
    successes = [example(row["query"], row["response"]) for row in rows if "correction" not in row]
    writer = local_lm(reflector, 256)
    optimiser = dspy.GEPA(
        metric, max_metric_calls=calls, reflection_lm=writer, reflection_minibatch_size=24, num_threads=THREADS
    )
    third = len(failures) // 3
    best = optimiser.compile(Program(), trainset=failures[third:], valset=failures[:third] + successes[:32])
    counts = {"calls": dspy.settings.lm.engine.calls, "reflections": writer.engine.calls}
    return {"instructions": best.predict.signature.instructions, **counts}


if __name__ == "__main__":
    parts = {
        "main": main_comparison,
        "gepa": partial(main_comparison, with_gepa=True),
        "halving": halving,
        "shuffled": shuffled_feedback,
    }
    for part in sys.argv[1:] or ["main", "halving", "shuffled"]:
        parts[part]()
