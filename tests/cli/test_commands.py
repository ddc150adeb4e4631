import errno
import json
import os
import sqlite3
import subprocess
from urllib.request import urlopen

import pytest

from afterword.cli.main import explain
from afterword.tasks.ops.demo import DemoSummary
from tests.support.app import queries, rated
from tests.support.servers import free_port
from tests.support.workspaces import write_jsonl


@pytest.fixture
def published(app):
    [query] = queries("pin", 1, skip=40)
    app.log([*rated(10), {"query": query, "response": "loans", "score": 1}])
    app.optimize()
    return query


@pytest.mark.real_encoder
def test_eval_compares_the_three_ways_of_answering(published, cli, tmp_path):
    rows = [{"query": published, "expected": "pin"}, {"query": "My card has not come", "response": "cards"}]
    result = cli("eval", write_jsonl(tmp_path / "test.jsonl", rows), "--output", tmp_path / "out.jsonl", "--json").json
    assert {name: arm["right"]["mean"] for name, arm in result["arms"].items()} == {
        "none": 0,
        "similarity": 0.5,
        "artifact": 1,
    }
    first = json.loads((tmp_path / "out.jsonl").read_text().splitlines()[0])
    assert (first["similarity"]["text"], first["artifact"]["text"]) == ("loans", "pin")


@pytest.mark.fast
def test_eval_reads_a_spreadsheets_csv(published, cli, tmp_path):
    (tmp_path / "test.csv").write_text("Query;Expected\r\nI forgot my PIN;pin\r\n;\r\n", encoding="utf-16")
    assert cli("eval", tmp_path / "test.csv", "--json").json["arms"]["artifact"]["right"]["mean"] == 1


def test_eval_is_not_certain_of_a_gain_on_four_queries(published, cli, tmp_path):
    rows = [{"query": query, "expected": "cards"} for query in queries("cards", 4, skip=20)]
    gains = cli("eval", write_jsonl(tmp_path / "test.jsonl", rows), "--json").json["gain_over"]
    assert gains["none"] == pytest.approx({"mean": 1, "low": 0.02, "high": 1}, abs=0.001)
    assert gains["similarity"] == pytest.approx({"mean": 0, "low": -0.49, "high": 0.49}, abs=0.001)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "test.jsonl"),
        ("", "test.jsonl"),
        ('{"query": "a", "expected": "b"}\n{"query": "a", "exp\n', "line 2"),
        ('{"query": "a", "expected": "b"}\n{"query": "a"}\n', "line 2"),
        ('{"Question": "a", "Answer": "b"}\n', "question, answer"),
        ('{"query": "a", "expected": "b"}\n', "afterword optimize"),
    ],
)
def test_eval_explains_bad_input(cli, tmp_path, text, message):
    if text is not None:
        (tmp_path / "test.jsonl").write_text(text)
    result = cli("eval", tmp_path / "test.jsonl")
    assert (result.code, message in result.err) == (2, True), result.err


@pytest.mark.fast
def test_doctor_passes_a_sound_workspace_and_names_each_fault(app, published, cli):
    assert cli("doctor", "--json").json["ok"]
    app.endpoint.url = f"http://127.0.0.1:{free_port()}/v1"
    app.configure()
    (app.workspace.artifacts / "v0001" / "examples" / "contexts.jsonl").write_text("")
    result = cli("doctor")
    failed = [line.split()[1] for line in result.out.splitlines() if line.startswith("FAILED")]
    assert (result.code, failed) == (1, ["artifact", "target"])


def test_a_full_disk_is_named_whichever_library_meets_it():
    db = sqlite3.connect(":memory:")
    db.execute("pragma max_page_count = 1")
    with pytest.raises(sqlite3.OperationalError) as full:
        db.execute("create table t (x)")
    db.close()
    errors = full.value, RuntimeError(f"write error ({os.strerror(errno.ENOSPC)})"), RuntimeError("another fault")
    assert ["--verbose" in explain(error, "optimize").remedy for error in errors] == [False, False, True]


@pytest.mark.fast
def test_optimize_on_an_empty_workspace_says_what_to_do(cli):
    result = cli("optimize")
    assert (result.code, "afterword ingest" in result.err) == (2, True)


def test_the_demo_refuses_a_workspace_with_data_of_your_own(app, cli):
    app.log(rated(1))
    assert cli("demo").code == 2
    assert app.sql("select count(*) from interactions") == [(4,)]


def test_the_demos_last_command_runs_in_a_shell_that_has_not_activated_the_environment(published, app, monkeypatch):
    monkeypatch.setenv("PATH", str(app.workspace.root))
    summary = app.optimize()
    *_, last = DemoSummary(str(app.workspace.root), summary, summary, []).lines()
    command = f"exec {last.partition(': ')[2]} --port 0 --json"
    with subprocess.Popen(command, shell=True, stdout=subprocess.PIPE) as process:
        try:
            with urlopen(json.loads(process.stdout.readline())["url"]) as page:
                assert b'data-serving="v0001"' in page.read()
        finally:
            process.terminate()
