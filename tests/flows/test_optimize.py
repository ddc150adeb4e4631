"""Learning through the real flow, as a Prefect server records it."""

import subprocess
import sys
from collections import Counter
from types import SimpleNamespace

import pytest

from afterword.flows import tasks
from afterword.flows.optimize import optimize_flow
from afterword.storage.workspace import Workspace
from afterword.tasks.warehouse.connection import open_snapshot
from tests.support.app import TOPICS, App, corrected, embeddings, knows_topics, rated
from tests.support.fake_endpoint import Raw, copycat, fake_endpoint
from tests.support.servers import eventually
from tests.support.workspaces import ROOT

BUDGET = 200
LOG = [*corrected("loans", 16, "mortgage desk"), *rated(22, topics=["cards", "pin", "rates"])]
# The split holds the inputs, so Prefect draws their later edges from it.
EDGES = {
    "read inputs": {"index documents"},
    "split holdout": {"read inputs"},
    "curate examples": {"split holdout"},
    "repair failures": {"split holdout", "curate examples"},
    "write instructions": {"split holdout", "curate examples"},
    "choose wording": {"split holdout", "write instructions"},
    "measure utility": {"split holdout", "choose wording"},
    "tune retriever": {"split holdout", "choose wording", "measure utility"},
    "refit": {"split holdout", "tune retriever", "repair failures"},
    "gate": {"split holdout", "tune retriever", "refit"},
    "guide decoding": {"split holdout", "refit"},
    "collect findings": {"repair failures", "write instructions", "measure utility", "guide decoding", "gate"},
    "store": {"split holdout", "collect findings"},
}
MODEL_STEPS = {"write instructions", "measure utility", "gate"}


@pytest.fixture(scope="module")
def learned(prefect_server, tmp_path_factory):
    """One run, in which the endpoint is out of service for the third call of each of `MODEL_STEPS`."""
    folder = tmp_path_factory.mktemp("learned")
    seen = SimpleNamespace(step=None, calls=Counter(), answered=[], runs=None)

    def reply(request):
        seen.calls[seen.step] += 1
        if seen.calls[seen.step] == 3:
            with open_snapshot(app.workspace) as db:
                seen.runs = db.execute("select command, status from runs order by started_at").fetchall()
            return Raw(503, {})
        seen.answered.append(request)
        return knows_topics(request)

    def noting(step, task):
        def call(*arguments):
            seen.step = step
            return task(*arguments)

        return call

    with fake_endpoint() as endpoint, fake_endpoint() as encoder:
        endpoint.reply, encoder.reply = reply, embeddings
        app = App(Workspace(folder), endpoint, folder, encoder)
        app.configure("[instructions]\ncandidates = 2\n")
        app.log(LOG)
        with pytest.MonkeyPatch.context() as patch, prefect_server.connected():
            patch.setattr(tasks, "RETRY_DELAYS", [0.0, 0.0])
            for step in MODEL_STEPS:
                name = step.replace(" ", "_")
                patch.setattr(tasks, name, noting(step, tasks.task(getattr(tasks, name).__wrapped__)))
            summary = optimize_flow(str(folder), BUDGET)
        [flow_run] = prefect_server.flow_runs(app.workspace)
        steps = prefect_server.steps(flow_run, until="update store")
        yield SimpleNamespace(app=app, summary=summary, flow_run=flow_run, steps=steps, **vars(seen))


def test_the_flow_publishes_what_it_learned(learned):
    assert (learned.summary.status, learned.summary.serving) == ("published", "v0001")
    assert learned.flow_run["state_type"] == "COMPLETED"
    assert learned.app.answer("how do I apply for a mortgage") == "mortgage desk"
    assert learned.app.contexts("how do I apply for a mortgage", "instruction")


