"""What the proxy adds to a call, how many it takes a second, and how soon feedback reaches other processes."""

import http.client
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np

import afterword
from benchmarks.serving import corpus

CALLS, CONNECTIONS, CORRECTIONS = 1000, 16, 20
KEY = "the benchmark's trusted key"
# It answers at once, so that all the difference is the proxy's.
MODEL = """
import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

BODY = json.dumps({"choices": [{"index": 0, "finish_reason": "stop", "message": {"content": "An answer."}}]}).encode()

class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        self.wfile.write(b"HTTP/1.1 200 OK\\r\\ncontent-length: %d\\r\\n\\r\\n%s" % (len(BODY), BODY))

ThreadingHTTPServer.request_queue_size = 128
server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
print(json.dumps({"url": f"http://127.0.0.1:{server.server_port}"}), flush=True)
server.serve_forever()
"""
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


def call(connection: http.client.HTTPConnection, query: str) -> float:
    body = json.dumps({"model": "m", "messages": [{"role": "user", "content": query}]}).encode()
    started = time.perf_counter()
    connection.request("POST", "/v1/chat/completions", body)
    assert b"An answer." in connection.getresponse().read()
    return time.perf_counter() - started


def connect(url: str) -> http.client.HTTPConnection:
    return http.client.HTTPConnection(url.removeprefix("http://"))


def latency(model: str, proxy: str, queries: list[str]) -> None:
    connections = connect(model), connect(proxy)
    seconds = np.array([[call(connection, query) for connection in connections] for query in queries[: CALLS + 10]])
    for name, (direct, proxied) in zip(
        ("p50", "p99"), np.percentile(seconds[10:], [50, 99], axis=0) * 1000, strict=True
    ):
        print(f"{name}: direct {direct:.2f} ms, through the proxy {proxied:.2f} ms, added {proxied - direct:.2f} ms")


def throughput(url: str, queries: list[str]) -> float:
    def work(start: int) -> None:
        connection = connect(url)
        for query in queries[start::CONNECTIONS]:
            call(connection, query)

    started = time.perf_counter()
    with ThreadPoolExecutor(CONNECTIONS) as pool:
        list(pool.map(work, range(CONNECTIONS)))
    return len(queries) / (time.perf_counter() - started)


def processor_seconds(process: subprocess.Popen) -> float:
    user, system = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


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
        model = json.loads(stack.enter_context(python("-c", MODEL))[1])["url"]
        options = ["--port", 0, "--upstream", f"{model}/v1", "--workspace", workspace, "--json"]
        server, greeting = stack.enter_context(python("-m", "afterword", "serve", *options))
        proxy = json.loads(greeting)["url"]
        latency(model, proxy, queries)
        rest, before = queries[CALLS + 10 :], processor_seconds(server)
        direct, proxied = (throughput(url, rest) for url in (model, proxy))
        print(
            f"The server's processor time: {(processor_seconds(server) - before) / len(rest) * 1000:.1f} ms a request"
        )
        print(f"Requests a second over {CONNECTIONS} connections: direct {direct:.0f}, through the proxy {proxied:.0f}")
        delay("local processes", str(workspace), queries[:CORRECTIONS])
        delay("replicas", proxy, queries[CORRECTIONS : 2 * CORRECTIONS])


if __name__ == "__main__":
    main()
