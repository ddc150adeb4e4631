import os
import shutil
import subprocess
import sys

import httpx2
import pytest

import afterword
import afterword.flows  # Turns Prefect's telemetry off, here and in every process started from here.
from afterword.core.errors import InputError
from afterword.tasks.release.report.stage import find_report
from tests.support.servers import eventually, free_port, running
from tests.support.workspaces import ROOT

PREFECT = [sys.executable, "-m", "prefect"]


@pytest.fixture
def prefect_env(tmp_path, workspace):
    """The environment of a machine with a Prefect server on loopback, whose clock starts no runs."""
    port = free_port()
    env = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")} | {
        "PREFECT_HOME": str(tmp_path / "prefect"),
        "PREFECT_API_URL": f"http://127.0.0.1:{port}/api",
        "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
        "PREFECT_SERVER_UI_ENABLED": "false",
        "AFTERWORD_WORKSPACE": str(workspace.root),
    }
    command = [*PREFECT, "server", "start", "--host", "127.0.0.1", "--port", str(port), "--no-services"]
    with running(command, f"{env['PREFECT_API_URL']}/health", tmp_path / "server.log", env=env):
        yield env


def test_a_worker_runs_the_deployments_of_prefect_yaml_away_from_the_checkout(app, prefect_env, tmp_path):
    from prefect.workers.process import ProcessWorker

    def prefect(*arguments):
        done = subprocess.run([*PREFECT, *arguments], cwd=tmp_path, env=prefect_env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr

    def post(path, **body):
        return (
            httpx2.post(f"{prefect_env['PREFECT_API_URL']}/{path}", json=body, timeout=60, trust_env=False)
            .raise_for_status()
            .json()
        )

    with afterword.load(app.workspace.root, strict=True) as aw:
        aw.feedback(aw.record(aw.compose("I forgot my PIN"), "cards"), correction="pin", trusted=True)
    shutil.copy(ROOT / "prefect.yaml", tmp_path)
    # `prefect work-pool create` would have the server fetch a list of worker types from the internet.
    post(
        "work_pools/", name="afterword", type="process", base_job_template=ProcessWorker.get_default_base_job_template()
    )

    prefect("--no-prompt", "deploy", "--all")

    deployed = {deployment["name"]: deployment for deployment in post("deployments/filter")}
    crons = {name: deployment["schedules"][0]["schedule"]["cron"] for name, deployment in deployed.items()}
    assert crons == {"frequent": "*/15 * * * *", "nightly": "7 2 * * *"}
    assert [deployment["global_concurrency_limit"]["limit"] for deployment in deployed.values()] == [1, 1]
    del prefect_env["AFTERWORD_WORKSPACE"]
    nightly, frequent = (
        post(f"deployments/{deployed[name]['id']}/create_flow_run") for name in ("nightly", "frequent")
    )

    prefect("worker", "start", "--pool", "afterword", "--run-once")

    runs = post("flow_runs/filter")
    assert {nightly["id"], frequent["id"]} < {run["id"] for run in runs}
    assert {run["state"]["type"] for run in runs} == {"COMPLETED"}, [run["state"]["message"] for run in runs]
    assert app.answer("I forgot my PIN again") == "pin"
    summaries = {artifact["key"]: artifact["data"] for artifact in post("artifacts/filter")}
    assert {"    status: published", "    version: v0001"} <= set(summaries["afterword-nightly"].splitlines())
    [report] = app.workspace.reports.iterdir()
    assert "<h1>Published v0001.</h1>" in report.read_text()
    report.unlink()
    assert "<h1>Published v0001.</h1>" in find_report(app.workspace).read_text()
    eventually(lambda: any("Curating examples" in line["message"] for line in post("logs/filter")), seconds=5)


def test_a_deployment_does_not_make_an_empty_workspace_in_the_workers_scratch_folder(tmp_path, monkeypatch):
    from afterword.flows.runs import open_run

    monkeypatch.setenv("PREFECT__RUNTIME__DEPLOYMENT__ID", "some-deployment")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="AFTERWORD_WORKSPACE"), open_run("", "ingest"):
        pass
    assert list(tmp_path.iterdir()) == []
