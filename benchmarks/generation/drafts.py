"""Checked answers beside a single shot and plain retries, and their calls when the same questions come back.

`python -m benchmarks.int8 generation.drafts short-regex sql`. The SQL check knows only the database: a query must run
and return rows. A regular expression's check knows a few lines that should match and a few that should not, which are
drawn with the reference, and its error quotes one. An answer is right if it returns the reference's rows, or matches
exactly the reference's lines.
"""

import threading
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

import afterword
from afterword.checks import sql
from afterword.core.formats import unfenced
from afterword.core.messages import Message
from afterword.flows.optimize import optimize
from afterword.serving.answers import Answer
from afterword.settings.serving import ServingSettings
from afterword.storage.workspace import Workspace
from afterword.tasks.grading.intervals import mean_interval
from afterword.tasks.models.backend import Request
from afterword.tasks.run import recorded_run
from benchmarks.common import DATA
from benchmarks.generation import regexes
from benchmarks.learning.harness import SMALL, learn, model, new_workspace, print_comparison, target_settings
from benchmarks.learning.open_answers import composed
from benchmarks.learning.open_logs import SOURCES, Case, log_of

_LINES = 5
_TEMPERATURE = 0.7
# The data is public. With no overlay, no answer depends on which threads finished before it.
_SETTINGS = "[examples]\nprotect_personal = false\n[serving]\noverlay = false\n"


class Question(NamedTuple):
    case: Case
    check: Callable[[str, Mapping[str, Any]], tuple[bool, str | None]]
    metadata: dict[str, Any]

    def passes(self, answer: str) -> bool:
        return self.check(answer, {"id": "", "expected": None, "metadata": self.metadata})[0]


class Batching:
    """A `generate` that answers in batches what many threads ask one at a time."""

    def __init__(self, name: str, max_tokens: int) -> None:
        self._llm, self._max_tokens = model(name), max_tokens
        self._waiting: list[dict[str, Any]] = []
        self._turn = threading.Lock()

    def __call__(self, messages: Sequence[Message], **sampling: Any) -> str:
        self._waiting.append(call := {"request": Request(messages, self._max_tokens, **sampling)})
        with self._turn:
            if "text" not in call:
                time.sleep(3)
                batch = [self._waiting.pop() for _ in range(len(self._waiting))]
                for asked, reply in zip(batch, self._llm.complete([one["request"] for one in batch]), strict=True):
                    asked["text"] = reply.text
        return call["text"]


def questions(kind: str, cases: Sequence[Case]) -> Iterator[Question]:
    """A reference that matches every line or none cannot be tested, and is left out."""
    for case in cases:
        if kind == "sql":
            yield Question(
                case, sql.check, {"database": str(DATA / "spider_dev" / "databases" / f"{case.task}.sqlite")}
            )
        elif lines := regexes.sample_lines(reference := regexes.parse(case.answer), _LINES):
            yield Question(replace(case, check=partial(_is_equivalent, reference)), partial(_try_lines, lines), {})


def _is_equivalent(reference: regexes.Regex, answer: str) -> bool:
    with suppress(ValueError):
        return regexes.are_equivalent(reference, regexes.parse(unfenced(answer)))
    return False


def _try_lines(lines: Mapping[str, bool], answer: str, _: object) -> tuple[bool, str | None]:
    try:
        regex = regexes.parse(unfenced(answer))
    except ValueError as error:
        return False, f"It is not a regular expression: {error}."
    wrong = next((line for line, wanted in lines.items() if regexes.matches(regex, line) != wanted), None)
    return (True, None) if wrong is None else (False, f"It must {'' if lines[wrong] else 'not '}match '{wrong}'.")


