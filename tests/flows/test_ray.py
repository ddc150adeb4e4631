"""Flows on a real Prefect server, with and without a real Ray cluster."""

import sqlite3
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import closing
from contextvars import copy_context
from dataclasses import replace
from pathlib import Path

import pytest

from afterword.core.errors import AfterwordError, ModelError
from afterword.retrieval.artifact import read_manifest
from afterword.storage.workspace import Workspace
from afterword.tasks.models.backend import Continuation
from afterword.tasks.models.embedder import _workers_encoder
from tests.credit.logs import episodes
from tests.support.app import App, corrected, knows_topics, rated
from tests.support.clusters import RAY_ENV, WORKER_KEY, ray_cluster
from tests.support.fake_endpoint import Raw
from tests.support.servers import CHAT_MODEL, eventually, free_port
from tests.support.workspaces import write_jsonl

pytestmark = pytest.mark.usefixtures("prefect")

IN_FLIGHT = 12


@pytest.fixture(scope="module")
def cluster():
    with (
        pytest.MonkeyPatch.context() as patch,
        tempfile.TemporaryDirectory(prefix="ray", dir="/tmp", ignore_cleanup_errors=True) as home,
        ray_cluster(Path(home)) as running,
    ):
        for name, value in RAY_ENV.items():
            patch.setenv(name, value)
        import ray

        yield running
        ray.shutdown()


@pytest.fixture
def connected(cluster):
    """Each connection gets new workers, which take seconds to start. So tests that follow one another share one."""
    import ray

    if not ray.is_initialized():
        ray.init(cluster.address, log_to_driver=False, logging_level="error")
    return cluster


@pytest.fixture
def unconnected(cluster):
    import ray

    ray.shutdown()
    return cluster


def on(address):
    return f'[scale]\nray = "{address}"\n'


def in_flow(workspace, toml, work):
    """Give `work` the run, inside a task of a flow."""
    from prefect import flow

    from afterword.flows.runs import open_run
    from afterword.flows.tasks import task

    workspace.settings_file.write_text(toml)
    results = []

    @flow
    def trial(root):
        with open_run(root, "test", 1000) as run:
            try:
                results.append(task(work, retried=False)(run))
            except AfterwordError as error:
                results.append(error)

    trial(str(workspace.root))
    return results[0]


def ask(llm, count):
    return [reply.text for reply in llm.generate([[{"role": "user", "content": str(n)}] for n in range(count)])]


def echo(request):
    return request["messages"][0]["content"]


def learn(folder, endpoint, scale):
    """Return all that a night on a fixed log leaves behind."""
    from afterword.flows.nightly import nightly_flow
    from afterword.flows.runs import SERVERLESS

    folder.mkdir()
    app, desk = App(Workspace(folder), endpoint, folder), episodes(45)
    toml = "[instructions]\ncandidates = 2\n[optimize]\nmax_interactions = 100\n[kpis.resolved]\n"
    app.configure(f'{toml}[ingest.sources.desk]\nlocation = "../desk*"\n{scale}', target=f"concurrency = {IN_FLIGHT}")
    for name, rows in desk.items():
        write_jsonl(folder.parent / f"desk-{name}.jsonl", [row | {"timestamp": str(row["timestamp"])} for row in rows])
    app.log([*corrected("loans", 16, "mortgage desk"), *rated(22, topics=["cards", "pin", "rates"])])
    endpoint.requests.clear()
    summary = copy_context().run(lambda: (SERVERLESS.set(not scale), nightly_flow(str(folder), 200))[1])
    [cache] = app.workspace.cache.glob("embeddings-*")
    with closing(sqlite3.connect(cache)) as db:
        vectors = dict(db.execute("select key, value from entries"))
    return {
        "summary": (summary.status, summary.calls, summary.gate.verdict),
        "log": app.sql("select id, query, response, timestamp, line from interactions order by all"),
        "rewards": app.sql("from rewards order by all"),
        "credits": app.sql("select interaction_id, round(credit, 5), driver from credits order by all"),
        "contexts": app.sql("select id, kind, text, status from contexts order by all"),
        "utilities": app.sql("select context_id, interaction_id, utility from utilities order by all"),
        "artifact": read_manifest(app.workspace.artifacts / "v0001").checksums,
        "vectors": vectors,
    }


