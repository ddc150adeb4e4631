import pytest

from afterword.core.errors import AfterwordError
from afterword.flows.nightly import nightly_flow
from tests.support.app import rated
from tests.support.workspaces import write_jsonl


def test_a_source_that_fails_fails_the_night_after_the_others_were_learned_and_published(app, prefect, tmp_path):
    log, missing = write_jsonl(tmp_path / "log.jsonl", rated(2)), tmp_path / "missing.jsonl"
    app.configure("".join(f"[ingest.sources.{path.stem}]\nlocation = '{path}'\n" for path in (log, missing)))

    with pytest.raises(AfterwordError, match=r"missing\.jsonl"):
        nightly_flow(str(app.workspace.root), 0)

    assert app.answer("I forgot my PIN") == "pin"
    recorded = app.sql("select command, id, status, summary ->> 'serving' from runs order by started_at")
    assert [(command, status, serving) for command, _, status, serving in recorded] == [
        ("nightly", "failed", "v0001"),
        ("ingest", "failed", None),
        ("credit", "done", None),
        ("optimize", "done", "v0001"),
        ("publish", "done", "v0001"),
    ]
    nightly, *parts = runs = prefect.flow_runs(app.workspace)
    assert [run["name"] for run in runs] == [f"{command} {run_id}" for command, run_id, *_ in recorded]
    assert nightly["state_type"] == "FAILED"
    assert {(run["state_type"], bool(run["parent_task_run_id"])) for run in parts} == {("COMPLETED", True)}
