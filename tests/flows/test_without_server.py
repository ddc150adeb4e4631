"""`afterword optimize` where no Prefect server is configured."""

import subprocess
import sys
import time
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from afterword.core.errors import ModelUnavailableError
from afterword.flows import optimize, tasks
from afterword.tasks.credit.summary import CreditSummary
from afterword.tasks.release.summary import OptimizeSummary
from afterword.tasks.release.unchanged import unless_unchanged
from afterword.tasks.run import recorded_run
from tests.support.app import rated
from tests.support.shortcuts import kept_open
from tests.support.workspaces import ROOT, Result

pytestmark = pytest.mark.fast


@pytest.fixture
def learns(app):
    """Whether a run gets as far as learning, for which a recorded run that does `meanwhile` stands in."""

    def run_once(asked=0, meanwhile=lambda: None, **found):
        learned = []

        def learn():
            with recorded_run(app.workspace, "optimize") as run:
                learned.append(meanwhile())
            return OptimizeSummary(0, run.id, **{"status": "published", "report": app.workspace.reports, **found})

        unless_unchanged(app.workspace, asked, learn)
        return bool(learned)

    with kept_open(app.workspace):
        yield run_once


def grow(folder):
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "file").open("a") as file:
        file.write("more")


def other_run(app):
    with recorded_run(app.workspace, "ingest"):
        pass


@pytest.mark.slow
def test_a_repeated_run_is_recorded_without_loading_what_learns(app, cli):
    app.log(rated(3))
    first = cli("optimize", "--budget", 0, "--json").json
    code = (
        "import sys; from afterword.cli.main import main; main(sys.argv[1:]);"
        "sys.exit(' '.join({'prefect', 'polars', 'scipy', 'faiss'} & sys.modules.keys()) or None)"
    )
    arguments = ["optimize", "--budget", "0", "--json", "--workspace", app.workspace.root]
    done = subprocess.run([sys.executable, "-c", code, *arguments], cwd=ROOT, capture_output=True, text=True)
    second = Result(done.returncode, done.stdout, done.stderr).json

    assert (first["status"], second["status"]) == ("published", "unchanged")
    assert (second["serving"], second["cases"], second["report"]) == ("v0001", 12, first["report"])
    recorded = app.sql("select id, status from runs where command = 'optimize' order by started_at")
    assert recorded == [(first["run_id"], "done"), (second["run_id"], "done")]


def test_any_change_makes_the_next_run_read_the_log(app, learns):
    assert (learns(), learns(), learns()) == (True, False, False)
    for name in ("inbox", "overlay", "decisions", "artifacts", "reports"):
        grow(getattr(app.workspace, name))
        assert learns(), name
    other_run(app)
    assert learns()
    app.configure("[composer]\nexamples = 2\n")
    assert (learns(), learns(), learns(asked=1)) == (True, False, True)


def test_what_arrives_during_a_run_is_not_passed_over_by_the_next(app, learns):
    assert learns(meanwhile=lambda: grow(app.workspace.inbox))
    assert learns(meanwhile=lambda: other_run(app))
    with ExitStack() as earlier:
        earlier.enter_context(recorded_run(app.workspace, "ingest"))
        assert learns(meanwhile=earlier.close)
    assert (learns(), learns()) == (True, False)


def test_a_run_that_may_have_left_work_is_followed_by_a_whole_one(app, learns):
    open_window = CreditSummary(1, 0, {}, [SimpleNamespace(pending=1)])
    assert all([learns(status="stored"), learns(daily_cap_reached=True), learns(credit=open_window)])
    assert (learns(), learns()) == (True, False)
    app.configure("[rewards]\ntool_function = 'tools.py:grade'\n")
    assert (learns(), learns()) == (True, True)


@pytest.mark.parametrize(("fault", "tries"), [(ModelUnavailableError("Down.", "Wait."), 3), (PermissionError(), 1)])
def test_a_step_is_tried_three_times_unless_the_fault_is_the_users(app, cli, monkeypatch, fault, tries):
    calls = []

    def drain_inbox(run):
        calls.append(run)
        raise fault

    grow(app.workspace.inbox)
    monkeypatch.setattr(tasks, "RETRY_DELAYS", [0.0, 0.0])
    monkeypatch.setattr(tasks, "drain_inbox", tasks.task(drain_inbox))
    assert (cli("optimize").code, len(calls)) == (1, tries)


def test_a_run_ends_at_its_flows_timeout(app, cli, monkeypatch):
    grow(app.workspace.inbox)
    monkeypatch.setattr(optimize.optimize_flow, "timeout_seconds", 0.5)
    monkeypatch.setattr(optimize, "optimize", lambda *_, **__: time.sleep(600))
    result = cli("optimize")
    assert (result.code, "timed out" in result.err) == (1, True)
