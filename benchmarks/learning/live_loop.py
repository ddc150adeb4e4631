"""Ten rounds of serving, feedback and the nightly flow, beside a static prompt and a similarity-only memory.

The app starts with no examples and no list of intents, and each night has 200 calls. After each round the same 100 test
queries are answered, and at the end 500.
"""

import argparse
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from typing import Any, Protocol

import numpy as np

import afterword
from afterword.core.messages import Message
from afterword.storage.workspace import Workspace
from afterword.tasks.grading.intervals import mean_interval
from benchmarks.common import ROOT
from benchmarks.learning.harness import (
    LABEL_TOKENS,
    SMALL,
    cached,
    chat,
    learn,
    marks,
    model,
    nearest,
    new_workspace,
    print_comparison,
    with_examples,
)
from benchmarks.learning.live_users import Feedback, Visit
from benchmarks.learning.logs import SYSTEM, Row, row, shuffled

ROUNDS, VISITS, TESTED, PROBED, BUDGET = 10, 400, 500, 100, 200
PLOT = ROOT / "docs" / "benchmarks" / "live-loop.png"

Prompts = list[list[Message]]


class Arm(Protocol):
    def prompts(self, queries: Sequence[str]) -> Prompts: ...

    def serve(self, visits: Sequence[Visit]) -> list[str]: ...

    def learn(self, arrived: Sequence[tuple[Visit, str, Feedback]]) -> Any: ...


def ask(prompts: Prompts) -> tuple[list[str], float]:
    """The answers, and the mean number of prompt tokens."""
    replies = model(SMALL).generate(prompts, max_tokens=LABEL_TOKENS)
    return [reply.text for reply in replies], float(np.mean([reply.prompt_tokens for reply in replies]))


class Static:
    """What a developer would write: every label, and four examples of the format."""

    def __init__(self, intents: Sequence[str]) -> None:
        self._system = f"{SYSTEM} The labels are: {', '.join(intents)}."
        self._shown = [
            {"role": role, "content": text}
            for pair in shuffled("train", 1)[-4:]
            for role, text in zip(("user", "assistant"), pair, strict=True)
        ]

    def prompts(self, queries: Sequence[str]) -> Prompts:
        return [[system, *self._shown, user] for system, user in (chat(query, self._system) for query in queries)]


class Memory:
    """Keeps every answer that was praised and every correction, and shows the four most similar."""

    def __init__(self) -> None:
        self._rows: list[Row] = []

    def prompts(self, queries: Sequence[str]) -> Prompts:
        found = nearest(self._rows, queries) if self._rows else [[] for _ in queries]
        return [with_examples(query, shown) for query, shown in zip(queries, found, strict=True)]

    def serve(self, visits: Sequence[Visit]) -> list[str]:
        """An answer that nobody will rate leaves no trace in this memory, so it is not generated."""
        rated = [visit for visit in visits if visit.feedback(right=True)]
        answers = ask(self.prompts([visit.query for visit in rated]))[0]
        given = {visit.id: answer for visit, answer in zip(rated, answers, strict=True)}
        return [given.get(visit.id, "") for visit in visits]

    def learn(self, arrived: Sequence[tuple[Visit, str, Feedback]]) -> None:
        self._rows += [
            {"id": visit.id, "query": visit.query, "response": answer, "score": f.score, "correction": f.correction}
            for visit, answer, f in arrived
            if f.score or f.correction
        ]


class Afterword:
    def __init__(self, workspace: Workspace) -> None:
        self._root = workspace.root
        self.corrections: list[Row] = []

    def prompts(self, queries: Sequence[str]) -> Prompts:
        with self._app() as aw:
            return [prompt.messages for prompt in aw.compose_many([chat(query) for query in queries])]

    def serve(self, visits: Sequence[Visit]) -> list[str]:
        """An answer that nobody will rate is not generated, and its query is recorded without one."""
        with self._app() as aw:
            prompts = {v.id: aw.compose(chat(v.query), id=v.id, user_id=v.user, session_id=v.id) for v in visits}
            rated = [visit.id for visit in visits if visit.feedback(right=True)]
            given = dict(zip(rated, ask([prompts[name].messages for name in rated])[0], strict=True))
            for name, prompt in prompts.items():
                aw.record(prompt, given.get(name))
        return [given.get(visit.id, "") for visit in visits]

    def learn(self, arrived: Sequence[tuple[Visit, str, Feedback]]) -> dict[str, Any]:
        from afterword.flows.nightly import nightly_flow

        with self._app() as aw:
            for visit, answer, feedback in arrived:
                aw.feedback(visit.id, score=feedback.score)
                if feedback.correction:
                    aw.feedback(visit.id, correction=feedback.correction, trusted=True)
                    logged = row(len(self.corrections), visit.query, answer, correction=feedback.correction)
                    self.corrections.append(logged | {"user_id": visit.user})
        summary = nightly_flow(str(self._root), BUDGET)
        return {"status": summary.status, "verdict": summary.gate and summary.gate.verdict, "calls": summary.calls}

    @contextmanager
    def _app(self) -> Iterator[Any]:
        with afterword.load(self._root, strict=True) as aw:
            yield aw