def sampled(generate: Batching, number: int, question: Question, prompt: Mapping[str, Any]) -> list[str]:
    """The greedy draft, then samples from the same prompt until one passes or the calls are spent."""
    drafts = [generate(prompt["messages"])]
    while not question.passes(drafts[-1]) and len(drafts) < ServingSettings().max_calls:
        drafts.append(generate(prompt["messages"], temperature=_TEMPERATURE, seed=10 * number + len(drafts)))
    return drafts


def checked(workspace: Workspace, generate: Batching, asked: Sequence[Question], turn: int) -> list[Answer]:
    def answer(number: int, question: Question) -> Answer:
        options = {"task": question.case.task, "metadata": question.metadata, "user_id": f"asker-{turn}-{number}"}
        return aw.answer(question.case.chat, generate=generate, check=question.check, trusted=True, **options)

    with afterword.load(workspace.root, strict=True) as aw, ThreadPoolExecutor(len(asked)) as threads:
        return list(threads.map(answer, range(len(asked)), asked))


def marks(asked: Sequence[Question], texts: Sequence[str]) -> np.ndarray:
    return np.array([question.case.is_answered_by(text) for question, text in zip(asked, texts, strict=True)], float)


def compare(workspace: Workspace, generate: Batching, asked: Sequence[Question]) -> list[Answer]:
    prompts = composed(workspace, [question.case for question in asked])
    with ThreadPoolExecutor(len(asked)) as threads:
        tries = list(threads.map(partial(sampled, generate), range(len(asked)), asked, prompts))
    answers = checked(workspace, generate, asked, 1)
    arms = {
        "single shot": [(drafts[0], 1) for drafts in tries],
        "plain retries": [(d[-1] if q.passes(d[-1]) else d[0], len(d)) for q, d in zip(asked, tries, strict=True)],
        "checked answer": [(answer.text, answer.calls) for answer in answers],
    }
    texts = {arm: [text for text, _ in results] for arm, results in arms.items()}
    print_comparison({arm: marks(asked, own) for arm, own in texts.items()}, ["single shot", "plain retries"])
    passed = {arm: np.array(list(map(Question.passes, asked, own)), float) for arm, own in texts.items()}
    for arm, results in arms.items():
        gain = mean_interval(passed[arm] - passed["single shot"])
        print(f"{arm:16} pass {passed[arm].mean():.3f}, {gain:+.3f}   calls {np.mean([n for _, n in results]):.2f}")
    return answers


def measure(kind: str, options: Namespace) -> None:
    source = SOURCES[kind](options.split)
    asked = list(islice(questions(kind, source.asked), options.queries))
    workspace = new_workspace(f"drafts-{kind}-{options.split}", target_settings(options.model) + _SETTINGS)
    learn(workspace, log_of(source, 0).rows, 0)
    generate, again = Batching(options.model, source.max_tokens), asked[: options.repeated]
    print(f"\n{kind}: {len(source.logged)} rows; {len(asked)} {options.split} queries, {len(again)} of them again")
    answers = compare(workspace, generate, asked)[: len(again)]
    first = np.array([answer.calls for answer in answers])
    for turn in range(1, options.rounds + 1):
        if turn > 1:
            with recorded_run(workspace, "optimize") as run:
                print(optimize(replace(run, budget=0)).status)
            answers = checked(workspace, generate, again, turn)
        calls, right = np.array([answer.calls for answer in answers]), marks(again, [answer.text for answer in answers])
        print(
            f"round {turn}: calls {calls.mean():.2f}, {mean_interval(calls - first):+.2f}   "
            f"first drafts that pass {np.mean(calls == 1):.3f}   right {right.mean():.3f}",
            flush=True,
        )


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("logs", nargs="*", default=["short-regex", "sql"])
    parser.add_argument("--queries", type=int, default=100)
    parser.add_argument("--repeated", type=int, default=50, help="queries that other users ask again in each round")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--split", choices=["validation", "test"], default="test")
    parser.add_argument("--model", default=SMALL)
    options = parser.parse_args()
    for kind in options.logs:
        measure(kind, options)


if __name__ == "__main__":
    main()
