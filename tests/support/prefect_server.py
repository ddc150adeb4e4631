"""One real Prefect server on loopback for all the tests of flows, and what they ask of its API."""

import os
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import httpx2
import pytest

from tests.support.servers import eventually, free_port, running

# They poll, and the scheduler would start runs by the clock. Those that record events and task runs stay on.
_IDLE_SERVICES = ("SCHEDULER", "LATE_RUNS", "FOREMAN", "PAUSE_EXPIRATIONS", "CANCELLATION_CLEANUP", "TRIGGERS")
_PAGE = 200


@dataclass(frozen=True)
class PrefectServer:
    url: str
    home: Path

    def post(self, path, **body):
        return httpx2.post(f"{self.url}/{path}", json=body, timeout=60, trust_env=False).raise_for_status().json()

    def flow_runs(self, workspace):
        """The oldest first."""
        tagged = {"tags": {"all_": [f"workspace:{workspace.root.name}"]}}
        runs = self.post("flow_runs/filter", flow_runs=tagged, sort="START_TIME_ASC")
        return [run for run in runs if run["parameters"].get("workspace") == str(workspace.root)]

    def task_runs(self, flow_run):
        """The server records them a little later than they happen."""
        found, of_run = [], {"id": {"any_": [flow_run["id"]]}}
        for offset in count(0, _PAGE):
            found += self.post("task_runs/filter", flow_runs=of_run, offset=offset, limit=_PAGE)
            if len(found) < offset + _PAGE:
                break
        return [run | {"step": run["name"].rpartition("-")[0]} for run in found]

    def steps(self, flow_run, *, until):
        """Its task runs, once the one named `until` and all before it are recorded as ended."""

        def recorded():
            runs = self.task_runs(flow_run)
            ended = all(run["state_type"] in ("COMPLETED", "FAILED") for run in runs)
            return ended and until in {run["step"] for run in runs} and runs

        return eventually(recorded, seconds=60, pause=0.5)

    def stored(self):
        """Every byte of its database and its log."""
        return b"".join(path.read_bytes() for path in self.home.rglob("*") if path.is_file())

    @contextmanager
    def connected(self):
        """Flows in this process, and in those that it starts, report here for the length of the block."""
        from prefect.events.worker import EventsWorker
        from prefect.logging.handlers import APILogWorker
        from prefect.settings import PREFECT_API_URL, temporary_settings

        with pytest.MonkeyPatch.context() as patch, temporary_settings({PREFECT_API_URL: self.url}):
            patch.setenv("PREFECT_API_URL", self.url)
            patch.setenv("PREFECT_HOME", str(self.home))
            try:
                yield self
            finally:
                APILogWorker.drain_all()
                EventsWorker.drain_all()


@contextmanager
def serving_prefect(home):
    import afterword.flows  # noqa: F401 (it turns Prefect's telemetry off, also in the processes started from here)

    port = free_port()
    url = f"http://127.0.0.1:{port}/api"
    env = os.environ | {"PREFECT_HOME": str(home), "PREFECT_API_URL": url, "PREFECT_SERVER_UI_ENABLED": "false"}
    env |= {f"PREFECT_SERVER_SERVICES_{name}_ENABLED": "false" for name in _IDLE_SERVICES}
    env |= {f"PREFECT_SERVER_SERVICES_{name}_FLUSH_INTERVAL": "1" for name in ("EVENT_PERSISTER", "TASK_RUN_RECORDER")}
    command = [sys.executable, "-m", "prefect", "server", "start", "--host", "127.0.0.1", "--port", str(port)]
    with running(command, f"{url}/health", home / "log", env=env):
        yield PrefectServer(url, home)


@pytest.fixture(scope="session")
def prefect_server(tmp_path_factory):
    with serving_prefect(tmp_path_factory.mktemp("prefect")) as server:
        yield server


@pytest.fixture
def prefect(prefect_server):
    with prefect_server.connected():
        yield prefect_server