def test_two_nodes_and_a_bucket_give_what_one_process_does_although_a_worker_is_killed(
    connected, endpoint, prefect, tmp_path, bucket, partitioned, monkeypatch
):
    cluster, killed, once = connected, [], threading.Lock()
    for module in ("ingest.spreading", "credit.kpi.turns"):
        monkeypatch.setattr(f"afterword.tasks.{module}._WORTH_A_TASK", 0)

    def kill_midway(request):
        if len(endpoint.requests) >= 30 and once.acquire(blocking=False):
            killed.extend(cluster.workers_in("target calls"))
            for worker in killed:
                worker.kill()
        return knows_topics(request)

    endpoint.reply = knows_topics
    alone = learn(tmp_path / "alone", endpoint, "")
    paid = Counter(map(str, endpoint.requests))
    endpoint.reply = kill_midway
    spread = learn(tmp_path / "spread", endpoint, on(cluster.address) + f'warehouse = "{bucket.url}"\n')

    assert killed
    assert {name.partition("/")[0] for name in bucket.contents()} >= {"interactions", "credits"}
    assert alone["utilities"]
    assert "instruction" in {kind for _, kind, *_ in alone["contexts"]}
    assert spread == alone
    assert 1 <= (Counter(map(str, endpoint.requests)) - paid).total() <= IN_FLIGHT

    def steps():
        flow_runs = prefect.flow_runs(Workspace(tmp_path / "spread"))
        return {run["step"] for flow_run in flow_runs for run in prefect.task_runs(flow_run)}

    wanted = {"read rows", "crediting interactions", "thin steps", "embed", "target calls", "writer calls", "prune"}
    eventually(lambda: steps() >= wanted, seconds=60, pause=0.5)
    stored = prefect.stored()
    assert b"target calls" in stored
    assert b"the currency rate looks wrong" not in stored
    assert WORKER_KEY.encode() not in stored


def test_an_endpoints_limits_hold_across_workers(connected, endpoint, workspace):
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
        workspace, toml + on(connected.address), lambda run: [timed(getattr(run.models, role)) for role in limits]
    )
    assert one == 1 < five <= 5
    # Half a second each, after the `concurrency` calls that slow workers may start together.
    assert all(later - starts[0] > 0.5 * (number - 4) for number, later in enumerate(starts))


def test_a_local_model_scores_on_ray_as_in_one_process(connected, workspace, new_run):
    asked = [Continuation([{"role": "user", "content": f"What is {n} + 1?"}], str(n + 1)) for n in range(6)]
    toml = f'[models.target]\nmodel = "{CHAT_MODEL}"\n'
    spread = in_flow(workspace, toml + on(connected.address), lambda run: run.models.target.score(asked))
    (workspace.cache / "calls.sqlite").unlink()
    alone = replace(new_run(toml), budget=10).models.target.score(asked)
    # The workers have fewer threads, and so add up in another order.
    assert [score.per_token for score in spread] == pytest.approx([score.per_token for score in alone], abs=0.05)


def fail_then_finish(workspace, endpoint, scale):
    """The tenth call fails. Return its error, having checked that the next run pays only for the unfinished ones."""
    endpoint.reply = lambda request: Raw(401, {}) if echo(request) == "9" else echo(request)
    error = in_flow(workspace, endpoint.settings() + scale, lambda run: ask(run.models.target, 40))
    assert (isinstance(error, ModelError), "OPENAI_API_KEY" in str(error)) == (True, True)
    assert len(endpoint.requests) < 40
    endpoint.reply = echo
    assert in_flow(workspace, endpoint.settings(), lambda run: ask(run.models.target, 40)) == list(map(str, range(40)))
    assert len(endpoint.requests) == 41
    return error


def test_a_failed_call_is_explained_and_the_finished_ones_are_not_paid_again(endpoint, workspace):
    assert "Ray" not in str(fail_then_finish(workspace, endpoint, ""))


def test_a_ray_address_is_tried_three_times_and_spoils_no_later_connection(
    unconnected, endpoint, workspace, monkeypatch
):
    from ray.util.client.worker import Worker

    start, tries = Worker._server_init, []

    def aborted_five_times(*args, **options):
        tries.append(args)
        if len(tries) <= 5:
            raise ConnectionAbortedError("Starting Ray client server failed.")
        return start(*args, **options)

    def slots(address):
        return in_flow(workspace, on(address), lambda run: run.workers.slots())

    monkeypatch.setattr(Worker, "_server_init", aborted_five_times)
    assert "Starting Ray client server failed" in slots(unconnected.client_address).cause
    assert len(tries) == 3
    assert slots(unconnected.address) == 2
    assert "Ray worker" in str(fail_then_finish(workspace, endpoint, on(unconnected.client_address)))
    assert len(tries) == 6
    assert slots(unconnected.address) == 2


def test_a_worker_whose_encoder_has_other_weights_is_refused(new_run):
    with pytest.raises(ModelError, match="other vectors"):
        _workers_encoder(new_run().settings.encoder, (1.0, *[0.0] * 383))


def test_a_missing_cluster_or_extra_is_explained_but_only_once_there_is_work(
    unconnected, endpoint, workspace, monkeypatch, cli
):
    toml = endpoint.settings() + on(f"127.0.0.1:{free_port()}")
    assert in_flow(workspace, toml, lambda run: ask(run.models.target, 0)) == []
    assert "Cannot reach the Ray cluster at 127.0.0.1" in str(
        in_flow(workspace, toml, lambda run: ask(run.models.target, 1))
    )
    monkeypatch.setitem(sys.modules, "prefect_ray", None)
    assert 'pip install ".[ray]"' in str(in_flow(workspace, toml, lambda run: ask(run.models.target, 1)))
    assert endpoint.requests == []
    assert "FAILED  ray " in cli("doctor").out
