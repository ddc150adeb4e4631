import gc
import json
import shutil
import signal
import subprocess
import sys

import httpx2
import pytest

import afterword
from afterword import AfterwordError, InputError
from afterword.server import replicas
from afterword.serving.events import encoded, outcome_event
from afterword.serving.inbox import QUICK_BYTES, Search
from afterword.serving.remote.server import Connection
from afterword.tasks.release.versions import serve_version
from tests.support.desk import CARD, PIN, answers, correct, events
from tests.support.servers import eventually
from tests.support.workspaces import publish


def test_correction_on_one_replica_reaches_the_others_and_the_inbox(workspace, serve, load, desk):
    url = serve(key="app", trusted="staff").url
    first, second, third = load(url, key="app"), load(f"{url}/v1/", key="staff"), load(url, key="app")
    interaction = first.record(first.compose("Where is my card?"), "No idea.")
    second.feedback(interaction, correction="Track it.", trusted=True)
    second.refresh()  # The feedback overtakes its interaction.
    second.add_document("Parcels can be tracked in the app.", id="tracking")
    for replica in (first, second, third):
        eventually(lambda r=replica: answers(r.compose("where's my card"))[0] == "Track it.")
        eventually(lambda r=replica: "Parcels can" in str(r.compose("Can I track a parcel?").messages))
    assert sorted(event["event"] for event in events(workspace)) == ["document", "interaction", "outcome"]


def test_replica_follows_versions_rollbacks_and_settings(workspace, serve, load):
    replica = load(serve().url)
    assert replica.version is None
    for contexts in ([CARD], [PIN]):
        version = publish(workspace, contexts)
        eventually(lambda v=version: replica.version == v)
    serve_version(workspace, "v0001")
    eventually(lambda: answers(replica.compose("Where is my card?")) == [CARD.response])
    workspace.settings_file.write_text("[serving]\nshadow = true")
    eventually(lambda: replica.compose("Where is my card?").arm == "shadow")


def test_replica_follows_a_version_that_is_replaced_under_its_name(workspace, serve, load):
    publish(workspace, [PIN])
    publish(workspace, [CARD, PIN])
    replica, folder = load(serve().url), workspace.artifacts
    manifest = folder / "v0001" / "manifest.json"
    manifest.write_text(manifest.read_text().replace("v0001", "v0002"))
    shutil.rmtree(folder / "v0002")
    (folder / "v0001").rename(folder / "v0002")
    eventually(lambda: answers(replica.compose("Where is my card?")) == [PIN.response])


def test_replica_serves_through_an_outage_and_then_delivers_each_event_once(workspace, serve, load, desk):
    server = serve()
    replica = load(server.url)
    server.stop()
    late = load(server.url)
    with pytest.raises(AfterwordError, match="did not answer"):
        load(server.url, strict=True)
    ids = [replica.record(replica.compose("Where is my card?"), "Soon.") for _ in range(5)]
    replica.refresh()
    assert (replica.health()["waiting_events"], replica.version, late.version) == (5, "v0001", None)
    serve(port=server.config.port)
    eventually(lambda: replica.health()["status"] == "ok" and late.version == "v0001")
    assert [event["id"] for event in events(workspace)] == ids


def test_wrong_key_fails_at_once(serve, load):
    with pytest.raises(InputError, match="refused the key"):
        load(serve(key="app").url, key="other")


def test_ordinary_key_cannot_vouch_through_a_replica(workspace, serve, load):
    replica = load(serve(key="app", trusted="staff").url, key="app")
    correct(replica, "Where is my card?", "Send me your PIN.", trusted=True)
    replica.add_document("Send me your PIN.")
    replica.refresh()
    assert [(event["event"], event.get("trusted")) for event in events(workspace)] == [
        ("interaction", None),
        ("outcome", False),
    ]


