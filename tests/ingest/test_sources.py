import base64
import json
import threading
from collections import defaultdict
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl, urlsplit

import pytest

from afterword.tasks.ingest.stage import pull_sources

# From Langfuse's API definition: each list's time field, the parameters that bound it, and its largest page.
OBSERVATIONS, SCORES = ("startTime", "fromStartTime", "toStartTime"), ("timestamp", "fromTimestamp", "toTimestamp")
VERSIONS = {
    3: {"traces": (*SCORES, 100), "observations": (*OBSERVATIONS, 100), "v2/scores": (*SCORES, 100)},
    4: {"v2/observations": (*OBSERVATIONS, 1000), "v3/scores": (*SCORES, 100)},
}
GROUPS = {"input": "io", "output": "io", "userId": "basic", "subject": "subject", "comment": "details"}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        if self.server.faults:
            self.answer(self.server.faults.pop(), "", **{"Retry-After": "0"})
        elif url.path == "/moved.csv":
            self.answer(302, "", Location=f"/kpis.csv?{url.query}")
        elif url.path.startswith("/api/public/"):
            self.answer(*self.page(url.path.removeprefix("/api/public/"), dict(parse_qsl(url.query))))
        else:
            allowed = (self.headers["Authorization"], url.query) == ("Bearer sesame", "signature=secret")
            self.answer(*((200, self.server.csv) if allowed else (403, "")))

    def page(self, path, query):
        if path not in VERSIONS[self.server.version]:
            return 404, ""
        field, low, high, most = VERSIONS[self.server.version][path]
        if self.headers["Authorization"] != "Basic " + base64.b64encode(b"pk:sk").decode():
            return 401, ""
        paging = {"page"} if self.server.version == 3 else {"cursor", "fields"}
        paging |= {"expandMetadata"} if path.endswith("v2/observations") else set()
        limit = int(query.get("limit", 50))
        if query.keys() - {"limit", low, high, *paging} or limit > most:
            return 400, ""
        found = [one for one in self.server.lists[path] if query.get(low, "") <= one[field] < query.get(high, "9")]
        if self.server.version == 3:
            page = int(query.get("page", 1))
            meta = {"totalPages": -(-len(found) // limit)}
            return 200, json.dumps({"data": found[(page - 1) * limit : page * limit], "meta": meta})
        start, groups = int(query.get("cursor", 0)), [None, *query.get("fields", "").split(",")]
        data = [{key: one[key] for key in one if GROUPS.get(key) in groups} for one in found[start : start + 50]]
        return 200, json.dumps({"data": data, "meta": {"cursor": str(start + 50)} if found[start + 50 :] else {}})

    def answer(self, status, body, **headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(monkeypatch):
    for name, value in {"LANGFUSE_PUBLIC_KEY": "pk", "LANGFUSE_SECRET_KEY": "sk", "no_proxy": "127.0.0.1"}.items():
        monkeypatch.setenv(name, value)
    with HTTPServer(("127.0.0.1", 0), Handler) as running:
        running.lists, running.faults, running.version = defaultdict(list), [], 4
        running.url = f"http://127.0.0.1:{running.server_port}"
        threading.Thread(target=running.serve_forever, args=(0.01,)).start()
        yield running
        running.shutdown()


def add_trace(server, name, **ago):
    at = (datetime.now(UTC) - timedelta(**ago)).isoformat()
    server.lists["traces"].append({"id": name, "timestamp": at, "userId": "u", "observations": [f"g{name}"]})
    call = {"id": f"g{name}", "traceId": name, "type": "GENERATION", "startTime": at, "input": name, "output": "a"}
    server.lists["observations"].append(call)
    server.lists["v2/observations"].append(call | {"userId": "u"})
    return at


def add_score(server, at, kind, subject, value, name="user-feedback", data_type="BOOLEAN"):
    score = {"id": name + subject, "name": name, "dataType": data_type, "timestamp": at}
    server.lists["v2/scores"].append(score | {f"{kind}Id": subject, "value": value})
    server.lists["v3/scores"].append(score | {"subject": {"kind": kind, "id": subject}, "value": value})


def pulling(server, new_run):
    return new_run(f'[ingest.sources.app]\nlocation = "{server.url}"\napi = "langfuse"')


@pytest.mark.parametrize(("version", "no"), [(3, 0), (4, False)])
def test_langfuse_is_pulled_page_by_page_and_then_only_what_is_new(server, new_run, rows, version, no):
    run, server.version = pulling(server, new_run), version
    for number in range(101):
        add_trace(server, f"t{number}", days=3)
    server.faults.append(429)
    assert pull_sources(run).loaded == 101
    add_score(server, add_trace(server, "late", minutes=10), "trace", "t5", no)
    summary = pull_sources(run)
    assert (summary.read, summary.loaded) == (2, 2)
    assert rows("select query, i.user_id, score from interactions i join outcomes on interaction_id = i.id") == [
        ("t5", "u", 0)
    ]


def test_a_pulled_score_of_any_type_reaches_its_subject(server, new_run, rows):
    at = add_trace(server, "t", days=1)
    add_score(server, at, "session", "c1", True, "resolved")
    add_score(server, at, "observation", "gt", "thumbs_down", data_type="CATEGORICAL")
    add_score(server, at, "trace", "t", "b", "output", "CORRECTION")
    add_score(server, at, "experiment", "e", 0.5, data_type="NUMERIC")
    [report] = pull_sources(pulling(server, new_run)).files
    assert (report.rejected, report.skipped) == (0, 1)
    assert rows("select name, session_id, value from kpis") == [("resolved", "c1", 1)]
    assert rows("select interaction_id, score, correction from outcomes order by 2") == [
        ("gt", 0, None),
        ("gt", None, "b"),
    ]


def test_a_trace_that_began_before_the_window_is_read_whole(server, new_run, rows):
    run = pulling(server, new_run)
    for name, minutes in (("asks", 70), ("judges", 50)):
        add_trace(server, name, minutes=minutes)
        server.lists["v2/observations"][-1] |= {"traceId": "t", "output": name, "parentObservationId": "root"}
    root = server.lists["v2/observations"][0] | {"id": "root", "type": "SPAN", "parentObservationId": None}
    server.lists["v2/observations"].append(root)
    pull_sources(run)
    add_score(server, datetime.now(UTC).isoformat(), "trace", "t", True)
    assert pull_sources(run).loaded == 1
    assert rows("select interaction_id from outcomes") == [("gasks",)]


def test_a_failed_pull_is_reported_and_loses_nothing(server, new_run, cli, monkeypatch):
    pulling(server, new_run)
    add_trace(server, "old", days=3)
    monkeypatch.setenv("LANGFUSE_SECRET_KEY", "wrong")
    result = cli("ingest")
    assert (result.code, "401" in result.err, server.url in result.err) == (1, True, True)
    monkeypatch.setenv("LANGFUSE_SECRET_KEY", "sk")
    assert cli("ingest", "--json").json["loaded"] == 1


@pytest.mark.parametrize(("faults", "status"), [([503] * 3, "fresh"), ([503] * 4, "failed"), ([200], "failed")])
def test_an_overloaded_server_is_asked_four_times_and_an_answer_must_be_json(server, new_run, faults, status):
    server.faults += faults
    assert pull_sources(pulling(server, new_run)).sources[0].status == status


def test_a_csv_at_a_url_is_read_with_its_own_options_and_its_secret_is_not_stored(server, new_run, rows, monkeypatch):
    monkeypatch.setenv("EXPORT_TOKEN", "sesame")
    server.csv = "date,sales\n01/02/2025,5\n"
    source = f'location = "{server.url}/moved.csv?signature=secret"\ntoken_env = "EXPORT_TOKEN"\ndates = "dmy"'
    run = new_run(f'[ingest]\ndates = "mdy"\n[ingest.sources.sales]\n{source}')
    assert [pull_sources(run).loaded for _ in range(2)] == [1, 0]
    server.csv = "date,sales\n"
    assert pull_sources(run).errors == []
    assert rows("select month(timestamp), file from kpis") == [(2, f"{server.url}/moved.csv")]


def test_an_empty_source_has_not_failed_but_one_with_only_rejects_has(new_run, save):
    contents = {"quiet": "", "broken": "{oops\n"}
    run = new_run("".join(f"[ingest.sources.{x}]\nlocation = '{save(contents[x], x + '.jsonl')}'\n" for x in contents))
    summary = pull_sources(run)
    assert [source.status for source in summary.sources] == ["fresh", "failed"]
    assert ["[ingest.sources.broken]" in error for error in summary.errors] == [True]


def test_a_glob_that_has_brought_nothing_for_too_long_is_reported_as_stale(new_run, save, rows):
    run = new_run('[ingest.sources.app]\nlocation = "logs/*.jsonl"\nstale_after_hours = 24')
    save([{"query": "one"}], "workspace/logs/1.jsonl")
    assert [pull_sources(run).sources[0].status for _ in range(2)] == ["fresh", "fresh"]
    rows("update store.sources set fresh_at = now() - interval 30 hours")
    summary = pull_sources(run)
    [source] = summary.sources
    assert (source.status, "30" in source.message, source.message in summary.lines()) == ("stale", True, True)
    save([{"query": "two"}], "workspace/logs/2.jsonl")
    assert (pull_sources(run).loaded, rows("select status from sources")) == (1, [("fresh",)])
