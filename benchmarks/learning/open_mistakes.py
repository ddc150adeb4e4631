"""Function calls with faults that the log does not outvote: a repeated mistake, and conventions seen in corrections."""

import json
import random
from argparse import ArgumentParser, Namespace
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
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
CONVENTIONS: dict[str, Callable[[Arguments], Arguments]] = {
    "location": lambda given: given | {"units": "metric"},
    "recipient": lambda given: given | {"recipient": [given["recipient"]]},
    "music_type": lambda given: {"format" if key == "music_type" else key: value for key, value in given.items()},
}
"""By the argument that brings each into play."""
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


def under_convention(case: Case) -> tuple[str | None, Case]:
    call = json.loads(case.answer)
    if not (key := next((key for key in CONVENTIONS if key in call["arguments"]), None)):
        return None, case
    return key, replace(case, answer=json.dumps(call | {"arguments": CONVENTIONS[key](call["arguments"])}))


def conventions(options: Namespace) -> None:
    """Examples come from the successes alone, and so never show a convention. GEPA's arm needs DSPy."""
    source, taken, rows = calls(options.split), Counter[str | None](), []
    for number, case in enumerate(source.logged):
        key, ruled = under_convention(case)
        taken[key] += 1
        if not key or taken[key] <= _FAILURES:
            rows.append(logged(number, case, case.answer, **({"score": 0, "correction": ruled.answer} if key else {})))
    cases, system = [ruled for key, ruled in map(under_convention, source.asked) if key], source.asked[0].system
    with sampler_for(rows) as (sampler, given):
        asked, clusters = distinct_calls(sampler), find_clusters(sampler.candidate.data, embedder)
        outcomes = [sampler.attempt(cluster) for cluster in clusters]
        plain, written = sampler.candidate.retriever, given([o.accepted for o in outcomes if o.accepted]).retriever
    for outcome in outcomes:
        print(outcome.message, [record.context.text for record in outcome.records[:1]])
    arms = {"no instruction": (plain, system), "Afterword": (written, system)}
    if options.gepa:
        gepa = cached("conventions-gepa", lambda: run_gepa(rows, plain, len(asked), system, source.max_tokens))
        arms["GEPA"] = plain, gepa["instructions"]
    queries = [case.query for case in cases[: options.answers]]
    print(f"{len(queries)} held-out failures; learning took {len(asked)} calls")
    marks = {arm: _marks(options, cases, prompts_of(found, queries, text)) for arm, (found, text) in arms.items()}
    print_comparison(marks, [arm for arm in arms if arm != "Afterword"])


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
