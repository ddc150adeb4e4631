import os
import shutil
import subprocess
import sys

import pytest

import afterword
from afterword.core.errors import InputError
from afterword.tasks.release.report.stage import find_report
from tests.support.servers import eventually
from tests.support.workspaces import ROOT

PREFECT = [sys.executable, "-m", "prefect"]


def test_a_worker_runs_the_deployments_of_prefect_yaml_away_from_the_checkout(app, prefect, tmp_path):
    from prefect.workers.process import ProcessWorker

    def command(*arguments, **variables):
        env = os.environ | variables
        done = subprocess.run([*PREFECT, *arguments], cwd=tmp_path, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr

    post = prefect.post
    with afterword.load(app.workspace.root, strict=True) as aw:
        aw.feedback(aw.record(aw.compose("I forgot my PIN"), "cards"), correction="pin", trusted=True)
    shutil.copy(ROOT / "prefect.yaml", tmp_path)
    # `prefect work-pool create` would have the server fetch a list of worker types from the internet.
    post(
        "work_pools/", name="afterword", type="process", base_job_template=ProcessWorker.get_default_base_job_template()
    )

    command("--no-prompt", "deploy", "--all", AFTERWORD_WORKSPACE=str(app.workspace.root))

    deployed = {deployment["name"]: deployment for deployment in post("deployments/filter")}
    crons = {name: deployment["schedules"][0]["schedule"]["cron"] for name, deployment in deployed.items()}
    assert crons == {"frequent": "*/15 * * * *", "nightly": "7 2 * * *"}
    assert [deployment["global_concurrency_limit"]["limit"] for deployment in deployed.values()] == [1, 1]
    nightly, frequent = (
        post(f"deployments/{deployed[name]['id']}/create_flow_run") for name in ("nightly", "frequent")
    )

    command("worker", "start", "--pool", "afterword", "--run-once")

    runs = prefect.flow_runs(app.workspace)
    assert {nightly["id"], frequent["id"]} < {run["id"] for run in runs}
    assert {run["state"]["type"] for run in runs} == {"COMPLETED"}, [run["state"]["message"] for run in runs]
    assert app.answer("I forgot my PIN again") == "pin"
    own = {"flow_run_id": {"any_": [run["id"] for run in runs]}}
    summaries = {artifact["key"]: artifact["data"] for artifact in post("artifacts/filter", artifacts=own)}
    assert {"    status: published", "    version: v0001"} <= set(summaries["afterword-nightly"].splitlines())
    [report] = app.workspace.reports.iterdir()
    [(message,)] = app.sql("select summary ->> 'message' from runs where summary ->> 'status' = 'published' limit 1")
    assert message in report.read_text()
    report.unlink()
    assert message in find_report(app.workspace).read_text()
    eventually(lambda: any(line["name"].startswith("afterword") for line in post("logs/filter", logs=own)))


def test_a_deployment_does_not_make_an_empty_workspace_in_the_workers_scratch_folder(tmp_path, monkeypatch):
    from afterword.flows.runs import open_run

    monkeypatch.setenv("PREFECT__RUNTIME__DEPLOYMENT__ID", "some-deployment")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="AFTERWORD_WORKSPACE"), open_run("", "ingest"):
        pass
    assert list(tmp_path.iterdir()) == []
