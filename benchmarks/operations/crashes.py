"""Kill a learning run, or fill its disk, at seeded moments in every stage, and check what the next run makes of it.

Each SQL statement, use of a cache and file write is a moment. A point has recovered if the warehouse opens, the serving
version is whole, the next run ends with the versions, contexts, verdicts and row counts of an undisturbed one, and at
most `concurrency` calls are repeated. Utilities are not compared, since cached calls leave the second run budget for
more pairs. `--disk` names a small file system to fill, such as a tmpfs of 400 MB; without it, a file size limit of zero
stands in.
"""

import argparse
import importlib
import json
import random
import shutil
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from afterword.cli.main import explain
from afterword.flows.optimize import optimize
from afterword.retrieval.artifact import Artifact, current_version
from afterword.serving.events import encoded
from afterword.settings.models import ModelSettings
from afterword.storage.workspace import Workspace
from afterword.tasks.release.versions import stored_versions
from afterword.tasks.run import recorded_run
from afterword.tasks.warehouse.connection import open_snapshot, open_warehouse
from afterword.tasks.warehouse.partitions import flushing
from benchmarks.operations.faults import Trigger, fill, forked, kill, refuse_writes
from tests.support.app import corrected, embeddings, encoder_settings, knows_topics, rated
from tests.support.fake_endpoint import FakeEndpoint, fake_endpoint

BUDGET = 300
IN_FLIGHT = ModelSettings.model_fields["concurrency"].default
_SETTINGS = "[tuning]\nlayout = false\n[instructions]\ncandidates = 2\n"
_TABLES = ("interactions", "outcomes", "rewards", "versions", "servings", "learned_sessions", "failure_clusters")


def reply(request: dict[str, Any]) -> object:
    """An encoder and a model that know each topic. The model follows guidance."""
    rule = 'For anything about a PIN, answer "security".'
    return embeddings(request) if "input" in request else knows_topics(request, rule)


def record(workspace: Workspace, day: int, rows: list[dict[str, Any]]) -> None:
    events = []
    for number, row in enumerate(rows):
        shared = {"v": 1, "id": f"{day}-{number}", "timestamp": f"2026-01-0{day}T10:{number:02}:00Z"}
        events.append({**shared, "event": "interaction", "query": row.pop("query"), "response": row.pop("response")})
        events.append({**shared, "event": "outcome", "interaction_id": shared["id"], "trusted": True, **row})
    workspace.inbox.mkdir(exist_ok=True)
    (workspace.inbox / f"{day}.jsonl").write_bytes(b"".join(map(encoded, events)))


def learn(workspace: Workspace, trigger: Trigger | None = None, budget: int = BUDGET) -> str:
    """Return "done", or the message that the command line would print."""
    if trigger:
        trigger.arm()
    try:
        with recorded_run(workspace, "optimize", budget) as run:
            optimize(run)
    except Exception as error:
        return str(explain(error, "optimize"))
    return "done"


def state(workspace: Workspace) -> dict[str, Any]:
    """Raises unless the warehouse and its snapshot open and the serving version is whole."""
    with open_snapshot(workspace) as db:
        db.execute("select count(*) from interactions")
    with open_warehouse(workspace, holder="check") as db:
        rows = {table: db.execute(f"select count(*) from store.{table}").fetchall()[0][0] for table in _TABLES}
        verdicts = db.execute("select verdict from store.versions").fetchall()
    artifact = Artifact.load(workspace.artifacts / (current_version(workspace) or "none"))
    contexts = sorted(c.id for index in artifact.retriever.indexes.values() for c in index.contexts)
    versions = stored_versions(workspace)
    return {**rows, "verdicts": verdicts, "serving": artifact.folder.name, "stored": versions, "contexts": contexts}


