"""Servers that tests start on loopback."""

import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@dataclass(frozen=True)
class ChatServer:
    base_url: str
    model: str


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def eventually(condition, seconds=20, pause=0.02):
    """Return the first true result of `condition`."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still false after {seconds} seconds"
        time.sleep(pause)
    return result


@contextmanager
def running(command, url, log, **options):
    """Run `command` for the length of the block, which begins once `url` answers."""
    with log.open("wb") as output, subprocess.Popen(command, stdout=output, stderr=output, **options) as process:

        def answers():
            assert process.poll() is None, log.read_text()
            with suppress(OSError), urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=5):
                return True
            return False

        try:
            eventually(answers, seconds=300, pause=0.1)
            yield process
        finally:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(10)
            process.kill()


@contextmanager
def transformers_server(log):
    port = free_port()
    program = Path(sys.executable).with_name("transformers")
    command = [program, "serve", CHAT_MODEL, "--host", "127.0.0.1", "--port", str(port), "--device", "cpu"]
    with running(command, f"http://127.0.0.1:{port}/health", log):
        yield ChatServer(f"http://127.0.0.1:{port}/v1", CHAT_MODEL)
