"""Workspaces that were written earlier open whole with today's code."""

import re
import tomllib

import pytest

from afterword.settings import Settings
from afterword.settings.reading import read_settings
from afterword.tasks.ingest.stage import drain_inbox
from afterword.tasks.run import recorded_run
from afterword.tasks.warehouse.connection import open_snapshot
from tests.formats import local_artifact
from tests.formats.reading import FIXTURES, TODAY, prompts_of, rows_of, scripted_models, unpack
from tests.support.app import App, rated


@pytest.fixture(params=sorted(FIXTURES.glob("*.tar.xz")), ids=lambda path: path.name)
def expected(request, tmp_path, workspace):
    """Unpacks a fixture as the test's workspace."""
    with scripted_models():
        yield unpack(request.param, tmp_path)


def assert_rows(db, views):
    """A view may have gained columns since."""
    for view, then in views.items():
        assert rows_of(db, view, then["columns"]) == then, view


def within(part, whole):
    if isinstance(part, dict):
        return all(key in whole and within(value, whole[key]) for key, value in part.items())
    return part == whole


def test_todays_formats_have_a_fixture():
    assert TODAY.exists(), "A format has changed. Run: python -m tests.formats.make"
    assert local_artifact.TODAY.exists(), "A format has changed. Run: python -m tests.formats.local_artifact"


def test_a_fixture_is_small_and_names_no_folder_of_the_machine_that_made_it(expected, tmp_path):
    assert max(path.stat().st_size for path in FIXTURES.iterdir()) < 200_000
    for path in filter(lambda path: path.is_file(), tmp_path.rglob("*")):
        assert not re.search(rb"/(tmp|home|root|work|Users|private|var)/", path.read_bytes()), path


def test_the_settings_file_means_the_same_and_every_key_is_still_known(expected, workspace):
    written = tomllib.loads(workspace.settings_file.read_text())
    assert within(written, read_settings(workspace).model_dump(mode="json"))
    assert within(expected["settings"], Settings.model_validate(expected["settings"]).model_dump(mode="json"))


def test_the_views_give_the_same_rows_before_and_after_an_upgrade(expected, workspace, new_run):
    with open_snapshot(workspace) as db:
        assert_rows(db, expected["views"])
    with new_run().warehouse() as db:
        db.execute("delete from store.models")  # So that today's views are built even if they are the same.
    with new_run().warehouse() as db:
        assert_rows(db, expected["views"])


def test_review_reads_it_and_leaves_it_as_it_is(expected, workspace, cli):
    def files():
        return {path: path.read_bytes() for path in workspace.root.rglob("*") if path.is_file()}

    before, contexts = files(), expected["views"]["contexts"]
    rows = [dict(zip(contexts["columns"], row, strict=True)) for row in contexts["rows"]]
    examples = {row["id"]: row["text"] for row in rows if row["kind"] == "example"}
    listed = cli("review", "list", "--kind", "example", "--status", "all", "--limit", "1000", "--json").json
    assert {row["id"]: row["text"] for row in listed} == examples
    assert cli("review", "show", min(examples), "--json").json["context"]["text"] == examples[min(examples)]
    assert files() == before


def test_the_inbox_drains_from_where_it_was_left(expected, workspace):
    assert len(expected["drained"]["interactions"]["rows"]) == len(expected["views"]["interactions"]["rows"]) + 3
    with recorded_run(workspace, "ingest") as run:
        drain_inbox(run)
    with open_snapshot(workspace) as db:
        assert_rows(db, expected["drained"])


def test_the_artifacts_and_the_overlay_compose_the_same_prompts(expected, workspace):
    assert prompts_of(workspace.root, expected["requests"]) == expected["prompts"]


@pytest.mark.parametrize("fixture", sorted(local_artifact.FOLDER.glob("*.tar.xz")), ids=lambda path: path.name)
def test_an_artifact_with_its_own_encoder_and_a_network_composes_the_same_prompts(fixture, tmp_path, workspace):
    then = unpack(fixture, tmp_path)
    parts = {path.name for path in workspace.artifacts.rglob("*")}
    assert {"model.onnx", "adapter.npz", "lists.faiss", "codes.faiss"} <= parts
    assert all(prompt["contexts"] for prompt in then["prompts"])
    with local_artifact.as_if_large():
        assert prompts_of(workspace.root, then["requests"]) == then["prompts"]


def test_a_further_run_learns_from_the_old_log_the_old_inbox_and_a_new_log(expected, workspace, tmp_path, cli):
    assert cli("promote", "v0002").code == 0  # No run publishes over a canary.
    app = App(workspace, None, tmp_path)
    new = {"id": "new", "query": "Do you open on Sundays?", "response": "Never on Sundays.", "score": 1}
    app.log([new, *rated(1, topics=["loans"], id="forgotten", user_id="u45")])
    summary = app.optimize(budget=50)
    assert (summary.status, summary.serving) == ("published", "v0003")
    assert app.sql("select id from interactions where user_id = 'u45'") == []
    served = "select response from contexts where status = 'active' and kind = 'example'"
    assert {"security", "Freeze it in the app.", "Never on Sundays."} <= {text for (text,) in app.sql(served)}
    assert app.answer("Do you open on Sundays?", user_id="ann") == "Never on Sundays."
