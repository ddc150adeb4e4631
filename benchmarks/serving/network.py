"""How soon feedback reaches other processes."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np

import afterword
from benchmarks.serving import corpus

CORRECTIONS = 20
KEY = "the benchmark's trusted key"
FOLLOWER = """
import sys, time
import afterword

aw = afterword.load(sys.argv[1], strict=True)
print(flush=True)
for line in sys.stdin:
    query, correction = line.rstrip("\\n").split("\\t")
    deadline = time.time() + 20
    while aw.compose(query).contexts[0].response != correction:
        assert time.time() < deadline, query
        time.sleep(0.02)
    print(time.time(), flush=True)
"""


@contextmanager
def python(*arguments: object) -> Iterator[tuple[subprocess.Popen, str]]:
    """Yield the process and the first line that it prints."""
    environment = os.environ | {"AFTERWORD_TRUSTED_KEY": KEY, "AFTERWORD_API_KEY": "", "OPENAI_API_KEY": ""}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, *map(str, arguments)], text=True, env=environment, **pipes) as process:
        try:
            yield process, process.stdout.readline()
        finally:
            process.terminate()


def delay(name: str, source: str, queries: list[str]) -> None:
    """From the `feedback` call until the last of three other processes serves the correction."""
    seconds, random = [], np.random.default_rng(0)
    with ExitStack() as stack:
        followers = [stack.enter_context(python("-c", FOLLOWER, source))[0] for _ in range(3)]
        aw = stack.enter_context(afterword.load(source, key=KEY, strict=True))
        for number, query in enumerate(" ".join(query.split()) for query in queries):
            interaction, correction = aw.record(aw.compose(query), "An answer."), f"Correction {number}, {name}."
            time.sleep(random.random() / 2)
            started = time.time()
            aw.feedback(interaction, correction=correction, trusted=True)
            for follower in followers:
                print(f"{query}\t{correction}", file=follower.stdin, flush=True)
            seconds.append(max(float(follower.stdout.readline()) for follower in followers) - started)
    print(f"A correction reaches all {name} in {np.median(seconds):.2f} s (median), at most {max(seconds):.2f} s")


def main() -> None:
    queries = corpus.queries()[1]
    with ExitStack() as stack:
        workspace = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        shutil.copytree(corpus.workspace_of(corpus.REAL) / "artifacts", workspace / "artifacts")
        serve = python("-m", "afterword", "serve", "--port", 0, "--workspace", workspace, "--json")
        proxy = json.loads(stack.enter_context(serve)[1])["url"]
        delay("local processes", str(workspace), queries[:CORRECTIONS])
        delay("replicas", proxy, queries[CORRECTIONS : 2 * CORRECTIONS])


if __name__ == "__main__":
    main()