def test_prefect_has_an_edge_for_each_result_that_a_step_is_given(learned):
    names = {run["id"]: run["step"] for run in learned.steps}
    edges = {
        run["step"]: {names[source["id"]] for sources in run["task_inputs"].values() for source in sources}
        for run in learned.steps
    }
    assert {step: edges[step] for step in EDGES} == EDGES


def test_model_work_is_in_tasks_of_its_own(learned):
    assert {run["step"] for run in learned.steps} >= {"embed", "target calls", "writer calls"}


def test_a_model_step_is_tried_again_after_an_outage_and_no_call_is_paid_twice(learned):
    retried = {run["step"]: run["run_count"] for run in learned.steps if run["run_count"] > 1}
    assert retried == dict.fromkeys(MODEL_STEPS, 2)
    # Whether the endpoint can score is asked once for each try, and not kept.
    paid = Counter(str(request) for request in learned.answered if "prompt_logprobs" not in request)
    assert set(paid.values()) == {1}
    assert len(learned.answered) == learned.summary.calls <= BUDGET
    measurements = learned.app.sql("select context_id, interaction_id from store.utilities")
    assert len(set(measurements)) == len(measurements) == learned.summary.measured > 0


def test_a_flow_run_is_named_after_its_run_and_tagged_with_its_workspace(learned):
    assert learned.flow_run["name"] == f"optimize {learned.summary.run_id}"
    assert set(learned.flow_run["tags"]) == {"afterword", f"workspace:{learned.app.workspace.root.name}"}


def test_the_snapshot_shows_a_run_in_progress(learned):
    assert learned.runs == [("ingest", "done"), ("optimize", "running")]
    with open_snapshot(learned.app.workspace) as db:
        assert db.execute("select distinct status from runs").fetchall() == [("done",)]


def test_no_logged_query_reaches_prefect(learned, prefect_server):
    stored = prefect_server.stored()
    assert learned.summary.run_id.encode() in stored
    assert [query for asked in TOPICS.values() for query in asked if query.encode() in stored] == []


def test_each_verdict_emits_its_event(app, prefect):
    def learn(budget):
        return optimize_flow(str(app.workspace.root), budget).run_id

    def events():
        of_workspace = {"labels": {"prefect.resource.name": str(app.workspace.root)}}
        found = prefect.post("events/filter", filter={"resource": of_workspace, "order": "ASC"})["events"]
        return [(event["event"], event["payload"]["run_id"], event["payload"]["version"]) for event in found]

    app.configure("[gate]\nmin_sessions = 8\n[utility]\nscorer = 'replay'\n")
    app.log(rated(10))
    passed = learn(16)
    app.log(rated(1, skip=10))
    unverified = learn(0)
    app.log([{**row, "query": f"{row['query']} #spoil"} for row in rated(20, skip=11)])
    app.endpoint.reply = lambda request: "derailed" if "#spoil" in str(request["messages"][:-1]) else copycat(request)
    failed = learn(80)

    eventually(lambda: len(events()) >= 3, seconds=60)
    assert events() == [
        ("afterword.gate.passed", passed, "v0001"),
        ("afterword.gate.unverified", unverified, "v0002"),
        ("afterword.gate.failed", failed, None),
    ]


def test_a_fault_that_the_user_must_mend_is_not_retried_and_is_printed_without_a_traceback(app, prefect):
    app.log(rated(10))
    app.endpoint.reply = lambda request: Raw(401, {})
    command = [sys.executable, "-m", "afterword", "optimize", "--workspace", app.workspace.root]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)

    assert (result.returncode, result.stdout) == (1, "")
    assert ("OPENAI_API_KEY" in result.stderr, "Traceback" in result.stderr) == (True, False)
    assert app.sql("select status from runs where command = 'optimize'") == [("failed",)]
    [flow_run] = prefect.flow_runs(app.workspace)
    failed = eventually(lambda: [run for run in prefect.task_runs(flow_run) if run["state_type"] == "FAILED"])
    assert (flow_run["state_type"], [run["run_count"] for run in failed]) == ("FAILED", [1])
