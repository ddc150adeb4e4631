"""Versions published to an S3-compatible store, and served from it by a workspace that shares no file."""

import json
import shutil
import subprocess
import sys

import httpx2
import pytest

import afterword
from afterword.cli.main import main
from afterword.serving.remote import mirror
from afterword.serving.remote.store import StoreSource
from afterword.storage.objects import StoreError
from afterword.storage.workspace import Workspace
from tests.support.app import queries, rated
from tests.support.servers import eventually, free_port, running

LOAN = "can I borrow money for a house"


@pytest.fixture
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.setenv("AFTERWORD_WORKSPACE", str(tmp_path / "elsewhere"))
    return Workspace(tmp_path / "elsewhere")


@pytest.fixture
def url(app, bucket, elsewhere):
    """A store that serves v0001, which knows nothing of loans."""
    app.configure(f'[optimize]\nkeep_versions = 2\n[scale]\nstore = "{bucket.url}/app"\n')
    app.log(rated(6, topics=["cards", "pin"]))
    app.optimize()
    return f"{bucket.url}/app"


def teach(app, topic="loans", **fields):
    app.log(rated(6, topics=[topic], **fields))
    return app.optimize()


def answers(aw, query=LOAN):
    aw.refresh()
    return {context.response for context in aw.compose(query).contexts}


def store_check(cli):
    return next(check for check in json.loads(cli("doctor", "--json").out)["checks"] if check["name"] == "store")


def stored(bucket):
    return sorted(
        {key.split("/")[2].partition("-")[0] for key in bucket.contents() if key.startswith("app/versions/v")}
    )


def test_an_app_follows_publishing_rollback_and_promotion_by_itself(app, url, s3, cli, monkeypatch):
    monkeypatch.setattr(StoreSource, "pull_seconds", 0.1)
    with afterword.load(url, strict=True) as aw:
        assert (aw.version, answers(aw, "I forgot my PIN")) == ("v0001", {"pin"})
        s3.requests.clear()
        teach(app)
        writes = [path.rpartition("/")[2] for method, path in s3.requests if method == "PUT"]
        assert writes[-2:] == ["manifest.json", "CURRENT"]
        eventually(lambda: aw.version == "v0002")
        assert answers(aw) == {"loans"}
        assert cli("rollback").code == 0
        eventually(lambda: aw.version == "v0001")
        assert cli("promote", "v2", "--share", "10%").code == 0
        eventually(lambda: aw.health()["canary"] == {"version": "v0002", "share": 0.1})
        assert cli("promote", "v2").code == 0
        eventually(lambda: (aw.version, aw.health()["canary"]) == ("v0002", None))


def test_the_last_good_version_serves_while_the_store_is_down_even_after_a_restart(url, s3):
    with afterword.load(url) as aw:
        s3.fault = lambda method, path: "down"
        assert answers(aw, "I forgot my PIN") == {"pin"}
        assert "Could not follow the store" in aw.health()["problems"][0]
    with pytest.raises(StoreError):
        afterword.load(url, strict=True)
    with afterword.load(url) as aw:
        assert (aw.version, aw.health()["status"]) == ("v0001", "degraded")
        s3.fault = lambda method, path: None
        aw.refresh()
        assert aw.health()["status"] == "ok"


def test_a_cut_download_or_a_changed_object_is_never_served(app, url, bucket, s3, monkeypatch):
    monkeypatch.setattr("afterword.serving.remote.mirror._RETRY_SECONDS", 0)
    with afterword.load(url) as aw:
        s3.fault = lambda method, path: "cut" if method == "GET" and "/example" in path else None
        teach(app)
        assert "loans" not in answers(aw)
        assert (aw.version, aw.health()["status"]) == ("v0001", "degraded")
    # With no app open, since its background poll would fetch the version before it is changed.
    s3.fault = lambda method, path: None
    key, data = max(((k, v) for k, v in bucket.contents().items() if "v0002" in k and b"loans" in v), key=str)
    bucket.put(key, data.replace(b"loans", b"moans"))
    with afterword.load(url) as aw:
        aw.refresh()
        assert aw.version == "v0001"
        assert "checksum" in aw.health()["problems"][0]
        bucket.put(key, data)
        assert answers(aw) == {"loans"}


def test_a_damaged_copy_is_fetched_again_at_the_next_start(url, elsewhere):
    afterword.load(url).close()
    max(elsewhere.cache.glob("store-*/artifacts/v0001/example*/*")).write_bytes(b"")
    with afterword.load(url, strict=True) as aw:
        assert answers(aw, "I forgot my PIN") == {"pin"}


