"""STAR: does the top example take the right next action, and does a real model, when a fifth of the log went wrong?"""

import argparse
import random
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

import afterword
from afterword.core.messages import Message
from afterword.core.text import canonical
from afterword.core.tool_calls import ToolCall, calls_written_in
from afterword.settings.layout import Layout
from benchmarks.agents import harness, star_logs
from benchmarks.agents.star_logs import Dialogue, label_of_calls, steps
from benchmarks.learning.harness import MEDIUM, embedder, learn, new_workspace, print_comparison

_BASELINES = {"last user turn": harness.last_user_turn, "whole history": harness.whole_history}
_CORRUPTED = 0.2
_REPLY_TOKENS = 64


def corrupted(dialogues: Sequence[Dialogue]) -> list[tuple[Dialogue, int]]:
    """With its score. In a fifth, a third of the replies are another dialogue's, and the score is 0."""
    chance = random.Random(0)
    replies = [(action, label) for _, action, label in steps(dialogues) if label and action["content"]]
    result = []
    for dialogue in dialogues:
        said, fails = list(zip(dialogue.messages, dialogue.labels, strict=True)), chance.random() < _CORRUPTED
        for place, (message, _) in enumerate(said if fails else ()):
            if message["role"] == "assistant" and message["content"] and chance.random() < 1 / 3:
                said[place] = chance.choice(replies)
        result.append((replace(dialogue, messages=[m for m, _ in said], labels=[x for _, x in said]), int(not fails)))
    return result


def examples(scored: Sequence[tuple[Dialogue, int]], requests: Sequence[list[Message]], name: str) -> dict:
    """By arm and request: the examples, and the label of the best. The baselines draw on the episodes that scored 1."""
    rows = [{"id": d.id, "user_id": d.user_id, "messages": d.messages, "score": score} for d, score in scored]
    workspace = new_workspace(f"star-{name}", "")
    print(*learn(workspace, rows, 0).lines(), sep="\n", flush=True)
    labels = {f"{d.id}:{n}": label for d, _ in scored for n, (_, _, label) in enumerate(steps([d]), start=1)}
    with afterword.load(workspace.root, strict=True) as aw:
        served = [aw.compose(messages, tools=star_logs.tools()).contexts for messages in requests]
    arms = {"Afterword": [(own, labels[own[0].sources[0]] if own else None) for own in served]}
    log = list(steps([dialogue for dialogue, score in scored if score]))
    for arm, key in _BASELINES.items():
        found = harness.nearest([step[:2] for step in log], requests, key, Layout().examples)
        arms[arm] = [([harness.as_example(log[n][:2]) for n in near], log[near[0]][2]) for near in found]
    return arms


def label_of(answer: str, templates: dict[str, str]) -> str:
    """A reply has the label of the logged reply that it is most like."""
    text, calls = calls_written_in(answer)
    if calls:
        return _label_of_calls(calls)
    known, [given] = embedder.queries(list(templates)), embedder.queries([canonical(text)])
    return list(templates.values())[int((known @ given).argmax())]


def _label_of_calls(calls: Sequence[ToolCall]) -> str:
    try:
        return label_of_calls(calls)
    except TypeError:
        return ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--split", default="test", choices=("validation", "test"))
    parser.add_argument("--answers", type=int, default=0, metavar="N", help="corrupt the log, and answer N steps")
    parser.add_argument("--model", default=MEDIUM)
    args = parser.parse_args()
    asked, logged = [step for step in steps(star_logs.split(args.split)) if step[2]], star_logs.split("log")
    scored = corrupted(logged) if args.answers else [(dialogue, 1) for dialogue in logged]
    arms = examples(scored, [messages for messages, _, _ in asked], "corrupted" if args.answers else "clean")
    right = np.array([label for _, _, label in asked])
    print(f"\nThe top example, on {len(asked):,} steps")
    tops = {arm: (np.array([label for _, label in own]) == right) * 1.0 for arm, own in arms.items()}
    print_comparison(tops, [*_BASELINES])
    if rows := random.Random(0).sample(range(len(asked)), len(asked))[: args.answers]:
        templates = {
            canonical(action["content"]): label for _, action, label in steps(logged) if label and action["content"]
        }
        better, marks = max(_BASELINES, key=lambda arm: tops[arm].mean()), {}
        for arm in ("Afterword", better):
            requests, shown = [asked[row][0] for row in rows], [arms[arm][row][0] for row in rows]
            given = harness.actions(args.model, requests, shown, _REPLY_TOKENS)
            marks[arm] = (np.array([label_of(answer, templates) for answer in given]) == right[rows]) * 1.0
        print(f"\nThe next action of {args.model}, on {len(rows)} steps")
        print_comparison(marks, [better])


if __name__ == "__main__":
    main()
