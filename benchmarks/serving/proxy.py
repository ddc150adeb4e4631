"""The proxy beside a bare relay on the same stack and LiteLLM's proxy, taking turns against a stub upstream.

Only Afterword composes a prompt and records the call. Each server is one process.
"""

import argparse
import http.client
import json
import os
import secrets
import shutil
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil

from benchmarks.serving import corpus
from benchmarks.serving.network import python
from tests.support.servers import free_port, running

CONNECTIONS, WARM_UP = 16, 48
KEY = f"sk-{secrets.token_hex(24)}"
# It answers at once, so that all the time is the proxies'.
MODEL = """
import json
from http.server import ThreadingHTTPServer
from socketserver import StreamRequestHandler

choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": "An answer."}}
usage = {"prompt_tokens": 9, "completion_tokens": 3, "total_tokens": 12}
body = json.dumps(dict(id="c", object="chat.completion", created=1, model="m", choices=[choice], usage=usage))
head = ["HTTP/1.1 200 OK", "content-type: application/json", f"content-length: {len(body)}"]
ANSWER = "\\r\\n".join([*head, "", body]).encode()

class Handler(StreamRequestHandler):
    def handle(self):
        length = 0
        for line in self.rfile:
            if line.lower().startswith(b"content-length:"):
                length = int(line[15:])
            elif line == b"\\r\\n":
                self.rfile.read(length)
                self.wfile.write(ANSWER)

ThreadingHTTPServer.request_queue_size = 128
server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
print(json.dumps({"url": f"http://127.0.0.1:{server.server_port}"}), flush=True)
server.serve_forever()
"""
RELAY = """
import argparse, sys
import httpx2
from fastapi import FastAPI, Request, Response
from afterword.cli.listening import listen

app, client = FastAPI(), httpx2.AsyncClient(limits=httpx2.Limits(max_connections=1000, max_keepalive_connections=100))

@app.post("/v1/chat/completions")
async def relay(request: Request):
    answer = await client.post(f"{sys.argv[1]}/chat/completions", content=await request.body())
    return Response(answer.content, answer.status_code, media_type="application/json")

listen(app, argparse.Namespace(host="127.0.0.1", port=0, json=True, verbose=False), str)
"""
# Without these, LiteLLM fetches them from the internet.
BUNDLED = ("MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "AUTOROUTER_PRESETS", "BLOG_POSTS", "POLICY_TEMPLATES")


@dataclass
class Server:
    pid: int
    url: str

    def call_each(self, queries: list[str]) -> list[float]:
        """One after another, on one connection. Returns each call's seconds."""
        connection, seconds = http.client.HTTPConnection(self.url.removeprefix("http://")), []
        headers = {"authorization": f"Bearer {KEY}", "content-type": "application/json"}
        for query in queries:
            body = json.dumps({"model": "m", "messages": [{"role": "user", "content": query}]}).encode()
            started = time.perf_counter()
            connection.request("POST", "/v1/chat/completions", body, headers)
            assert b"An answer." in (answer := connection.getresponse().read()), answer
            seconds.append(time.perf_counter() - started)
        connection.close()
        return seconds

    def load(self, queries: list[str]) -> tuple[float, float]:
        """Requests a second, and a second of the server's processor time."""
        before, started = self._processor_seconds(), time.perf_counter()
        with ThreadPoolExecutor(CONNECTIONS) as pool:
            list(pool.map(self.call_each, (queries[start::CONNECTIONS] for start in range(CONNECTIONS))))
        return len(queries) / (time.perf_counter() - started), len(queries) / (self._processor_seconds() - before)

    def _processor_seconds(self) -> float:
        own = psutil.Process(self.pid)
        return sum(sum(process.cpu_times()[:2]) for process in (own, *own.children(recursive=True)))


def start_python(stack: ExitStack, *arguments: object) -> Server:
    process, greeting = stack.enter_context(python(*arguments))
    return Server(process.pid, json.loads(greeting)["url"])


def start_litellm(stack: ExitStack, program: str, upstream: str, folder: Path) -> Server:
    model = {"model_name": "m", "litellm_params": {"model": "openai/m", "api_base": upstream, "api_key": "none"}}
    (config := folder / "litellm.yaml").write_text(json.dumps({"model_list": [model]}))
    environment = os.environ | {f"LITELLM_LOCAL_{name}": "True" for name in BUNDLED}
    environment |= {"LITELLM_TELEMETRY_DISABLED": "True", "LITELLM_MASTER_KEY": KEY, "LITELLM_LOG": "ERROR"}
    environment |= {"LITELLM_MODE": "PRODUCTION", "no_proxy": "127.0.0.1"}
    url = f"http://127.0.0.1:{(port := free_port())}"
    command = [program, "--config", config, "--host", "127.0.0.1", "--port", str(port)]
    started = running(command, f"{url}/health/liveliness", folder / "litellm.log", env=environment, cwd=folder)
    return Server(stack.enter_context(started).pid, url)


def report(rates: dict[str, np.ndarray]) -> None:
    """Each has a row a round. Ratios are taken within a round, and given as their median and range."""
    for name, own in rates.items():
        by_clock, by_processor = np.median(own, axis=0)
        print(f"{name}: {by_clock:.0f} requests a second, {1000 / by_processor:.2f} ms of processor time each")
    for name in list(rates)[1:]:
        for clock, ratios in zip(("the clock", "processor time"), (rates["Afterword"] / rates[name]).T, strict=True):
            print(f"Afterword / {name} by {clock}: {np.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--litellm", metavar="PROGRAM", help="the `litellm` of an environment with litellm[proxy]")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--requests", type=int, default=480, help="for each server in each round; 2,500 in all at most")
    args = parser.parse_args()
    queries = corpus.queries()[1]
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        shutil.copytree(corpus.workspace_of(corpus.REAL) / "artifacts", folder / "artifacts")
        model = start_python(stack, "-c", MODEL)
        options = ["--port", 0, "--upstream", upstream := f"{model.url}/v1", "--workspace", folder, "--json"]
        servers = {
            "Afterword": start_python(stack, "-m", "afterword", "serve", *options),
            "bare relay": start_python(stack, "-c", RELAY, upstream),
        } | ({"LiteLLM": start_litellm(stack, args.litellm, upstream, folder)} if args.litellm else {})
        for server in servers.values():
            server.load(queries[-WARM_UP:])
        rounds = [queries[number * args.requests :][: args.requests] for number in range(args.rounds)]
        rates = np.array([[server.load(asked) for server in servers.values()] for asked in rounds])
        report(dict(zip(servers, rates.swapaxes(0, 1), strict=True)))
        single = queries[-WARM_UP - 100 : -WARM_UP]
        direct, *others = (statistics.median(server.call_each(single)) for server in (model, *servers.values()))
        for name, seconds in zip(servers, others, strict=True):
            print(f"{name} adds {1000 * (seconds - direct):.1f} ms to a single call, at the median")
        events = [json.loads(line) for path in folder.glob("inbox/*.jsonl") for line in path.read_bytes().splitlines()]
        assert sum(len(event["contexts"]) == 4 for event in events) == WARM_UP + len(single) + sum(map(len, rounds))


if __name__ == "__main__":
    main()
