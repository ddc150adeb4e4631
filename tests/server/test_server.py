import json
import socket
import sys

import httpx2
import pytest

from tests.support.desk import events
from tests.support.servers import free_port, running

pytestmark = pytest.mark.fast

ASK = {"model": "m", "messages": [{"role": "user", "content": "Where is my card?"}]}


def post(server, route, body, key=None, **headers):
    headers |= {"authorization": f"Bearer {key}"} if key else {}
    return httpx2.post(f"{server.url}/v1/{route}", json=body, headers=headers)


def test_app_in_any_language_closes_the_loop(workspace, serve, desk):
    server = serve(key="app", trusted="staff")
    prompt = post(server, "compose", {"query": "Where is my card?", "tenant": "t", "explain": True}, "app").json()
    assert (prompt["version"], prompt["contexts"][0]["id"]) == ("v0001", "card")
    assert "similarity" in prompt["explanation"]
    assert post(server, "record", {"id": prompt["id"], "response": "No idea."}, "app").json() == {"id": prompt["id"]}
    post(server, "feedback", {"interaction_id": prompt["id"], "correction": "Track it.", "trusted": True}, "staff")
    again = post(server, "compose", {"query": "where's my card", "tenant": "t"}, "app").json()
    assert again["contexts"][0]["response"] == "Track it."


@pytest.mark.parametrize("keys", [{}, {"key": "app"}, {"key": "app", "trusted": "staff"}])
def test_only_the_separate_key_sends_trusted_feedback_or_documents(workspace, serve, keys):
    server, feedback = serve(**keys), {"interaction_id": "1", "score": 0}
    assert post(server, "feedback", feedback | {"trusted": True}, "app").status_code == 403
    assert post(server, "feedback", feedback | {"trusted": 1}, "app").status_code == 400
    assert post(server, "documents", {"text": "Fees are nil."}, "app").status_code == 403
    assert post(server, "feedback", feedback, "app").status_code == 200
    assert [event["trusted"] for event in events(workspace)] == [False]


def test_every_route_but_health_needs_the_key(serve):
    server = serve(key="app")
    posts = ["chat/completions", "responses", "embeddings", "compose", "record", "feedback", "replica/events"]
    gets = ["metrics", "v1/models", "v1/replica/state", "v1/replica/overlay", "v1/replica/artifacts/v1/manifest.json"]
    assert {post(server, route, {}, key).status_code for route in posts for key in (None, "wrong")} == {401}
    assert {httpx2.get(f"{server.url}/{route}").status_code for route in gets} == {401}
    assert httpx2.get(f"{server.url}/health").json() == {"status": "ok"}


@pytest.mark.parametrize("header", [{"origin": "https://shop.example"}, {"origin": "null"}, {"host": "shop.example"}])
def test_server_without_a_key_refuses_web_pages(serve, header):
    assert post(serve(), "compose", {"query": "q"}, **header).status_code == 403


def test_address_beyond_loopback_is_refused_without_a_key(cli, monkeypatch):
    monkeypatch.setattr(socket, "create_server", lambda *_, **__: pytest.fail("it listened"))
    result = cli("serve", "--host", "0.0.0.0")
    assert (result.code, "AFTERWORD_API_KEY" in result.err) == (2, True)
    monkeypatch.setenv("AFTERWORD_API_KEY", "same")
    monkeypatch.setenv("AFTERWORD_TRUSTED_KEY", "same")
    assert "key of its own" in cli("serve").err


def test_busy_port_is_named(cli):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = cli("serve", "--port", taken.getsockname()[1])
    assert (result.code, "another --port" in result.err) == (1, True)


def test_servers_own_keys_never_reach_the_model(serve, model, monkeypatch):
    post(serve(model.base_url, key="app"), "chat/completions", ASK, "app")
    server = serve(model.base_url, trusted="staff")
    post(server, "chat/completions", ASK, "staff")
    post(server, "chat/completions", ASK, "callers")
    monkeypatch.setenv("OPENAI_API_KEY", "servers")
    post(server, "chat/completions", ASK, "callers")
    assert [headers["authorization"] for headers in model.headers] == [None, None, "Bearer callers", "Bearer servers"]


