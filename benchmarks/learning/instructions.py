"""Instructions by rejection sampling, beside the first candidate, one static prompt and DSPy's GEPA."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from afterword.composer import render
from afterword.index import ContextIndex, Entry
from afterword.messages import Message
from afterword.query import Query
from afterword.retriever import Retriever
from afterword.tasks.cases.corpus import Corpus
from afterword.tasks.cases.evidence import Evidence
from afterword.tasks.catalogue import Listing
from afterword.tasks.credit.stage import assign_credit
from afterword.tasks.ingest.stage import ingest_paths
from afterword.tasks.instructions.clusters import Cluster, find_clusters
from afterword.tasks.instructions.sampling import Sampler, scoring_order
from afterword.tasks.instructions.trials import Bench, halve, rank
from afterword.tasks.learning.inputs import read_inputs
from afterword.tasks.learning.learner import Learner
from afterword.tasks.learning.start import start_learner
from afterword.tasks.llm.backend import Request
from afterword.tasks.llm.client import open_models
from afterword.tasks.utility.replay import open_replayer
from afterword.tasks.warehouse.runs import recorded_run
from afterword.text import estimate_tokens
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
    write_rows,
)
from benchmarks.learning.logs import SYSTEM, Row

_SETTINGS = f'[models.target]\nmodel = "{MEDIUM}"\n[models.writer]\nmodel = "{LARGE}"\n[composer]\nexamples = 2\n'
_SHUFFLED_CLUSTERS = 60


@contextmanager
def sampler_for(rows: Sequence[Row]) -> Iterator[tuple[Sampler, Learner]]:
    """The product's sampler, but with examples from the successes alone: they show the format and never a rule."""
    workspace = new_workspace("instructions", _SETTINGS)
    (workspace.cache / "calls.sqlite").symlink_to(HOME / "cache" / "calls.sqlite")
    with recorded_run(workspace, "optimize") as run:
        ingest_paths(run, [write_rows(workspace.root / "log.jsonl", rows)])
        assign_credit(run)
        inputs = read_inputs(run)
        learner = start_learner(run, inputs, embedder, None, [])
        model = learner.fit(Evidence(Corpus.embed(inputs.cases, embedder)), None)
        corpus = model.evidence.corpus
        shown = [e.draft for e in model.examples if not corpus.corrected[e.draft.row]]
        index = ContextIndex.build([Entry(draft.context, corpus.vectors[draft.row, None]) for draft in shown])
        model = replace(model, retriever=Retriever({"example": index}, learner.layout))
        with open_replayer(run, open_models(run, 10**9), embedder) as replayer:
            yield Sampler(model, replayer, run.settings.instructions.candidates), learner


def distinct_calls(sampler: Sampler) -> set[str]:
    """Fills with the calls that the sampler would pay for with an empty cache."""
    asked: set[str] = set()
    for llm in (sampler.replayer.llms.target, sampler.replayer.llms.writer):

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
    with sampler_for(rows) as (sampler, learner):
        model, winners, asked = sampler.model, [], distinct_calls(sampler)
        clusters = find_clusters(model.evidence.corpus, embedder)
        for cluster in clusters:
            outcome = sampler.attempt(cluster)
            best = [(x.context.text, x.context.details, x.reason) for x in outcome.listings[:1]]
            print(f"{len(cluster.rows)} failures: {outcome.message}: {best}", flush=True)
            winners += outcome.listings[:1]
        calls = len(asked)
        firsts, dictations = ([x for c in clusters if (x := unscored(sampler, c, place))] for place in (0, -2))
        selected, first, dictated = (
            learner.with_instructions(model, x).retriever for x in (winners, firsts, dictations)
        )
    arms = {
        "no instruction": (model.retriever, SYSTEM),
        "selected": (selected, SYSTEM),
        "first candidate": (first, SYSTEM),
        "dictation, unscored": (dictated, SYSTEM),
        "all rules, static": (model.retriever, f"{SYSTEM}\n{house_rules.static_prompt()}"),
    }
    if with_gepa:
        gepa = cached("gepa", lambda: run_gepa(rows, model.retriever, calls))
        print("GEPA:", gepa)
        arms["GEPA"] = (model.retriever, gepa["instructions"])
    queries, expected = zip(*ruled, strict=True)
    prompts = {arm: prompts_of(retriever, queries, system) for arm, (retriever, system) in arms.items()}
    right = {arm: marks(answers(MEDIUM, asked), expected) for arm, asked in prompts.items()}
    print(f"\n{len(queries)} held-out queries under a rule; learning took {calls} calls")
    print_comparison(right, ["first candidate", "dictation, unscored"])
    print("Added tokens:", {arm: added_tokens(prompts["no instruction"], asked) for arm, asked in prompts.items()})
    side_effects(model.retriever, selected, unrelated)


