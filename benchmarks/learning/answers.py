"""Generated answers on Banking77's full log, beside DSPy. Run it with a Python that has DSPy too.

300 test queries are answered. DSPy gets the same vectors and a plain adapter, so that no answer fails its output
format. Its random search picks one fixed set of examples, which cannot cover 77 intents.
"""

import random
import sys
from typing import Any

from afterword.core.contexts import Context
from afterword.core.text import canonical
from benchmarks.learning.harness import (
    LABEL_TOKENS,
    SMALL,
    answers,
    cached,
    chat,
    embedder,
    marks,
    nearest,
    print_comparison,
    vote,
    with_examples,
)
from benchmarks.learning.logs import SYSTEM, Row
from benchmarks.learning.retrieval import ANSWERED, BUDGET, PLAN, SCENARIOS, tuned

EXAMPLES = 4
_PROGRAMS = 7


def dspy_knn(
    rows: list[Row], queries: list[str], model: str = SMALL, max_tokens: int = LABEL_TOKENS, system: str = SYSTEM
) -> list[str]:
    import dspy

    from benchmarks.learning.dspy_setup import answer_all, example, program

    trainset = [example(row["query"], row["response"]) for row in rows]
    # DSPy embeds "query: <text>". Without that prefix both sides search with the same vectors.
    vectorizer = dspy.Embedder(
        lambda texts: embedder.queries([t.removeprefix("query: ") for t in texts]), caching=False
    )
    optimiser = dspy.KNNFewShot(EXAMPLES, trainset, vectorizer, max_bootstrapped_demos=0, max_labeled_demos=EXAMPLES)
    return answer_all(optimiser.compile(program(model, max_tokens, system)), queries)


def dspy_random_search(rows: list[Row], queries: list[str]) -> dict[str, Any]:
    """Its calls are its programs times its validation cases, plus those that bootstrap demonstrations."""
    import dspy

    from benchmarks.learning.dspy_setup import THREADS, answer_all, example, program

    examples = [example(row["query"], row["response"]) for row in rows]
    student = program(SMALL, LABEL_TOKENS, SYSTEM)
    optimiser = dspy.BootstrapFewShotWithRandomSearch(
        lambda gold, given, trace=None: canonical(gold.answer) == canonical(given.answer),
        max_bootstrapped_demos=1,
        max_labeled_demos=EXAMPLES,
        num_candidate_programs=_PROGRAMS - 3,
        num_threads=THREADS,
    )
    compiled = optimiser.compile(student, trainset=examples[:30], valset=examples[-(BUDGET - 150) // _PROGRAMS :])
    return {"calls": dspy.settings.lm.engine.calls, "answers": answer_all(compiled, queries)}


def compare(name: str) -> None:
    scenario = SCENARIOS[name](0)
    rows, (queries, expected) = scenario.rows, map(list, zip(*scenario.test[:ANSWERED], strict=True))
    found = nearest(rows, queries, EXAMPLES)
    prompts = {
        "similarity": [with_examples(query, examples) for query, examples in zip(queries, found, strict=True)],
        "Afterword": tuned(name, PLAN[name][-1], 0)["prompts"],
    }
    given = {
        "4-NN vote": list(map(vote, found)),
        "DSPy KNNFewShot": cached(f"dspy-knn-{name}", lambda: dspy_knn(rows, queries)),
    }
    if name == "noisy":
        fixed = [
            Context(r["id"], "example", r["query"], r["response"]) for r in random.Random(0).sample(rows, EXAMPLES)
        ]
        prompts |= {
            "no context": list(map(chat, queries)),
            "static few-shot": [with_examples(q, fixed) for q in queries],
        }
        search = cached(f"dspy-search-{name}", lambda: dspy_random_search(rows, queries))
        given[f"DSPy random search, {search['calls']} calls"] = search["answers"]
    given |= {arm: answers(SMALL, messages) for arm, messages in prompts.items()}
    print(f"\n{name}, {len(queries)} queries")
    print_comparison({arm: marks(texts, expected) for arm, texts in given.items()}, ["similarity", "DSPy KNNFewShot"])


if __name__ == "__main__":
    for scenario_name in sys.argv[1:] or ["noisy", "clean"]:
        compare(scenario_name)
