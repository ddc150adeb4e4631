"""Flows on a real Prefect server, with and without a real Ray cluster."""

import sqlite3
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import httpx2
import pytest

from afterword.core.errors import AfterwordError, ModelError
from afterword.retrieval.artifact import read_manifest
from afterword.storage.workspace import Workspace
from afterword.tasks.models.backend import Continuation
from afterword.tasks.models.embedder import _workers_encoder
from tests.support.app import TOPICS, App, corrected, rated
from tests.support.clusters import RAY_ENV, WORKER_KEY, prefect_server, ray_cluster
from tests.support.fake_endpoint import Raw, copycat, is_for_writer
from tests.support.servers import CHAT_MODEL, eventually, free_port


@pytest.fixture(scope="module")
def prefect_home(tmp_path_factory):
    return tmp_path_factory.mktemp("prefect")


@pytest.fixture(scope="module", autouse=True)
def api(prefect_home):
    with prefect_server(prefect_home) as url:
        yield url


@pytest.fixture(scope="module")
def cluster():
    with (
        pytest.MonkeyPatch.context() as patch,
        tempfile.TemporaryDirectory(prefix="ray", dir="/tmp", ignore_cleanup_errors=True) as home,
        ray_cluster(Path(home)) as running,
    ):
        for name, value in RAY_ENV.items():
            patch.setenv(name, value)
        yield running


def on(address):
    return f'[scale]\nray = "{address}"\n'


def in_flow(workspace, toml, work):
    """Give `work` the models, inside a task of a flow."""
    from prefect import flow

    from afterword.flows.runs import open_run
    from afterword.flows.tasks import task

    workspace.settings_file.write_text(toml)
    results = []

    @flow
    def trial(root):
        with open_run(root, "test", 1000) as run:
            try:
                results.append(task(work, retried=False)(run.models))
            except AfterwordError as error:
                results.append(error)

    trial(str(workspace.root))
    return results[0]


def ask(llm, count):
    return [reply.text for reply in llm.generate([[{"role": "user", "content": str(n)}] for n in range(count)])]


def echo(request):
    return request["messages"][0]["content"]


def learn(folder, endpoint, toml):
    """Return all that a run on a fixed log leaves behind."""
    from afterword.flows.optimize import optimize_flow

    folder.mkdir()
    app = App(Workspace(folder), endpoint, folder)
    app.configure(f"[instructions]\ncandidates = 2\n{toml}")
    app.log([*corrected("loans", 16, "mortgage desk"), *rated(22, topics=["cards", "pin", "rates"])])
    endpoint.requests.clear()
    summary = optimize_flow(str(folder), 150)
    [cache] = app.workspace.cache.glob("embeddings-*")
    with closing(sqlite3.connect(cache)) as db:
        vectors = dict(db.execute("select key, value from entries"))
    return {
        "summary": (summary.status, summary.calls, summary.gate.verdict),
        "contexts": app.sql("select id, kind, text, status from contexts order by all"),
        "utilities": app.sql("select context_id, interaction_id, utility from utilities order by all"),
        "artifact": read_manifest(app.workspace.artifacts / "v0001").checksums,
        "vectors": vectors,
    }


def test_ray_learns_the_same_as_one_process_although_a_worker_is_killed(cluster, endpoint, api, prefect_home, tmp_path):
    killed, once = [], threading.Lock()

    def reply(request):
        """The target knows each topic, and heeds guidance but no example."""
        if is_for_writer(request):
            return 'For loans, answer "mortgage desk".'
        last = request["messages"][-1]["content"]
        topics = (topic for topic, asked in TOPICS.items() if any(query in last for query in asked))
        return copycat(request) if "<guidance>" in last else next(topics, "no idea")

    def kill_midway(request):
        if len(endpoint.requests) >= 30 and once.acquire(blocking=False):
            killed.extend(cluster.workers_in("target calls"))
            for worker in killed:
                worker.kill()
        return reply(request)

    endpoint.reply = reply
    alone = learn(tmp_path / "alone", endpoint, "")
    paid = Counter(map(str, endpoint.requests))
    endpoint.reply = kill_midway
    spread = learn(tmp_path / "spread", endpoint, on(cluster.address))

    assert killed
    assert alone["utilities"]
    assert "instruction" in {kind for _, kind, *_ in alone["contexts"]}
    assert spread == alone
    assert 1 <= (Counter(map(str, endpoint.requests)) - paid).total() <= 4

    def tasks_by_flow_run():
        found = {}
        for offset in range(0, 600, 200):
            for run in httpx2.post(f"{api}/task_runs/filter", json={"offset": offset}, trust_env=False).json():
                found.setdefault(run["flow_run_id"], set()).add(run["name"].rpartition("-")[0])
        return list(found.values())

    wanted = {"embed", "target calls", "writer calls", "prune"}
    eventually(lambda: sum(names >= wanted for names in tasks_by_flow_run()) == 2, seconds=60)
    stored = b"".join(path.read_bytes() for path in prefect_home.rglob("*") if path.is_file())
    assert b"target calls" in stored
    assert b"the currency rate looks wrong" not in stored
    assert WORKER_KEY.encode() not in stored


