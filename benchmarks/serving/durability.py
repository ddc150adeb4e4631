"""Eight processes record 100,000 events while versions are published and one process is killed.

A process acknowledges an event by printing its id after the call has returned. Linux only.
"""

import json
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np

from afterword.storage.workspace import Workspace
from benchmarks.common import afterword
from benchmarks.serving import corpus

PROCESSES, EVENTS = 8, 100_000
# Of five events, four are interactions and one is feedback. One query in fifty is a new one to embed and search.
WORKER = """
import dataclasses, json, os, sys, time
import afterword

aw, name, count = afterword.load(sys.argv[1], strict=True), sys.argv[2], int(sys.argv[3])
for number in range(count):
    if number % 50 == 0:
        prompt = aw.compose(f"Where is card {number}?", user_id=name)
    own = dataclasses.replace(prompt, id=f"aw_{name}-{number}")
    started = time.perf_counter()
    if number % 5 == 4:
        aw.feedback(f"aw_{name}-{number - 1}", score=0 if number % 500 == 4 else 0.7, comment=own.id)
    else:
        aw.record(own, "An answer.")
    os.write(1, f"{own.id} {prompt.version} {time.perf_counter() - started}\\n".encode())
"""


def start(workspace: Workspace, name: str, count: int) -> tuple[subprocess.Popen, Path]:
    receipts = workspace.root / f"{name}.acknowledged"
    with receipts.open("wb") as file:
        return subprocess.Popen([sys.executable, "-c", WORKER, workspace.root, name, str(count)], stdout=file), receipts


def acknowledged(path: Path) -> list[list[str]]:
    return [line.split() for line in path.read_text().split("\n")[:-1]]


def report(where: str, ids: Counter, wanted: set[str]) -> None:
    doubled = sum(count > 1 for count in ids.values())
    print(f"{where}: {ids.total():,} events, {len(wanted - ids.keys())} lost, {doubled} doubled")


def run(workspace: Workspace) -> None:
    corpus.publish(workspace, 1000)
    share, started = EVENTS // PROCESSES, time.monotonic()
    workers = [start(workspace, f"w{number}", share) for number in range(PROCESSES)]
    victim, receipts = workers[0]
    while len(acknowledged(receipts)) < share // 10:
        time.sleep(0.02)
    victim.kill()
    victim.wait()
    workers.append(start(workspace, "replacement", share - len(acknowledged(receipts))))
    rounds = 0
    while any(process.poll() is None for process, _ in workers):
        corpus.publish(workspace, 1000)
        rounds += 1
        if rounds % 2 == 0:
            afterword(workspace.root, "watch", "--once", "--failures", EVENTS)
    rows = [row for _, path in workers for row in acknowledged(path)]
    median, p99 = np.percentile([float(row[2]) for row in rows], [50, 99]) * 1000
    print(
        f"{len(rows):,} acknowledged in {time.monotonic() - started:.0f} s, {len({row[1] for row in rows})} versions;"
        f" exit codes {[process.returncode for process, _ in workers]}; median {median:.3f} ms, p99 {p99:.1f} ms a call"
    )
    wanted = {row[0] for row in rows}
    lines = (line for path in workspace.inbox.glob("*.jsonl") for line in path.read_bytes().split(b"\n")[:-1])
    report("inbox", Counter(event.get("comment", event["id"]) for event in map(json.loads, lines)), wanted)
    afterword(workspace.root, "watch", "--once", "--failures", EVENTS)
    stored = afterword(workspace.root, "sql", "select id from interactions union all select comment from outcomes")
    report("warehouse", Counter(row["id"] for row in stored), wanted)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        run(Workspace(Path(folder)))
