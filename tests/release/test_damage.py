"""A version that is damaged is replaced. One that the machine cannot read just now is left alone."""

import errno
import json
import os
from itertools import product
from pathlib import Path

import faiss
import pytest

from afterword.core.errors import ArtifactError, DamagedArtifactError
from afterword.retrieval import artifact
from afterword.storage.files import checksum
from afterword.tasks.release.versions import stored_versions
from tests.support.app import rated


@pytest.fixture
def folder(app):
    app.log(rated(1))
    return app.workspace.artifacts / app.optimize().serving


@pytest.mark.parametrize("name", ["examples/vectors.faiss", "examples/owners.npy", "examples/scopes.json"])
def test_a_version_that_passes_its_checksums_and_cannot_be_parsed_is_replaced(app, folder, name):
    (folder / name).write_bytes(b"")
    manifest = json.loads((folder / "manifest.json").read_text())
    manifest["checksums"][name] = checksum(folder / name)
    (folder / "manifest.json").write_text(json.dumps(manifest))
    assert app.optimize().serving == "v0002"


@pytest.mark.parametrize("newest", ["rolled back", "refused"])
@pytest.mark.parametrize("earlier_is_whole", [True, False])
def test_with_nothing_to_publish_a_damaged_version_gives_way_to_an_earlier_one(app, cli, newest, earlier_is_whole):
    for topic in ("cards", "pin", "rates"):
        if (topic, newest) == ("rates", "refused"):
            app.configure("[gate]\nrequire_pass = true\n")
        app.log(rated(2, topics=[topic]))
        app.optimize()
    if newest == "rolled back":
        cli("rollback")
    for version in ["v0002"] if earlier_is_whole else ["v0001", "v0002"]:
        (app.workspace.artifacts / version / "manifest.json").write_text("{")
    if earlier_is_whole:
        summary = app.optimize()
        assert (summary.serving, app.answer(rated(2, topics=["cards"])[0]["query"])) == ("v0001", "cards")
        assert "v0002" in summary.message and "v0001" in summary.message
    else:
        with pytest.raises(ArtifactError, match=r"(?s)v0002 is damaged.*optimize --force"):
            app.optimize()
        assert app.sql("select status from runs order by started_at desc limit 1") == [("failed",)]
        assert app.optimize(force=True).status == "published"


def test_a_passing_fault_gets_no_version_replaced_or_removed(app, cli, folder, monkeypatch):
    def refusing(path, *arguments, opened=Path.open, **options):
        if path.name == name:
            raise OSError(number, os.strerror(number), str(path))
        return opened(path, *arguments, **options)

    def refusing_index(path, _):
        raise RuntimeError(f"Error: 'f' failed: could not open {path} for reading: {os.strerror(number)}")

    for name, number in product(["manifest.json", "owners.npy", "by FAISS"], [errno.EACCES, errno.EIO]):
        with monkeypatch.context() as patch:
            patch.setattr(*((faiss, "read_index", refusing_index) if name == "by FAISS" else (Path, "open", refusing)))
            with pytest.raises(ArtifactError) as raised:
                app.optimize()
            assert not isinstance(raised.value, DamagedArtifactError), (name, number)
            assert cli("forget", "--user", "nobody", "--yes").code == 1
    assert (app.optimize().status, stored_versions(app.workspace)) == ("unchanged", ["v0001"])


def test_a_night_with_nothing_new_checksums_each_serving_file_once(app, folder, monkeypatch):
    checked = []
    monkeypatch.setattr(artifact, "checksum", lambda path: checked.append(path) or checksum(path))
    assert app.optimize().status == "unchanged"
    assert sorted(checked) == sorted(path for path in (folder / "examples").rglob("*") if path.is_file())
