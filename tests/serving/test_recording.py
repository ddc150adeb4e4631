import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from afterword.serving import inbox
from tests.support.desk import CARD, events

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs fork and resource limits")


def run(workspace, program):
    start = (
        f"import afterword, json, os, signal, sys, time; aw = afterword.load({str(workspace.root)!r}, strict=True)\n"
    )
    return subprocess.run([sys.executable, "-c", start + program], capture_output=True, text=True, timeout=120)


@pytest.mark.fast
def test_threads_record_each_event_once_across_segments(workspace, load, monkeypatch):
    monkeypatch.setattr(inbox, "_SEGMENT_BYTES", 10_000)
    aw = load()
    with ThreadPoolExecutor(8) as pool:
        ids = list(pool.map(lambda number: aw.record(aw.compose(f"q{number}"), "r"), range(400)))
    assert sorted(event["id"] for event in events(workspace)) == sorted(ids)
    assert len(list(workspace.inbox.iterdir())) > 5


@posix_only
def test_acknowledged_event_survives_a_kill(workspace):
    done = run(workspace, "print(aw.record(aw.compose('q'), 'r'), flush=True); os.kill(os.getpid(), signal.SIGKILL)")
    assert (done.returncode, [event["id"] for event in events(workspace)]) == (-9, done.stdout.split())


@posix_only
def test_forked_workers_compose_write_segments_of_their_own_and_see_each_others_feedback(workspace, desk):
    program = """
first = aw.record(aw.compose("Where is my card?"), "parent")
ready, tell = os.pipe()
for _ in range(3):
    if not os.fork():
        signal.alarm(60)
        prompt = aw.compose("Where is my card?")
        aw.record(prompt, prompt.contexts[0].response)
        os.write(tell, b".")
        while aw.compose("Where is my card?").contexts[0].response != "Track it.":
            time.sleep(0.05)
        os._exit(0)
[os.read(ready, 1) for _ in range(3)]
aw.feedback(first, correction="Track it.", trusted=True)
print([os.wait()[1] for _ in range(3)])
"""
    assert run(workspace, program).stdout == "[0, 0, 0]\n"
    assert sorted(event["response"] for event in events(workspace, "interaction")) == [CARD.response] * 3 + ["parent"]
    assert len(list(workspace.inbox.iterdir())) == 4


@posix_only
def test_forked_workers_first_prompt_has_the_feedback_that_came_while_it_was_idle(workspace):
    program = """
ready, tell = os.pipe()
if not os.fork():
    os.read(ready, 1)
    print(len(aw.compose("Where is my card?").contexts), flush=True)
    os._exit(0)
aw.feedback(aw.record(aw.compose("Where is my card?"), "No idea."), correction="Track it.", trusted=True)
os.write(tell, b".")
os.wait()
"""
    assert run(workspace, program).stdout == "1\n"


@posix_only
def test_full_disk_is_reported_and_events_are_written_once_there_is_room(workspace):
    program = """
import resource
hard = resource.getrlimit(resource.RLIMIT_FSIZE)[1]
resource.setrlimit(resource.RLIMIT_FSIZE, (400, hard))
for number in range(3):
    aw.record(aw.compose("q", id=number), "r" * 500)
full = aw.health()
resource.setrlimit(resource.RLIMIT_FSIZE, (hard, hard))
aw.refresh()
print(json.dumps([full, aw.health()]))
"""
    done = run(workspace, program)
    full, after = json.loads(done.stdout)
    assert (full["status"], full["waiting_events"], after["status"]) == ("degraded", 3, "ok")
    assert "Free disk space" in done.stderr
    whole_lines = [line for path in workspace.inbox.iterdir() for line in path.read_bytes().split(b"\n")[:-1]]
    assert sorted(json.loads(line)["id"] for line in whole_lines) == ["0", "1", "2"]
    assert len(list(workspace.inbox.iterdir())) == 1


def test_events_waiting_in_memory_are_bounded(workspace, load, monkeypatch):
    monkeypatch.setattr(inbox, "MOST_WAITING_BYTES", 2500)
    workspace.inbox.write_text("a file, where the folder should be")
    aw = load()
    for _ in range(5):
        aw.record(aw.compose("q"), "r" * 900)
    assert (aw.health()["waiting_events"], aw.health()["dropped_events"]) == (2, 3)


def test_a_correction_by_response_id_is_served_at_once_unless_two_calls_have_the_id(load, caplog):
    aw = load()
    for query, name in (("Where is my card?", "once"), ("How do I change my PIN?", "twice"), ("Any fees?", "twice")):
        aw.record(aw.compose(query, user_id="ann"), "No idea.", metadata={"response_id": name})
    for name in ("once", "twice"):
        aw.feedback(name, correction="Track it.")
    served = aw.compose("Where is my card?", user_id="ann").contexts
    assert [context.text for context in served] == ["Where is my card?"] and aw.health()["overlay"] == 1
    assert "twice" in caplog.text
