"""A Ray cluster and an S3-compatible store, neither of which reaches beyond loopback."""

import os
import secrets
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest

from afterword.tasks.models.export import machine_cache
from tests.support.servers import eventually, free_port
from tests.support.workspaces import ROOT

RAY_ENV = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Keeps Ray on 127.0.0.1, on any system. It is read at import.
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": secrets.token_hex(16),
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "",  # Otherwise the head still reports that statistics are off.
}
_S3_ENV = {
    "AWS_ACCESS_KEY_ID": "dummy",
    "AWS_SECRET_ACCESS_KEY": "dummy-secret",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "AWS_MAX_ATTEMPTS": "1",
}
WORKER_KEY = "sk-only-on-workers"
# `ray start` adds a node only to a cluster that listens on the machine's public address.
_SECOND_NODE = """
import signal, sys
from ray._private.node import Node
from ray._private.parameter import RayParams

options = RayParams(
    gcs_address=sys.argv[1], node_ip_address="127.0.0.1", num_cpus=1, object_store_memory=100_000_000,
    min_worker_port=0, max_worker_port=0, dashboard_agent_listen_port=0, include_dashboard=False,
)
node = Node(options, head=False)
print("Ray runtime started")
signal.pause()
"""


@dataclass(frozen=True)
class Cluster:
    address: str
    client_address: str
    nodes: list[psutil.Process]

    def workers_in(self, task):
        found = []
        for process in (child for node in self.nodes for child in node.children(recursive=True)):
            with suppress(psutil.Error):
                if " ".join(process.cmdline()).startswith(f"ray::{task}"):
                    found.append(process)
        return found


@contextmanager
def ray_cluster(home):
    """Two nodes with a worker each. `home` must be a short path, since it holds sockets."""
    # Without this file the head asks the clouds' metadata addresses where it is, even with statistics off.
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    models = os.environ.get("HF_HOME") or str(Path.home() / ".cache" / "huggingface")
    env = os.environ | RAY_ENV | {"HOME": str(home), "PYTHONPATH": str(ROOT), "OPENAI_API_KEY": WORKER_KEY}
    env |= {"AFTERWORD_CACHE": str(machine_cache()), "HF_HOME": models, "HF_HUB_OFFLINE": "1"}
    env["GRPC_ENABLE_FORK_SUPPORT"] = "0"  # As docs/scale.md advises: an aborted connection takes 40 seconds to fail.
    address, client_port = f"127.0.0.1:{(port := free_port())}", free_port()
    head = [Path(sys.executable).with_name("ray"), "start", "--head", "--block", f"--port={port}", "--num-cpus=1"]
    head += ["--node-ip-address=127.0.0.1", "--include-dashboard=false", "--disable-usage-stats", "--no-monitor"]
    head += [f"--temp-dir={home}", "--object-store-memory=100000000", f"--ray-client-server-port={client_port}"]
    node = [sys.executable, "-c", _SECOND_NODE, address]
    with _ray_node(home / "head", env, head) as first, _ray_node(home / "node", env, node) as second:
        yield Cluster(address, f"ray://127.0.0.1:{client_port}", [first, second])


@contextmanager
def _ray_node(log, env, command):
    with (
        log.open("wb") as output,
        subprocess.Popen(command, stdout=output, stderr=output, env=env | {"PYTHONUNBUFFERED": "1"}) as ray,
    ):
        node = psutil.Process(ray.pid)
        try:
            eventually(lambda: ray.poll() is not None or "Ray runtime started" in log.read_text(), seconds=120)
            assert ray.poll() is None, log.read_text()
            yield node
        finally:
            for process in [*node.children(recursive=True), node] if ray.poll() is None else []:
                with suppress(psutil.Error):
                    process.kill()


class S3:
    """moto's server. `fault(method, path)` may return "down", or "cut" to lose the second half of an answer."""

    def __init__(self):
        from moto.server import DomainDispatcherApplication, create_backend_app
        from werkzeug.serving import make_server

        self._app = DomainDispatcherApplication(create_backend_app)
        self.server = make_server("127.0.0.1", 0, self._answer, threaded=True)
        self.url = f"http://127.0.0.1:{self.server.port}"
        self.requests = []
        self.fault = lambda method, path: None

    def _answer(self, environ, start_response):
        request = environ["REQUEST_METHOD"], environ["PATH_INFO"]
        self.requests.append(request)
        fault = self.fault(*request)
        if fault == "down":
            environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0))
            start_response("503 Service Unavailable", [("Content-Length", "0")])
            return []
        body = b"".join(self._app(environ, start_response))
        return [body[: len(body) // 2] if fault == "cut" else body]


@contextmanager
def s3_server():
    """Every s3:// URL means this server, and still does after the block, when a poller may be finishing."""
    from s3fs import S3FileSystem

    s3 = S3()
    threading.Thread(target=s3.server.serve_forever, args=(0.02,), daemon=True).start()
    os.environ.update(_S3_ENV, AWS_ENDPOINT_URL=s3.url, AWS_ENDPOINT_URL_S3=s3.url)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(S3FileSystem, "retries", 1)
        S3FileSystem.clear_instance_cache()
        try:
            yield s3
        finally:
            s3.server.shutdown()
            s3.server.server_close()
