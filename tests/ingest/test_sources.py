import base64
import json
import threading
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl, urlsplit

import pytest

from afterword.tasks.ingest.stage import pull_sources

# From Langfuse's API definition: each list's time field, and the parameters that bound it from and before.
LISTS = {
    "/api/public/traces": ("timestamp", "fromTimestamp", "toTimestamp"),
    "/api/public/observations": ("startTime", "fromStartTime", "toStartTime"),
    "/api/public/v2/scores": ("timestamp", "fromTimestamp", "toTimestamp"),
}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        if self.server.faults:
            self.answer(self.server.faults.pop(), "")
        elif url.path in LISTS:
            self.answer(*self.page(url.path, dict(parse_qsl(url.query))))
        else:
            self.answer(*((200, self.server.csv) if self.headers["Authorization"] == "Bearer sesame" else (403, "")))

    def page(self, path, query):
        field, low, high = LISTS[path]
        if self.headers["Authorization"] != "Basic " + base64.b64encode(b"pk:sk").decode():
            return 401, ""
        page, limit = int(query.get("page", 1)), int(query.get("limit", 50))
        if query.keys() - {"page", "limit", low, high} or limit > 100 or page < 1:
            return 400, ""
        found = [one for one in self.server.lists[path] if query.get(low, "") <= one[field] < query.get(high, "9")]
        meta = {"page": page, "limit": limit, "totalItems": len(found), "totalPages": -(-len(found) // limit)}
        return 200, json.dumps({"data": found[(page - 1) * limit : page * limit], "meta": meta})

    def answer(self, status, body):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(monkeypatch):
    for name, value in {"LANGFUSE_PUBLIC_KEY": "pk", "LANGFUSE_SECRET_KEY": "sk", "no_proxy": "127.0.0.1"}.items():
        monkeypatch.setenv(name, value)
    with HTTPServer(("127.0.0.1", 0), Handler) as running:
        running.lists, running.faults = {path: [] for path in LISTS}, []
        running.url = f"http://127.0.0.1:{running.server_port}"
        threading.Thread(target=running.serve_forever, args=(0.01,)).start()
        yield running
        running.shutdown()


def add_trace(server, name, **ago):
    at = (datetime.now(UTC) - timedelta(**ago)).isoformat()
    server.lists["/api/public/traces"].append(
        {"id": name, "timestamp": at, "userId": "u", "observations": [f"g{name}"]}
    )
    call = {"id": f"g{name}", "traceId": name, "type": "GENERATION", "startTime": at, "input": name, "output": "a"}
    server.lists["/api/public/observations"].append(call)
    return at


def test_langfuse_is_pulled_page_by_page_and_then_only_what_is_new(server, new_run, rows):
    run = new_run(f'[ingest.sources.app]\nlocation = "{server.url}"\napi = "langfuse"')
    for number in range(120):
        add_trace(server, f"t{number}", days=3)
    server.faults.append(429)
    assert pull_sources(run).loaded == 120
    late = add_trace(server, "late", minutes=10)
    score = {"id": "s", "traceId": "t5", "name": "user-feedback", "value": 0, "dataType": "BOOLEAN", "timestamp": late}
    server.lists["/api/public/v2/scores"].append(score)
    summary = pull_sources(run)
    assert (summary.read, summary.loaded) == (2, 2)
    assert rows("select query, user_id, score from interactions i join outcomes on interaction_id = i.id") == [
        ("t5", "u", 0)
    ]


def test_a_pulled_score_on_a_session_is_a_kpi(server, new_run, rows):
    score = {"id": "s", "traceId": None, "sessionId": "c1", "name": "resolved", "value": 0, "dataType": "BOOLEAN"}
    server.lists["/api/public/v2/scores"].append(score | {"timestamp": "2025-03-01T09:00:00Z"})
    pull_sources(new_run(f'[ingest.sources.app]\nlocation = "{server.url}"\napi = "langfuse"'))
    assert rows("select name, session_id, value from kpis") == [("resolved", "c1", 0)]


def test_a_failed_pull_is_reported_and_loses_nothing(server, new_run, cli, monkeypatch):
    new_run(f'[ingest.sources.app]\nlocation = "{server.url}"\napi = "langfuse"')
    add_trace(server, "old", days=3)
    monkeypatch.setenv("LANGFUSE_SECRET_KEY", "wrong")
    result = cli("ingest")
    assert (result.code, "answered 401" in result.err, "Check its keys" in result.err) == (1, True, True)
    monkeypatch.setenv("LANGFUSE_SECRET_KEY", "sk")
    assert cli("ingest", "--json").json["loaded"] == 1


def test_a_csv_at_a_url_is_read_with_its_own_options_and_its_secret_is_not_stored(server, new_run, rows, monkeypatch):
    monkeypatch.setenv("EXPORT_TOKEN", "sesame")
    server.csv = "date,sales\n01/02/2025,5\n"
    source = f'location = "{server.url}/kpis.csv?signature=secret"\ntoken_env = "EXPORT_TOKEN"\ndates = "dmy"'
    run = new_run(f'[ingest]\ndates = "mdy"\n[ingest.sources.sales]\n{source}')
    assert [pull_sources(run).loaded for _ in range(2)] == [1, 0]
    server.csv = "date,sales\n"
    assert pull_sources(run).errors == []
    assert rows("select month(timestamp), file from kpis") == [(2, f"{server.url}/kpis.csv")]


def test_a_glob_that_has_brought_nothing_for_too_long_is_reported_as_stale(new_run, save, rows):
    run = new_run('[ingest.sources.app]\nlocation = "logs/*.jsonl"\nstale_after_hours = 24')
    save([{"query": "one"}], "workspace/logs/1.jsonl")
    assert [pull_sources(run).sources[0].status for _ in range(2)] == ["fresh", "fresh"]
    rows("update store.sources set fresh_at = now() - interval 30 hours")
    assert "The source app is stale: no new row for 30 hours. Check its export." in pull_sources(run).lines()
    save([{"query": "two"}], "workspace/logs/2.jsonl")
    assert (pull_sources(run).loaded, rows("select status from sources")) == (1, [("fresh",)])