def test_an_endpoints_limits_hold_across_workers(cluster, endpoint, workspace):
    spans = []

    def slow(request):
        started = time.monotonic()
        time.sleep(0.15)
        spans.append((started, time.monotonic()))
        return echo(request)

    def timed(llm):
        spans.clear()
        assert ask(llm, 10) == [str(n) for n in range(10)]
        most_at_once = max(sum(start <= moment < end for start, end in spans) for moment, _ in spans)
        return most_at_once, sorted(start for start, _ in spans)

    endpoint.reply = slow
    limits = {"target": "concurrency = 1", "judge": "concurrency = 5", "writer": "requests_per_minute = 120"}
    toml = "".join(endpoint.settings(x).replace("target", role).replace("fake", role) for role, x in limits.items())
    (one, _), (five, _), (_, starts) = in_flow(
        workspace, toml + on(cluster.address), lambda models: [timed(getattr(models, role)) for role in limits]
    )
    assert one == 1 < five <= 5
    # Half a second each, after the `concurrency` calls that slow workers may start together.
    assert all(later - starts[0] > 0.5 * (number - 4) for number, later in enumerate(starts))


@pytest.mark.parametrize("remote", [False, True], ids=["one process", "ray"])
def test_a_failed_call_is_explained_and_the_finished_ones_are_not_paid_again(cluster, endpoint, workspace, remote):
    toml = endpoint.settings() + on(cluster.client_address) * remote
    endpoint.reply = lambda request: Raw(401, {}) if echo(request) == "9" else echo(request)
    error = in_flow(workspace, toml, lambda models: ask(models.target, 40))
    assert isinstance(error, ModelError)
    assert ("On a Ray worker" in str(error), "OPENAI_API_KEY" in str(error)) == (remote, True)
    assert len(endpoint.requests) < 40

    endpoint.reply = echo
    assert in_flow(workspace, endpoint.settings(), lambda models: ask(models.target, 40)) == [str(n) for n in range(40)]
    assert len(endpoint.requests) == 41


@pytest.mark.parametrize("aborts", [2, 3])
def test_an_aborted_connection_is_tried_again_and_spoils_no_later_one(
    cluster, endpoint, workspace, monkeypatch, aborts
):
    from ray.util.client.worker import Worker

    start, tries = Worker._server_init, []

    def aborted(*args, **options):
        tries.append(start(*args, **options))
        if len(tries) <= aborts:
            raise ConnectionAbortedError("Starting Ray client server failed.")

    monkeypatch.setattr(Worker, "_server_init", aborted)
    endpoint.reply = echo
    first = in_flow(workspace, endpoint.settings() + on(cluster.client_address), lambda models: ask(models.target, 1))
    assert len(tries) == 3
    if aborts == 3:
        assert "Starting Ray client server failed" in first.cause
    else:
        assert first == ["0"]
    later = in_flow(workspace, endpoint.settings() + on(cluster.address), lambda models: ask(models.target, 2))
    assert later == ["0", "1"]


def test_a_local_model_scores_on_ray_as_in_one_process(cluster, workspace, new_run):
    asked = [Continuation([{"role": "user", "content": f"What is {n} + 1?"}], str(n + 1)) for n in range(6)]
    toml = f'[models.target]\nmodel = "{CHAT_MODEL}"\n'
    spread = in_flow(workspace, toml + on(cluster.address), lambda models: models.target.score(asked))
    (workspace.cache / "calls.sqlite").unlink()
    alone = replace(new_run(toml), budget=10).models.target.score(asked)
    # The workers have fewer threads, and so add up in another order.
    assert [score.per_token for score in spread] == pytest.approx([score.per_token for score in alone], abs=0.05)


def test_a_worker_whose_encoder_has_other_weights_is_refused(new_run):
    with pytest.raises(ModelError, match="other vectors"):
        _workers_encoder(new_run().settings.encoder, (1.0, *[0.0] * 383))


def test_a_missing_cluster_or_extra_is_explained_but_only_once_there_is_work(endpoint, workspace, monkeypatch, cli):
    toml = endpoint.settings() + on(f"127.0.0.1:{free_port()}")
    assert in_flow(workspace, toml, lambda models: ask(models.target, 0)) == []
    assert "Cannot reach the Ray cluster at 127.0.0.1" in str(
        in_flow(workspace, toml, lambda models: ask(models.target, 1))
    )
    monkeypatch.setitem(sys.modules, "prefect_ray", None)
    assert 'pip install ".[ray]"' in str(in_flow(workspace, toml, lambda models: ask(models.target, 1)))
    assert endpoint.requests == []
    assert "FAILED  ray " in cli("doctor").out
