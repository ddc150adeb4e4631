"""tau-bench, split by task: what examples must never teach, and how much of each prompt a provider can cache."""

import gzip
import json
import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from os.path import commonprefix
from statistics import fmean

import afterword
from afterword.core.contexts import Context
from afterword.core.messages import Message
from afterword.core.tool_calls import calls_of, name_of
from afterword.retrieval.composer import render
from afterword.settings.layout import Layout
from benchmarks.common import DATA
from benchmarks.learning.harness import learn, new_workspace

_LOGGED_TASKS = 38
_EFFECTS = {
    "cancel_reservation": r"successfully cancell?ed|has been cancell?ed",
    "book_reservation": r"successfully booked|has been booked",
    "update_reservation": r"successfully (updated|upgraded|changed|added)|has been (updated|upgraded|changed)",
    "send_certificate": r"certificate.{0,40}has been (issued|sent|added)",
    "transfer_to_human": r"have transferred you|been transferred",
}


def requests(messages: list[Message]) -> Iterator[tuple[list[Message], Message]]:
    return ((messages[:place], said) for place, said in enumerate(messages) if said["role"] == "assistant")


def claims_without_call(example: Context) -> bool:
    claimed = (tool for tool, words in _EFFECTS.items() if re.search(words, example.response or ""))
    return any(tool not in example.text for tool in claimed)


def reusable(own: Sequence[list[Message]], sent: Sequence[list[Message]]) -> tuple[int, int]:
    """Of one episode: the characters of the app's own requests that repeat the start of the call before, and all."""
    texts = ["".join(map(json.dumps, messages)) for messages in sent]
    repeated = sum(len(commonprefix(pair)) for pair in pairwise(texts))  # noqa: RUF071
    return repeated, sum(len("".join(map(json.dumps, messages))) for messages in own)


def main() -> None:
    with gzip.open(DATA / "tau_bench_airline" / "gpt-4o-airline.json.gz") as file:
        runs = {f"{run['task_id']}-{run['trial']}": run for run in json.load(file)}
    logged = {name: run for name, run in runs.items() if run["task_id"] < _LOGGED_TASKS}
    workspace = new_workspace("tau-bench", "")
    rows = [{"id": name, "messages": run["traj"], "score": run["reward"]} for name, run in logged.items()]
    print(*learn(workspace, rows, 0).lines(), sep="\n")
    names = {name_of(call) for run in runs.values() for said in run["traj"] for call in calls_of(said)}
    tools = [{"type": "function", "function": {"name": name}} for name in sorted(names)]
    episodes = [list(requests(run["traj"])) for name, run in runs.items() if name not in logged]
    with afterword.load(workspace.root, strict=True) as aw:
        prompts = [[aw.compose(messages, tools=tools) for messages, _ in episode] for episode in episodes]
        pool = aw.versions.lineup.current.retriever.indexes["example"].contexts
        shared = [example for example in pool if not example.scope.session_id]
    failed_only = [e for e in shared if not any(logged[name.partition(":")[0]]["reward"] for name in e.sources)]
    print(f"\n{len(shared)} shared examples, {sum(bool(e.tool_calls) for e in shared)} of them calls")
    print(f"claim an effect without its call: {sum(map(claims_without_call, shared))}")
    print(f"rest on failed episodes alone: {len(failed_only)}")
    text = " ".join(f"{example.text} {example.action}" for example in shared)
    private = {run["info"]["task"]["user_id"] for run in logged.values()}
    private |= {part.title() for name in private for part in name.split("_")[:2]}
    private |= set(re.findall(r'"(?:reservation_id|email|dob|address1)\\": \\"([^\\]+)', json.dumps(rows)))
    shown = sorted(private & set(re.findall(r"[-@.\w]+", text)))
    print(f"customers' names, ids and details shown: {shown} of {len(private)}")
    pairs = [
        (p, action)
        for own, episode in zip(prompts, episodes, strict=True)
        for p, (_, action) in zip(own, episode, strict=True)
    ]
    moves = [
        ([*map(name_of, p.contexts[0].tool_calls)] if p.contexts else None) == [*map(name_of, calls_of(a))]
        for p, a in pairs
    ]
    print(f"the top example calls the same tools, or none: {fmean(moves):.3f} of {len(moves)} steps")
    own = [[messages for messages, _ in episode] for episode in episodes]
    before = Layout(keep_prefix=False)
    arms = {
        "no Afterword": own,
        "Afterword": [[prompt.messages for prompt in episode] for episode in prompts],
        "keep_prefix = false": [
            [render(p.request.messages, p.contexts, before) for p in episode] for episode in prompts
        ],
    }
    for arm, sent in arms.items():
        repeated, total = map(sum, zip(*map(reusable, own, sent), strict=True))
        print(f"reusable prefix, {arm}: {repeated / total:.3f}")


if __name__ == "__main__":
    main()