def test_a_version_that_was_checked_as_it_arrived_is_not_checked_at_the_next_pull(url, cli, monkeypatch):
    checked, verify = [], mirror.verify
    with afterword.load(url, strict=True) as aw:
        monkeypatch.setattr(mirror, "verify", lambda folder: checked.append(folder) or verify(folder))
        best = aw.compose("I forgot my PIN").contexts[0]
        assert cli("review", "reject", best.id).code == 0
        aw.refresh()
        assert best.id not in [context.id for context in aw.compose("I forgot my PIN").contexts]
    assert checked == []


def test_a_cut_upload_leaves_the_old_version_serving_until_a_push_finishes_it(app, url, s3, cli):
    s3.fault = lambda method, path: "down" if method == "PUT" and path.endswith("manifest.json") else None
    with pytest.raises(StoreError, match="afterword versions --push"):
        teach(app)
    assert app.answer(LOAN) == "loans"
    assert not store_check(cli)["ok"]
    with afterword.load(url, strict=True) as aw:
        assert aw.version == "v0001"
        s3.fault = lambda method, path: None
        assert cli("versions", "--push", "--json").json == {
            "store": url,
            "serving": "v0002",
            "uploaded": 1,
            "removed": 0,
        }
        assert answers(aw) == {"loans"}
    s3.requests.clear()
    assert app.optimize().status == "unchanged"
    assert {method for method, _ in s3.requests} <= {"GET", "HEAD"}


def test_pruning_reaches_the_store_and_leaves_other_objects_alone(app, url, bucket):
    bucket.put("app/versions/notes.txt", "mine")
    teach(app)
    teach(app, "rates")
    teach(app, skip=6)
    kept = sorted(path.name for path in app.workspace.artifacts.glob("v*"))
    assert stored(bucket) == kept
    assert "v0001" not in kept
    assert bucket.contents()["app/versions/notes.txt"] == b"mine"


def test_a_rejection_reaches_apps_at_once_and_so_does_taking_it_back(url, cli):
    with afterword.load(url, strict=True) as aw:

        def served():
            aw.refresh()
            return [context.id for context in aw.compose("I forgot my PIN").contexts]

        best = served()[0]
        assert cli("review", "reject", best).code == 0
        assert best not in served()
        aw.feedback(aw.record(aw.compose(LOAN), "cards"), correction="mortgage desk", trusted=True)
        assert "mortgage desk" in answers(aw)
        assert best not in served()
        assert cli("review", "approve", best).code == 0
        assert best in served()


def test_forget_reaches_the_store_and_its_copies_or_says_that_it_has_not(app, url, bucket, s3, cli, elsewhere):
    def traces():
        copies = [path.read_bytes() for path in elsewhere.root.rglob("*") if path.is_file()]
        return [sum(b"Zanzibar" in data for data in place) for place in (bucket.contents().values(), copies)]

    def own_answers():
        aw.refresh()
        return {context.response for context in aw.compose(asked, user_id="ann").contexts}

    [asked] = queries("loans", 1)
    ids = app.log(rated(1, topics=["loans"], answer="Ask Zanzibar", user_id="ann"))
    app.optimize()
    teach(app, "rates")
    with afterword.load(url, strict=True) as aw:
        assert all(traces())
        assert "Ask Zanzibar" in own_answers()
        s3.fault = lambda method, path: "down"
        result = cli("forget", "--interaction", *ids, "--yes")
        assert (result.code, "afterword versions --push" in result.err) == (1, True)
        assert url in result.out
        s3.fault = lambda method, path: None
        assert not store_check(cli)["ok"]
        assert cli("forget", "--interaction", *ids, "--yes").code == 0
        assert store_check(cli)["ok"]
        assert "Ask Zanzibar" not in own_answers()
        assert (aw.version, traces()) == ("v0003", [0, 0])
        assert cli("rollback").code == 0
        aw.refresh()
        assert (aw.version, traces()) == ("v0002", [0, 0])


def test_another_workspace_cannot_overwrite_a_store(app, url, bucket, cli):
    before = bucket.contents()
    shutil.rmtree(app.workspace.artifacts)
    assert "--take-over" in cli("versions", "--push").err
    assert bucket.contents() == before


