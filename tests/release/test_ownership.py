"""Which workspace may publish to a store. None of this needs a version."""

import json
import shutil

import pytest

from afterword.settings.reading import read_settings
from afterword.storage.objects import StoreError, opened_store
from afterword.storage.workspace import Workspace
from afterword.tasks.release import object_store
from afterword.tasks.release.ownership import Pointer
from afterword.tasks.run import Run
from tests.support.shortcuts import start_warehouse


def run_in(root):
    return Run("test-run", "test", Workspace(root), read_settings(Workspace(root)))


def pushes(root, **options):
    try:
        return bool(object_store.update_store(run_in(root), **options))
    except StoreError as error:
        assert "--take-over" in str(error)
        return False


@pytest.fixture
def original(workspace, new_run, tmp_path):
    start_warehouse(workspace)
    with new_run(f'[scale]\nstore = "file://{tmp_path}/store"').warehouse():
        return workspace.root


@pytest.mark.parametrize("store_is", ["empty", "filled", "of the first release"])
def test_a_copy_is_refused_and_the_original_goes_on(original, tmp_path, store_is):
    current = tmp_path / "store" / "CURRENT"
    assert store_is == "empty" or pushes(original)
    if store_is == "of the first release":
        current.write_text(json.dumps(json.loads(current.read_text()) | {"owner": "0" * 32}))
        (original / "artifacts" / ".owner").write_text("0" * 32)
    copy = shutil.copytree(original, tmp_path / "copy")
    assert [pushes(copy), pushes(original), pushes(copy)] == [False, True, False]
    (copy / "afterword.toml").write_text(f'[scale]\nstore = "file://{tmp_path}/trials"')
    assert pushes(copy)


def test_a_moved_or_restored_workspace_goes_on_and_one_elsewhere_can_take_over(original, tmp_path):
    assert pushes(original)
    moved = original.rename(tmp_path / "moved")
    assert pushes(moved)
    shutil.copytree(moved.rename(tmp_path / "damaged"), moved, ignore=shutil.ignore_patterns("state"))
    assert pushes(moved)
    far = shutil.copytree(moved, tmp_path / "far", ignore=shutil.ignore_patterns("state"))
    assert [pushes(far), pushes(far, take_over=True), pushes(far), pushes(moved)] == [False, True, True, False]


@pytest.mark.parametrize("first", [None, b"first"])
def test_s3_refuses_a_write_that_another_has_overtaken_at_the_last_moment(bucket, s3, first):
    def overtake(method, path):
        if method == "PUT":
            s3.fault = lambda method, path: None
            bucket.put("CURRENT", b"theirs")

    if first:
        bucket.put("CURRENT", first)
    with opened_store(bucket.url) as (files, root):
        pointer, s3.fault = Pointer.read(files, f"{root}/CURRENT"), overtake
        assert (pointer.swap(b"ours"), bucket.contents()) == (False, {"CURRENT": b"theirs"})
        assert Pointer.read(files, f"{root}/CURRENT").swap(b"ours")


def test_a_push_that_is_overtaken_fails_and_leaves_the_others_pointer(original, tmp_path, monkeypatch):
    assert pushes(original)
    current = tmp_path / "store" / "CURRENT"
    monkeypatch.setattr(object_store, "renew_withdrawals", lambda run: current.write_text("theirs"))
    with pytest.raises(StoreError):
        object_store.update_store(run_in(original), take_over=True)
    assert current.read_text() == "theirs"