def test_proxy_takes_options_from_headers_and_returns_the_id_in_one(workspace, serve, model):
    headers = {"x-afterword-tenant": "caf\xe9".encode(), "x-afterword-groups": "b, a", "x-afterword-session-id": "s"}
    answer = post(serve(model.base_url), "chat/completions", ASK, **headers)
    [event] = events(workspace)
    assert answer.headers["x-afterword-id"] == event["id"]
    assert (event["tenant"], event["serving"]["groups"], event["session_id"]) == ("caf\xe9", ["a", "b"], "s")


def test_a_mistyped_option_is_refused_before_the_model_is_called(serve, model):
    answer = post(serve(model.base_url), "chat/completions", ASK | {"afterword": {"tennant": "a"}})
    assert (answer.status_code, "`tennant`" in answer.json()["error"]["message"], model.requests) == (400, True, [])


def test_id_that_cannot_be_a_header_stays_out_of_the_headers(serve, model):
    answer = post(serve(model.base_url), "chat/completions", ASK | {"afterword": {"id": "a\r\nx-other: 1"}})
    assert answer.status_code == 200
    assert not {"x-other", "x-afterword-id"} & answer.headers.keys()


def test_missing_or_stopped_model_is_explained(serve, model):
    assert "--upstream" in post(serve(), "chat/completions", ASK).json()["error"]["message"]
    model.shutdown()
    model.server_close()
    assert post(serve(model.base_url), "chat/completions", ASK).status_code == 502


def test_body_over_the_limit_is_refused_with_or_without_a_length(workspace, serve):
    workspace.settings_file.write_text("[serving]\nmax_body_bytes = 100")
    url, body = f"{serve().url}/v1/compose", json.dumps({"query": "x" * 100}).encode()
    assert [httpx2.post(url, content=content).status_code for content in (body, iter([body]))] == [413, 413]


def test_bad_bodies_get_their_cause(serve):
    server = serve()
    for route, body, cause in [
        ("compose", "{", "not JSON"),
        ("compose", "[" * 100_000, "not JSON"),
        ("compose", "[]", "not a JSON object"),
        ("compose", "{}", "neither `query` nor `messages`"),
        ("compose", '{"query": "q", "tennant": "a"}', "`tennant` is not an option"),
        ("record", '{"id": "x", "response": "r"}', "has not composed"),
        ("feedback", '{"score": 1}', "interaction_id"),
        ("feedback", '{"interaction_id": "1", "score": 5}', "from 0 to 1"),
        ("files", "{}", "no POST /v1/files"),
    ]:
        answer = httpx2.post(f"{server.url}/v1/{route}", content=body)
        assert (answer.is_client_error, cause in answer.json()["error"]["message"]) == (True, True), answer.text


def test_only_the_files_of_a_serving_version_can_be_fetched(workspace, serve, desk):
    base = f"{serve().url}/v1/replica/artifacts"
    names = ["v0001/manifest.json", "v0001/..%2FCURRENT", "v0002/manifest.json"]
    assert [httpx2.get(f"{base}/{name}").status_code for name in names] == [200, 404, 404]


def test_command_serves_health_and_metrics(workspace, tmp_path, desk):
    port = free_port()
    url, options = f"http://127.0.0.1:{port}", ["--port", str(port), "--workspace", workspace.root]
    with running([sys.executable, "-m", "afterword", "serve", *options], f"{url}/health", tmp_path / "log"):
        httpx2.post(f"{url}/v1/compose", json={"query": "Where is my card?"})
        assert httpx2.get(f"{url}/health").json()["version"] == "v0001"
        metrics = httpx2.get(f"{url}/metrics").text
    assert 'afterword_requests_total{route="/v1/compose",status="200"} 1.0' in metrics
    assert 'afterword_version_share{version="v0001"} 1.0' in metrics
    assert "Traceback" not in (tmp_path / "log").read_text()


def test_calls_that_go_with_chatting_are_passed_on_with_their_query(serve, model):
    server = serve(model.base_url)
    for route in ("models/org/name:7b", "responses/resp_1?include=a&include=b"):
        assert httpx2.get(f"{server.url}/v1/{route}").json() == {"path": f"/v1/{route}"}
    for route in ("moderations", "conversations", "responses/resp_1/cancel"):
        assert post(server, route, {}).json() == {"path": f"/v1/{route}"}
    assert httpx2.get(f"{server.url}/v1/models/%2E%2E/files").status_code == 404


def test_models_key_may_end_in_a_newline(serve, model, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "secret\n")
    assert post(serve(model.base_url), "chat/completions", ASK).status_code == 200
    assert model.headers[0]["authorization"] == "Bearer secret"