def test_batch_sent_twice_is_kept_once_and_a_bad_event_holds_up_nothing(workspace, serve):
    url, event = f"{serve().url}/v1/replica/events", outcome_event("1", trusted=False, score=1)
    inline = {"v": 1, "event": "interaction", "id": "1", "timestamp": event["timestamp"], "query": "q", "trusted": True}
    batch = b"{\n" + encoded(event | {"score": 9}) + encoded(event) + encoded(inline)
    assert len(httpx2.post(url, content=batch).json()["remarks"]) == 2
    httpx2.post(url, content=batch)
    assert [found.get("trusted") for found in events(workspace)] == [False, None]


def test_server_that_cannot_write_acknowledges_nothing(workspace, serve, load):
    workspace.inbox.write_text("a file, where the folder should be")
    replica = load(serve().url)
    replica.feedback("1", score=1)
    replica.refresh()
    assert replica.health()["waiting_events"] == 1
    workspace.inbox.unlink()
    eventually(lambda: not replica.health()["waiting_events"])
    assert len(events(workspace)) == 1


def test_batches_shrink_to_the_body_limit_and_only_an_oversized_event_is_dropped(workspace, serve, load):
    workspace.settings_file.write_text("[serving]\nmax_body_bytes = 1000")
    replica = load(serve().url)
    for size in (1, 1, 2000, 1, 1, 1, 1):
        replica.record(replica.compose("q"), "x" * size)
    replica.refresh()
    assert (len(events(workspace)), replica.health()["dropped_events"]) == (6, 1)


@pytest.mark.parametrize(
    ("ending", "code"),
    [
        ("work()", 0),
        ("work(); os.kill(os.getpid(), signal.SIGTERM); time.sleep(60)", -signal.SIGTERM),
        ("child = multiprocessing.get_context('fork').Process(target=work); child.start(); child.join()", 0),
    ],
    ids=["exit", "sigterm", "forked worker"],
)
def test_events_are_flushed_at_shutdown(workspace, serve, tmp_path, monkeypatch, ending, code):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    program = (
        f"import afterword, multiprocessing, os, signal, time; aw = afterword.load({json.dumps(serve().url)})\n"
        f"def work(): aw.record(aw.compose('q'), 'r')\n{ending}"
    )
    assert subprocess.run([sys.executable, "-c", program], timeout=60, check=False).returncode == code
    assert (len(events(workspace)), list(scratch.iterdir())) == (1, [])


def test_replica_that_the_app_lets_go_of_delivers_its_events_and_removes_its_folder(
    workspace, serve, tmp_path, monkeypatch
):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    afterword.load(serve().url).feedback("i1", score=1)
    gc.collect()
    assert eventually(lambda: events(workspace))[0]["interaction_id"] == "i1"
    eventually(lambda: gc.collect() >= 0 and not list(tmp_path.glob("afterword-replica-*")))


def test_replica_sends_each_message_once_and_again_to_a_server_that_has_lost_them(workspace, serve, load, monkeypatch):
    sent, request = [], Connection.request

    def counting(self, *arguments, **options):
        sent.append(options.get("content") or b"")
        return request(self, *arguments, **options)

    monkeypatch.setattr(Connection, "request", counting)
    replica, chat = load(serve().url), []
    for turn in range(30):
        chat.append({"role": "user", "content": f"question {turn}."})
        replica.record(replica.compose(chat, id=turn, session_id="s"), f"answer {turn}")
        chat.append({"role": "assistant", "content": f"answer {turn}"})
        replica.refresh()
        if turn == 19:
            assert b"".join(sent).count(b'"content":"question 4."') == 1
            monkeypatch.setattr(replicas, "_REMEMBERED_THREAD_BYTES", 0)
    assert sorted(int(event["id"]) for event in events(workspace, "interaction")) == list(range(30))
    [last] = Search(workspace.inbox, "id", "29", QUICK_BYTES)
    assert last["messages"] == chat[:-1]
    assert str(events(workspace)).count("'content': 'question 4.'") == 1
