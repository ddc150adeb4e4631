import json
import subprocess
import sys
import time
from dataclasses import replace

import pytest

from afterword.tasks.models.backend import Request
from afterword.tasks.release import publish, storing
from afterword.tasks.release.versions import stored_versions
from afterword.tasks.run import recorded_run
from tests.support.app import rated
from tests.support.workspaces import ROOT


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it forks after importing native libraries")
def test_the_run_after_a_kill_or_a_full_disk_ends_as_an_undisturbed_one_does():
    command = [sys.executable, "-m", "benchmarks.operations.crashes", "--kills=3", "--full-disks=1", "--seed=64"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    results = [json.loads(line) for line in done.stdout.splitlines()]
    assert [result["problems"] for result in results] == [[]] * 4, done.stderr
    assert [result["ended"] == "killed" for result in results] == [True, True, True, False]


@pytest.mark.fast
@pytest.mark.parametrize(("module", "record"), [(storing, "keep_version"), (publish, "record_serving")])
def test_a_run_that_dies_between_an_artifact_and_its_record_leaves_no_stray_version(app, monkeypatch, module, record):
    app.log(rated(1))
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(module, record, lambda *_, **__: 1 / 0)
        app.optimize()
    assert app.optimize().serving == "v0001"
    assert stored_versions(app.workspace) == ["v0001"]
    assert app.sql("select version, last_served_at is not null from versions") == [("v0001", True)]


def test_calls_do_not_run_ahead_of_the_cache(app, new_run):
    target = replace(new_run(), budget=100).models.target
    replies = target.backend.generate([Request([{"role": "user", "content": str(n)}], 5) for n in range(40)])
    next(replies)
    time.sleep(0.3)
    assert len(app.endpoint.requests) <= target.settings.concurrency
    assert len(list(replies)) == 39


def test_the_next_command_marks_a_killed_run_as_failed_and_leaves_a_live_one_running(workspace, cli):
    waits = (
        "import sys; from afterword.tasks.run import Workspace, recorded_run\n"
        "with recorded_run(Workspace.locate(sys.argv[1]), 'other'): input('started\\n')"
    )

    def after_a_command():
        with recorded_run(workspace, "next"):
            pass
        return cli("sql", "select command, status, error from runs where command <> 'next' order by 1", "--json").json

    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with (
        recorded_run(workspace, "outer"),
        subprocess.Popen([sys.executable, "-c", waits, workspace.root], cwd=ROOT, **pipes) as other,
    ):
        other.stdout.readline()
        assert [run["status"] for run in after_a_command()] == ["running", "running"]
        other.kill()
        other.wait()
        killed, outer = after_a_command()
    assert (killed["status"], "killed" in killed["error"], outer["status"]) == ("failed", True, "running")
    assert list(workspace.state.glob("run-*")) == []
