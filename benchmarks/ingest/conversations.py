"""Time each stage on one conversation of growing length, beside another checkout as the baseline.

python -m benchmarks.ingest.conversations [--turns 300 1000 10000] [--baseline CHECKOUT] [--agent]

Every stage is a process of its own, so that its peak memory is its own. Imports are not timed.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

_MOST_SECONDS = 300
_WORDS = "the order was sent to the warehouse and will arrive within five working days "


def chat(turns: int, *, agent: bool) -> Iterator[dict[str, Any]]:
    """Short turns have about 170 bytes. An agent's steps have a tool result of 7 KB."""
    yield {"role": "system", "content": "You help the customers of a shop."}
    for turn in range(turns):
        if agent and turn:
            yield {"role": "tool", "tool_call_id": f"c{turn - 1}", "content": f"{turn} {_WORDS * 90}"}
        else:
            yield {"role": "user", "content": f"Where is my order number {turn}?"}
        call = {"id": f"c{turn}", "type": "function", "function": {"name": "look", "arguments": f'{{"page":{turn}}}'}}
        yield {"role": "assistant", "content": f"Order {turn} has left."} | ({"tool_calls": [call]} if agent else {})


def stages(folder: Path) -> dict[str, Callable[[], object]]:
    import great_expectations  # noqa: F401

    import afterword
    from afterword.storage.workspace import Workspace
    from afterword.tasks.credit.stage import assign_credit
    from afterword.tasks.ingest.stage import drain_inbox, ingest_paths
    from afterword.tasks.ops.forget.erasure import Request
    from afterword.tasks.ops.forget.stage import forget
    from afterword.tasks.run import Run, recorded_run
    from afterword.tasks.warehouse.export import write_views
    from afterword.tasks.warehouse.steps import load_steps

    def in_run(name: str, stage: Callable[[Run], object]) -> Callable[[], None]:
        def timed() -> None:
            with recorded_run(Workspace(folder / name), "benchmark") as run:
                assert not getattr(stage(run), "errors", None)

        return timed

    def on_warehouse(run: Run, read: Callable[[Any], object]) -> None:
        with run.warehouse() as db:
            assert read(db)

    def record() -> None:
        messages = json.loads((folder / "log.jsonl").read_bytes())["messages"]
        (folder / "app").mkdir()
        with afterword.load(folder / "app") as app:
            for end in range(2, len(messages), 2):
                prompt = app.compose(messages[:end], session_id="s")
                app.record(prompt, messages[end]["content"], metadata={"tool_calls": messages[end].get("tool_calls")})

    return {
        "ingest": in_run("file", lambda run: ingest_paths(run, [folder / "log.jsonl", folder / "scores.jsonl"])),
        "credit": in_run("file", assign_credit),
        "cases": in_run("file", lambda run: on_warehouse(run, lambda db: load_steps(db, 100_000))),
        "export": in_run("file", lambda run: on_warehouse(run, lambda db: write_views(db, folder / "out", text=True))),
        "forget": in_run("file", lambda run: forget(run, Request("interaction", ["c:1"]))),
        "record": record,
        "drain": in_run("app", drain_inbox),
    }


# What each stage leaves on the disk.
_WRITTEN = {
    "ingest": "file/warehouse.duckdb",
    "export": "out/*",
    "record": "app/inbox/*",
    "drain": "app/warehouse.duckdb",
}


def measure(stage: str, folder: Path, checkout: Path) -> str | None:
    command = [sys.executable, __file__, "--measure", stage, str(folder)]
    try:
        done = subprocess.run(
            command,
            env=os.environ | {"PYTHONPATH": str(checkout)},
            capture_output=True,
            text=True,
            timeout=_MOST_SECONDS,
        )
    except subprocess.TimeoutExpired:
        print(f"  {stage}: stopped after {_MOST_SECONDS} s")
        return None
    if done.returncode:
        print(
            f"  {stage}: failed, {next((x for x in done.stderr.splitlines()[::-1] if 'Error' in x), done.returncode)}"
        )
        return None
    size = sum(path.stat().st_size for path in folder.glob(_WRITTEN[stage])) if stage in _WRITTEN else 0
    return done.stdout.strip() + (f", wrote {size / 1e6:,.1f} MB" if size else "")


def one_length(turns: int, checkout: Path, chains: list[list[str]], *, agent: bool) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        size = (folder / "log.jsonl").write_text(json.dumps({"id": "c", "messages": list(chat(turns, agent=agent))}))
        scores = ({"interaction_id": f"c:{turn + 1}", "score": turn % 2} for turn in range(turns))
        (folder / "scores.jsonl").write_text("".join(json.dumps(score) + "\n" for score in scores))
        print(f"{checkout.name}, {turns:,} turns, {size / 1e6:,.2f} MB", flush=True)
        for chain in chains:
            for stage in chain:
                if not (result := measure(stage, folder, checkout)):
                    break
                print(f"  {stage}: {result}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, nargs="+", default=[300, 1000, 10_000])
    parser.add_argument("--baseline", type=Path, help="a checkout of another release")
    parser.add_argument("--agent", action="store_true", help="tool calls with long results, in place of short turns")
    parser.add_argument("--no-app", action="store_true", help="leave out recording and draining")
    parser.add_argument("--measure", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.measure:
        stage = stages(Path(args.measure[1]))[args.measure[0]]
        began = time.process_time()
        stage()
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(f"{time.process_time() - began:,.1f} s of CPU, peak {peak:,.0f} MB")
        return
    chains = [["ingest", "credit", "cases", "export", "forget"], [] if args.no_app else ["record", "drain"]]
    for turns in args.turns:
        for checkout in filter(None, (Path(__file__).parents[2], args.baseline)):
            one_length(turns, checkout.resolve(), chains, agent=args.agent)


if __name__ == "__main__":
    main()
