import json
import os
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from afterword import ArtifactError
from afterword.tasks.release.versions import serve_version
from tests.support.desk import CARD, PIN, answers, events
from tests.support.servers import eventually
from tests.support.workspaces import publish


def edit_manifest(folder, **fields):
    manifest = folder / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | fields))


DAMAGE = {
    "checksum": lambda folder: (folder / "examples" / "vectors.faiss").write_bytes(b"cut short"),
    "missing": lambda folder: (folder / "encoder" / "model.onnx").unlink(),
    "cannot be read": lambda folder: (folder / "manifest.json").write_text("{"),
    "Upgrade Afterword": lambda folder: edit_manifest(folder, format=99),
}


def test_no_request_fails_or_mixes_versions_through_publishes_and_rollbacks(workspace, load):
    publish(workspace, [CARD])
    aw, stop = load(strict=True), threading.Event()

    def ask():
        seen = set()
        while not stop.wait(0.002):
            prompt = aw.compose("Where is my card?")
            seen.add((prompt.version, *answers(prompt)))
        return seen

    with ThreadPoolExecutor(4) as pool:
        askers = [pool.submit(ask) for _ in range(4)]
        try:
            publish(workspace, [PIN])
            for version in ("v0002", "v0001", "v0002", "v0001"):
                serve_version(workspace, version)
                eventually(lambda v=version: aw.version == v)
        finally:
            stop.set()
    assert set.union(*(asker.result() for asker in askers)) == {("v0001", CARD.response), ("v0002", PIN.response)}


@pytest.mark.parametrize("cause", DAMAGE)
def test_bad_version_is_refused_and_the_last_good_one_serves_even_after_a_restart(workspace, aw, load, cause):
    folder = shutil.copytree(workspace.artifacts / "v0001", workspace.artifacts / "v0002")
    edit_manifest(folder, version="v0002")
    with aw.versions.lock:
        serve_version(workspace, "v0002")
        DAMAGE[cause](folder)
    aw.refresh()
    for process in (aw, load()):
        assert (process.version, answers(process.compose("Where is my card?"))[0]) == ("v0001", CARD.response)
        assert cause in process.health()["problems"][0]
    with pytest.raises(ArtifactError, match=cause):
        load(strict=True)


def test_broken_settings_leave_the_last_good_ones_in_force(workspace, aw):
    workspace.settings_file.write_text("[serving]\nshadwo = true")
    aw.refresh()
    assert aw.compose("Where is my card?").contexts
    assert "Did you mean `shadow`" in aw.health()["problems"][0]


def test_artifact_copied_alone_serves_without_batch_libraries_or_a_network(workspace, desk, tmp_path):
    shutil.move(workspace.artifacts / "v0001", tmp_path / "copy")
    shutil.rmtree(workspace.artifacts)
    program = """
import socket, sys
for name in "torch prefect duckdb polars transformers sklearn scipy fastapi afterword.tasks afterword.flows".split():
    sys.modules[name] = None
socket.socket = None
import afterword
aw = afterword.load(sys.argv[1], strict=True)
prompt = aw.compose("Where is my card?")
aw.feedback(aw.record(prompt, "No idea."), correction="Track it.", trusted=True)
print(prompt.contexts[0].response, aw.compose("Where is my card?").contexts[0].response)
"""
    environment = os.environ | {"AFTERWORD_WORKSPACE": str(workspace.root), "AFTERWORD_CACHE": str(tmp_path / "none")}
    out = subprocess.check_output([sys.executable, "-c", program, tmp_path / "copy"], env=environment, text=True)
    assert out == "It is in the post. Track it.\n"
    assert len(events(workspace)) == 2


def test_nothing_serves_once_the_pointer_is_removed_but_a_lost_folder_changes_nothing(workspace, aw):
    workspace.artifacts.rename(workspace.root / "unmounted")
    aw.refresh()
    assert aw.version == "v0001"
    workspace.artifacts.mkdir()
    aw.refresh()
    assert (aw.version, aw.compose("Where is my card?").contexts) == (None, [])