def examine(arm: Arm | Static, pairs: Sequence[tuple[str, str]]) -> dict[str, Any]:
    queries, intents = zip(*pairs, strict=True)
    answers, tokens = ask(arm.prompts(queries))
    return {"marks": marks(answers, intents).tolist(), "tokens": tokens}


def live(arm: Arm, stream: Sequence[Sequence[Visit]], test: Sequence[tuple[str, str]]) -> dict[str, Any]:
    """After each round's learning the same test queries are answered, and neither recorded nor rated."""
    due: dict[int, list[tuple[Visit, str, Feedback]]] = {}
    rounds = []
    for number, visits in enumerate(stream):
        answers = arm.serve(visits)
        right = marks(answers, [visit.intent for visit in visits])
        for visit, answer, mark in zip(visits, answers, right, strict=True):
            if feedback := visit.feedback(right=bool(mark)):
                due.setdefault(number + feedback.rounds_later, []).append((visit, answer, feedback))
        run = arm.learn(due.get(number, []))
        rounds.append({"run": run, **examine(arm, test[:PROBED])})
        print(type(arm).__name__, number + 1, np.mean(rounds[-1]["marks"]), run, flush=True)
    return {"rounds": rounds, "end": examine(arm, test)}


def measure(seed: int) -> dict[str, Any]:
    pairs, test = shuffled("train", seed), shuffled("test", 0)[:TESTED]
    intents = sorted({intent for _, intent in pairs})
    visits = [Visit(f"v{seed}-{n}", *pair, intents) for n, pair in enumerate(pairs[: ROUNDS * VISITS])]
    stream = [visits[start : start + VISITS] for start in range(0, len(visits), VISITS)]

    def with_afterword() -> dict[str, Any]:
        workspace = new_workspace(f"live-{seed}", f'[models.target]\nmodel = "{SMALL}"\n')
        arm = Afterword(workspace)
        result = live(arm, stream, test) | {"corrections": arm.corrections}
        shutil.rmtree(workspace.root)
        return result

    def without_thumbs() -> dict[str, Any]:
        """What the staff's corrections from the same ten rounds teach by themselves."""
        workspace = new_workspace(f"live-corrections-{seed}", "")
        learn(workspace, cached(f"live-afterword-{seed}", with_afterword)["corrections"], 0)
        return {"rounds": [], "end": examine(Afterword(workspace), test)}

    def static() -> dict[str, Any]:
        end = examine(Static(intents), test)
        return {"rounds": [{"marks": end["marks"][:PROBED], "tokens": end["tokens"]}] * ROUNDS, "end": end}

    return {
        "Afterword": cached(f"live-afterword-{seed}", with_afterword),
        "without thumbs": cached(f"live-corrections-{seed}", without_thumbs),
        "similarity only": cached(f"live-memory-{seed}", lambda: live(Memory(), stream, test)),
        "static prompt": cached(f"live-static-{seed}", static),
    }


def plot(arms: dict[str, Any]) -> None:
    from matplotlib.figure import Figure

    figure, numbers = Figure(figsize=(9, 3.2), layout="constrained"), range(1, ROUNDS + 1)
    accuracy, size = figure.subplots(1, 2)
    for name, arm in ((name, arm) for name, arm in arms.items() if arm["rounds"]):
        accuracy.plot(numbers, [np.mean(r["marks"]) for r in arm["rounds"]], marker="o", markersize=3, label=name)
        size.plot(numbers, [r["tokens"] for r in arm["rounds"]], marker="o", markersize=3)
    accuracy.set(xlabel="After round", ylabel="Right answers", xticks=numbers, ylim=(0, 1))
    size.set(xlabel="After round", ylabel="Prompt tokens", xticks=numbers, ylim=(0, None))
    accuracy.legend(frameon=False)
    figure.savefig(PLOT, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--plot", action="store_true", help=f"redraw {PLOT.name}; needs matplotlib")
    args = parser.parse_args()
    arms = measure(args.seed)
    print_comparison({name: np.array(arm["end"]["marks"]) for name, arm in arms.items()}, list(arms)[1:])
    rounds = arms["Afterword"]["rounds"]
    for number, (before, after) in enumerate(pairwise(rounds), start=2):
        change = mean_interval(np.subtract(after["marks"], before["marks"]))
        print(f"round {number:2}: {change:+.3f}, {after['tokens']:.0f} tokens, {after['run']}")
    if args.plot:
        plot(arms)


if __name__ == "__main__":
    main()
