"""No credential in a request is stored."""

import csv
import json

import duckdb
import pytest

import afterword
from afterword.core.credentials import without_credentials
from afterword.serving.events import encoded
from afterword.tasks.ingest.stage import drain_inbox
from afterword.tasks.run import recorded_run
from afterword.tasks.warehouse.export import note_export
from tests.ops.test_forget import holding

SECRET = "quokka0123456789abcdef"
SCHEMA = {"type": "object", "properties": {"headers": {"type": "object"}, "api_key": {"anyOf": [{"type": "string"}]}}}
FUNCTION = {"type": "function", "function": {"name": "fetch", "parameters": SCHEMA}}
SERVER = {"type": "mcp", "server_url": "https://tools.example/mcp"}
REQUEST = {"tools": [FUNCTION, SERVER | {"authorization": SECRET, "headers": {"X-Own": SECRET}}]}
CLEAN = {"tools": [FUNCTION, SERVER]}


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        (REQUEST, CLEAN),
        ({"body": json.dumps(REQUEST)}, {"body": json.dumps(CLEAN, separators=(",", ":"))}),
        ({"mcp_servers": [{"name": "a", "authorization_token": SECRET}]}, {"mcp_servers": [{"name": "a"}]}),
        (
            {"mcp_servers": [{"url": f"https://x.example/s/{SECRET}/mcp"}]},
            {"mcp_servers": [{"url": "https://x.example/s/-/mcp"}]},
        ),
        ({"api_base": f"https://me:{SECRET}@x.example/v1?v=2&exaApiKey=x"}, {"api_base": "https://x.example/v1?v=2"}),
        ({"api_key": SECRET, "extra_headers": {"a": SECRET}, "aws_secret_access_key": SECRET, "seed": 1}, {"seed": 1}),
        ({"parameters": {"authentication": {"type": "api_key", "key": SECRET}, "key": SECRET}}, {"parameters": {}}),
        ({"env": {"GITHUB_TOKEN": SECRET}, "X-Own": f"Bearer {SECRET}"}, {"env": {}}),
        ({"error": f"Incorrect API key: sk-{SECRET}."}, {"error": "Incorrect API key: sk-."}),
    ],
)
def test_credentials_go_and_the_rest_stays(given, kept):
    assert json.loads(without_credentials(json.dumps(given))) == kept


def test_a_rejected_line_of_a_csv_file_keeps_none(workspace, cli, tmp_path, rows):
    with (tmp_path / "log.csv").open("w", newline="") as file:
        lines = [["Hi", json.dumps(REQUEST), time] for time in ("2026-01-01", "never")]
        csv.writer(file).writerows([["query", "request", "timestamp"], *lines])
    cli("ingest", tmp_path / "log.csv", "--allow", "all")
    [(raw,)] = rows("select raw from rejects")
    assert json.loads(next(csv.reader([raw]))[1])["tools"] == [FUNCTION, SERVER | {"authorization": "", "headers": {}}]
    assert holding(workspace, SECRET) == set()


def test_what_only_looks_like_a_credential_stays():
    call = {"function": {"name": "log_in", "arguments": '{"password": "x"}'}}
    harmless = {"headers": ["Name", "Age"], "token": "BTC", "max_tokens": 5, "has_password": True, "key": SECRET}
    text = json.dumps(harmless | {"tool_calls": [call], "tools": [FUNCTION], "page": f"https://x.example/{SECRET}?a=1"})
    assert without_credentials(text) == text


def test_neither_an_app_nor_a_file_stores_one(workspace, ingest, new_run, rows):
    with afterword.load(workspace.root) as app:
        app.record(app.compose("Hi", metadata={"api_key": SECRET}), "Hello", metadata={"request": REQUEST})
    assert holding(workspace, SECRET) == set() and REQUEST["tools"][1]["authorization"] == SECRET
    drain_inbox(new_run())
    row = {"query": "Hi", "request": REQUEST}
    log = [
        row,
        row | {"id": "a"},
        row | {"id": "a", "response": "Yo"},
        row | {"timestamp": "never"},
        json.dumps(row)[:-6],
    ]
    assert (ingest(log).rejected, ingest(log, "copy.jsonl").loaded) == (2, 0)
    ingest.close()
    assert holding(workspace, SECRET[:8]) == set()
    assert [json.loads(text) for (text,) in rows("select metadata from interactions")] == [{"request": CLEAN}] * 3


def test_the_next_run_removes_those_that_are_stored(workspace, stored_earlier, save, tmp_path, rows):
    metadata = {"request": REQUEST}
    stored_earlier(
        interactions=[{"id": "a", "query": "Hi", "metadata": metadata}],
        rejects=[{"file": "f", "reason": "r", "raw": json.dumps(metadata)[:-2]}],
        revisions=[{"kind": "interactions", "tenant": "", "id": "a", "content": {"metadata": metadata}}],
    )
    event = {"v": 1, "event": "interaction", "id": "b", "query": "Hi", "metadata": metadata}
    save(encoded(event), "workspace/inbox/a.jsonl")
    (folder := workspace.root / "views").mkdir()
    duckdb.execute(
        "copy (select $text::json as metadata) to $path",
        {"text": json.dumps(metadata), "path": f"{folder}/interactions.parquet"},
    )
    note_export(workspace, folder)
    with recorded_run(workspace, "ingest") as run:
        assert holding(workspace, SECRET) == set()
        save(encoded(event | {"id": "c"}), "workspace/inbox/from-an-app-that-is-not-upgraded.jsonl")
        drain_inbox(run)
    assert holding(workspace, SECRET) == set()
    assert [json.loads(text) for (text,) in rows("select metadata from interactions")] == [{"request": CLEAN}] * 3