@dataclass
class Trials:
    endpoint: FakeEndpoint
    folder: Path

    def prepare(self) -> None:
        """A workspace that serves one version and has new feedback waiting, and what an undisturbed run makes of it."""
        base = Workspace(self.folder / "base")
        base.root.mkdir()
        base.settings_file.write_text(self.endpoint.settings() + encoder_settings(self.endpoint) + _SETTINGS)
        record(base, 1, rated(3, topics=["cards", "rates", "loans"]))
        forked(lambda: learn(base, budget=0))
        record(base, 2, corrected("pin", 16, "security") + rated(4, skip=3, topics=["cards", "rates", "loans"]))
        workspace, trigger = self._fresh(), Trigger()
        _, self.moments, self.expected, modules = forked(
            lambda: (learn(workspace, trigger), +trigger.counts, state(workspace), list(sys.modules))
        )
        self.calls = len(self._prompts())
        for name in modules:  # What a run imports late is imported here once, for all the forks.
            with suppress(ImportError):
                importlib.import_module(name)

    def points(self, count: int, seed: int) -> list[tuple[str, int, float]]:
        """The stages take turns, in an order that the seed gives."""
        chance = random.Random(seed)
        stages = chance.sample(sorted(self.moments), len(self.moments))
        turns = (stages[number % len(stages)] for number in range(count))
        return [(stage, chance.randrange(self.moments[stage]), 10 ** chance.uniform(-5, -2.5)) for stage in turns]

    def attempt(self, at: tuple[str, int], strike: Callable[[], None]) -> dict[str, Any]:
        workspace = self._fresh()
        self._prompts()
        # A kill at the very last moment needs the pause to arrive.
        ended, _ = forked(lambda: (learn(workspace, Trigger(at, strike)), time.sleep(0.01))) or ("killed", None)
        (self.folder / "filler").unlink(missing_ok=True)
        paid = self._prompts()
        checked = forked(lambda: (state(workspace), learn(workspace), state(workspace)))
        _, resumed, result = checked or (None, "the warehouse or the serving version does not open", self.expected)
        twice = len(paid & self._prompts())
        problems = [resumed] * (resumed != "done") + [f"other {k}" for k in result if result[k] != self.expected[k]]
        problems += [f"{twice} calls were paid twice"] * (twice > IN_FLIGHT)
        problems += ["no remedy in the message"] * (ended not in ("killed", "done") and "disk space" not in ended)
        return {"stage": at[0], "moment": at[1], "ended": ended, "paid_twice": twice, "problems": problems}

    def _prompts(self) -> set[str]:
        """Those sent since the last look, without embeddings and the probe of whether the endpoint can score."""
        sent, self.endpoint.requests = self.endpoint.requests, []
        return {json.dumps(call, sort_keys=True) for call in sent if not call.keys() & {"input", "prompt_logprobs"}}

    def _fresh(self) -> Workspace:
        shutil.rmtree(root := self.folder / "trial", ignore_errors=True)
        return Workspace(shutil.copytree(self.folder / "base", root))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--full-disks", type=int, default=13)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--skip", type=int, default=0, help="go on after this many points of an earlier run")
    parser.add_argument("--disk", type=Path, help="a file system of about 400 MB to work in and fill up")
    parser.add_argument("--partitioned", action="store_true", help="give the warehouse partitions from its first row")
    args = parser.parse_args()
    if args.partitioned:
        flushing.HOT_ROWS = 0
    with fake_endpoint() as endpoint, tempfile.TemporaryDirectory(dir=args.disk) as folder:
        endpoint.reply = reply
        trials = Trials(endpoint, Path(folder))
        trials.prepare()
        print(f"Undisturbed: {trials.calls} calls; moments: {dict(trials.moments)}", file=sys.stderr)
        no_space = partial(fill, Path(folder) / "filler") if args.disk else refuse_writes
        plan = [("kill", point, partial(kill, point[2])) for point in trials.points(args.kills, args.seed)]
        plan += [("full disk", point, no_space) for point in trials.points(args.full_disks, args.seed + 1)]
        tally: Counter[str] = Counter()
        for fault, point, strike in plan[args.skip :]:
            result = trials.attempt(point[:2], strike)
            result["problems"] += ["it was not killed"] * (fault == "kill" and result["ended"] != "killed")
            print(json.dumps({"fault": fault, **result}), flush=True)
            tally[f"{fault}: {'FAILED' if result['problems'] else 'recovered'}"] += 1
    print(dict(tally), file=sys.stderr)
    return any("FAILED" in outcome for outcome in tally)


if __name__ == "__main__":
    sys.exit(main())