def test_a_backup_from_before_a_rollback_cannot_undo_it_unless_it_takes_the_store_over(app, url, bucket, cli, tmp_path):
    teach(app)
    backup = shutil.copytree(app.workspace.root, tmp_path / "backup")
    assert cli("rollback").code == 0
    before = bucket.contents()
    push = ["versions", "--push", "--json", "--workspace", str(backup)]
    assert main(push) == 1
    assert bucket.contents() == before
    bucket.files.rm_file(f"{bucket.name}/app/CURRENT")
    assert main(push) == 0
    assert json.loads(bucket.contents()["app/CURRENT"])["current"] == "v0002"
    assert "--take-over" in store_check(cli)["message"]


def test_a_rejection_outlasts_the_workspaces_overlay_and_the_apps_cache(app, url, s3, cli, elsewhere):
    def served(aw):
        aw.refresh()
        return [context.id for context in aw.compose("I forgot my PIN").contexts]

    with afterword.load(url) as aw:
        best = served(aw)[0]
        assert cli("review", "reject", best).code == 0
        shutil.rmtree(app.workspace.root / "overlay")
        assert cli("versions", "--push").code == 0
        assert best not in served(aw)
        s3.fault = lambda method, path: "down"
        shutil.rmtree(elsewhere.cache)
        assert served(aw)
        assert best not in served(aw)


def test_an_app_starts_before_anything_is_published_and_a_mounted_folder_is_a_store_too(app, cli, elsewhere, tmp_path):
    url = f"file://{tmp_path}/my share/app"
    with afterword.load(url) as aw, afterword.load(tmp_path / "my share" / "app") as early:
        assert aw.version is early.version is None
        assert "Nothing has been published" in aw.health()["problems"][0]
        app.configure(f'[scale]\nstore = "{url}"\n')
        teach(app)
        assert answers(aw) == answers(early) == {"loans"}
    with afterword.load(tmp_path / "my share" / "app") as by_path:
        assert answers(by_path) == {"loans"}


def test_a_server_serves_from_the_store_and_its_events_come_back_through_it(app, url, bucket, cli, elsewhere, tmp_path):
    address = f"http://127.0.0.1:{free_port()}"
    command = [sys.executable, "-m", "afterword", "serve", "--store", url, "--port", address.rpartition(":")[2]]
    with running(command, f"{address}/health", tmp_path / "log"), afterword.load(address, strict=True) as aw:
        assert httpx2.get(f"{address}/health", trust_env=False).json()["version"] == aw.version == "v0001"
        aw.feedback(aw.record(aw.compose("I forgot my PIN", id="far"), "cards"), correction="loans")
    for segment in elsewhere.inbox.glob("*.jsonl"):
        bucket.put(f"inbox/{segment.name}", segment.read_bytes())
    assert cli("ingest", f"{bucket.url}/inbox").code == 0
    assert app.sql("select correction, trusted from outcomes where interaction_id = 'far'") == [("loans", False)]
    assert app.sql("select distinct version from exposures where interaction_id = 'far'") == [("v0001",)]


def test_serving_without_a_store_does_not_import_fsspec(workspace):
    code = (
        f"import sys, afterword; afterword.load({json.dumps(str(workspace.root))}); assert 'fsspec' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_an_apps_own_feedback_lasts_until_it_is_learned_rolled_back_or_erased(app, url, cli, elsewhere):
    def correct(query, correction, user):
        aw.feedback(aw.record(aw.compose(query, user_id=user), "cards"), correction=correction, trusted=True)

    def fresh(query):
        aw.refresh()
        return [context.response for context in aw.compose(query).contexts if context.details.get("fresh")]

    rate = "what is the exchange rate"
    with afterword.load(url, strict=True) as aw:
        correct(LOAN, "mortgage desk", "ann")
        aw.record(aw.compose("hello"), "hi")
        teach(app, "rates")
        assert (fresh(LOAN), aw.version) == (["mortgage desk"], "v0002")
        assert cli("ingest", elsewhere.inbox).code == 0
        correct(rate, "travel desk", "bob")
        app.optimize()
        assert (fresh(LOAN), fresh(rate), aw.version) == ([], ["travel desk"], "v0003")
        assert "mortgage desk" in answers(aw)
        assert cli("rollback").code == 0
        assert "mortgage desk" not in answers(aw)
        assert cli("forget", "--user", "bob", "--yes").code == 0
        assert fresh(rate) == []
    assert b"travel desk" not in (elsewhere.root / "overlay" / "notes.jsonl").read_bytes()