def unscored(sampler: Sampler, cluster: Cluster, place: int) -> Listing | None:
    """A candidate, served to the same queries as a winner would be. The plain dictation is the last but one."""
    plan, cases = sampler.plan(cluster), sampler.model.evidence.corpus.cases
    if isinstance(plan, str) or not (written := sampler.write(cluster, plan)):
        return None
    helps, withheld = ([cases[row].id for row in rows] for rows in (plan.reach.keys, plan.successes))
    return Listing(written[place], "active", details={"helps": helps, "withheld": withheld, "floor": plan.reach.floor})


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
        for cluster in find_clusters(sampler.model.evidence.corpus, embedder):
            plan = sampler.plan(cluster)
            if isinstance(plan, str) or not (candidates := sampler.write(cluster, plan)):
                continue
            bench = Bench(sampler.model, sampler.replayer, cluster.rows)
            for name, choose in (("halving", halve), ("exhaustive", rank)):
                standings = choose(bench, candidates, scoring_order(plan))
                calls[name] += sum(standing.cases for standing in standings)
                fixed[name] += [
                    a.grade.right for a in bench.attempts([(r, standings[0].candidate) for r in plan.unseen])
                ]
    print(f"Calls: {calls}, a share of {calls['halving'] / calls['exhaustive']:.2f}")
    print_comparison({name: np.array(values, float) for name, values in fixed.items()}, ["exhaustive"])


def shuffled_feedback() -> None:
    outcomes: list[str] = []
    for seed in range(100):
        with sampler_for(house_rules.shuffled_log(seed)) as (sampler, _):
            outcomes += [sampler.attempt(c).message for c in find_clusters(sampler.model.evidence.corpus, embedder)]
        if len(outcomes) >= _SHUFFLED_CLUSTERS:
            break
    print(f"{outcomes.count('accepted')} of {len(outcomes)} clusters yielded an instruction:", set(outcomes))


def run_gepa(rows: Sequence[Row], retriever: Retriever, calls: int) -> dict[str, Any]:
    """GEPA rewrites the one system prompt. Its program is given the same retrieved examples as the other arms."""
    import dspy

    from benchmarks.learning.dspy_setup import THREADS, example, local_lm, program

    class Program(dspy.Module):
        def __init__(self) -> None:
            self.predict = program(MEDIUM, LABEL_TOKENS, SYSTEM)

        def forward(self, query: str) -> Any:
            found = [c for c in retriever.retrieve(Query(query, embedder.queries([query])[0])) if c.text != query]
            return self.predict(query=query, demos=[example(c.text, c.response or "") for c in found])

    def metric(gold: Any, given: Any, *_: object) -> Any:
        right = bool(marks([given.answer], [gold.answer])[0])
        return dspy.Prediction(score=float(right), feedback="Right." if right else f"The answer must be: {gold.answer}")

    failures = [example(row["query"], row["correction"]) for row in rows if "correction" in row]
    successes = [example(row["query"], row["response"]) for row in rows if "correction" not in row]
    writer = local_lm(LARGE, 256)
    optimiser = dspy.GEPA(
        metric, max_metric_calls=calls, reflection_lm=writer, reflection_minibatch_size=24, num_threads=THREADS
    )
    best = optimiser.compile(Program(), trainset=failures[96:], valset=failures[:96] + successes[:32])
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
