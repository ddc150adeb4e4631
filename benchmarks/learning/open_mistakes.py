"""Function calls with faults that the log does not outvote: a repeated mistake, and conventions seen in corrections."""

import json
import random
from argparse import ArgumentParser, Namespace
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from afterword.tasks.learn.instructions.clusters import find_clusters
from benchmarks.learning.harness import (
    MEDIUM,
    answers,
    cached,
    embedder,
    learn,
    new_workspace,
    print_comparison,
    target_settings,
)
from benchmarks.learning.instructions import distinct_calls, prompts_of, run_gepa, sampler_for
from benchmarks.learning.open_answers import QUERIES, composed, print_examples
from benchmarks.learning.open_logs import Case, Log, calls, logged

Arguments = dict[str, Any]

MISNAMED = {
    "create_alarm": ("date_time", "time"),
    "get_weather": ("location", "city"),
    "create_reminder": ("todo", "text"),
}
_WRONG_SHARE, _CORRECTIONS = 0.8, 3
CONVENTIONS: dict[str, tuple[str, Callable[[Arguments], Arguments]]] = {
    "get_weather": ("date_time", lambda given: given | {"units": "metric"}),
    "create_alarm": ("date_time", lambda given: {"when" if k == "date_time" else k: v for k, v in given.items()}),
    "create_timer": ("date_time", lambda given: given | {"date_time": [given["date_time"]]}),
}
"""By function: the argument that brings it into play, and the change."""
_FAILURES = 24


def misnamed(case: Case) -> str | None:
    right, wrong = MISNAMED.get((call := json.loads(case.answer))["name"], ("", ""))
    return case.answer.replace(f'"{right}":', f'"{wrong}":') if right in call["arguments"] else None


def repeated(options: Namespace) -> None:
    """Three functions have an argument misnamed in most calls, all rated good but three of each."""
    source, chance, seen = calls(options.split), random.Random(0), Counter[str]()
    log = Log([])
    for number, case in enumerate(source.logged):
        bad = misnamed(case) if chance.random() < _WRONG_SHARE else None
        seen[name := json.loads(case.answer)["name"]] += bool(bad)
        caught = bad and seen[name] % 10 == 0 and seen[name] <= 10 * _CORRECTIONS
        log.rows.append(logged(number, case, bad or case.answer, **({"correction": case.answer} if caught else {})))
        log.wrong.update([log.rows[-1]["id"]] if bad and not caught else [])
    cases = source.asked[:QUERIES]

    def run(budget: int) -> dict[str, Any]:
        settings = f'{target_settings(options.model)}[utility]\nscorer = "replay"\n{options.settings}'
        workspace = new_workspace(f"repeated-{budget}", settings)
        return {"calls": learn(workspace, log.rows, budget).calls, "prompts": composed(workspace, cases)}

    runs = {f"budget {n}": cached(f"repeated-{options.split}-{n}", lambda n=n: run(n)) for n in (0, options.budget)}
    print("Calls:", {arm: result["calls"] for arm, result in runs.items()})
    for title, places in (
        ("all", list(range(len(cases)))),
        ("affected", [place for place, case in enumerate(cases) if misnamed(case)]),
    ):
        asked = [cases[place] for place in places]
        arms = {arm: [result["prompts"][place] for place in places] for arm, result in runs.items()}
        print(f"\n{len(asked)} queries: {title}")
        print_examples(arms, log, source, asked)
        if options.answers:
            marks = {arm: _marks(options, asked, [p["messages"] for p in prompts]) for arm, prompts in arms.items()}
            print_comparison(marks, ["budget 0"])


def under_convention(case: Case) -> Case | None:
    call = json.loads(case.answer)
    argument, change = CONVENTIONS.get(call["name"], ("", dict))
    if argument not in call["arguments"]:
        return None
    return replace(case, answer=json.dumps(call | {"arguments": change(call["arguments"])}))


def conventions(options: Namespace) -> None:
    """Three conventions are new at the log's end. Examples come from before then, and so never show one.

    A held-out failure is a query whose answer is right but for its convention. GEPA's arm needs DSPy.
    """
    source, taken, earlier, corrected = calls(options.split), Counter[str](), [], []
    for case in source.logged:
        taken[name := json.loads(case.answer)["name"]] += bool(ruled := under_convention(case))
        if ruled and taken[name] <= _FAILURES:
            corrected.append((case, {"score": 0, "correction": ruled.answer}))
        else:
            earlier.append((case, {}))
    random.Random(0).shuffle(corrected)
    rows = [logged(n, case, case.answer, **outcome) for n, (case, outcome) in enumerate(earlier + corrected)]
    with sampler_for(rows, options.model, options.model) as (sampler, given):
        asked, clusters = distinct_calls(sampler), find_clusters(sampler.candidate.data, embedder)
        outcomes = [sampler.attempt(cluster) for cluster in clusters]
        plain, written = sampler.candidate.retriever, given([o.accepted for o in outcomes if o.accepted]).retriever
    for outcome in outcomes:
        print(outcome.message, [(record.context.text, record.details["score"]) for record in outcome.records])
    cases, system = list(filter(under_convention, source.asked))[: options.answers], source.asked[0].system
    right = _marks(options, cases, prompts_of(plain, [case.query for case in cases], system))
    failures = [under_convention(case) for case, mark in zip(cases, right, strict=True) if mark]
    arms, queries = {"Afterword": (written, system)}, [case.query for case in failures]
    if options.gepa:
        gepa = cached(
            f"conventions-gepa-{Path(options.model).name}",
            lambda: run_gepa(rows, plain, len(asked), system, source.max_tokens, options.model, options.model),
        )
        print("GEPA:", gepa)
        arms["GEPA"] = plain, gepa["instructions"]
    print(f"{len(failures)} held-out failures; learning took {len(asked)} calls")
    marks = {arm: _marks(options, failures, prompts_of(found, queries, text)) for arm, (found, text) in arms.items()}
    print_comparison(marks, [arm for arm in arms if arm != "Afterword"])
    names = np.array([json.loads(case.answer)["name"] for case in failures])
    print({name: f"{marks['Afterword'][names == name].sum():.0f} of {(names == name).sum()}" for name in CONVENTIONS})


def _marks(options: Namespace, cases: list[Case], prompts: list[Any]) -> np.ndarray:
    return np.array(
        list(map(Case.is_answered_by, cases, answers(options.model, prompts[: options.answers], 64))), float
    )


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["repeated", "conventions"])
    parser.add_argument("--answers", type=int, default=300, help="queries that the model answers")
    parser.add_argument("--split", choices=["validation", "test"], default="test")
    parser.add_argument("--budget", type=int, default=2000)
    parser.add_argument("--model", default=MEDIUM)
    parser.add_argument("--settings", default="", help="more TOML for the run with calls")
    parser.add_argument("--gepa", action="store_true")
    arguments = parser.parse_args()
    {"repeated": repeated, "conventions": conventions}[arguments.part](arguments)
