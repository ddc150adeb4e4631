"""A warehouse with partitions reads as one without, and a write replaces only the files that it touches."""

import shutil
from contextlib import nullcontext

import duckdb
import pytest

from afterword.core.errors import AfterwordError
from afterword.settings.ingest import ReadOptions
from afterword.storage.workspace import Workspace
from afterword.tasks.ingest.stage import ingest_paths
from afterword.tasks.ops.forget.erasure import Request
from afterword.tasks.ops.forget.stage import forget
from afterword.tasks.run import recorded_run
from afterword.tasks.warehouse.connection import open_snapshot, private_file
from afterword.tasks.warehouse.partitions import flushing
from tests.ops.test_forget import holding
from tests.support.shortcuts import kept_open, start_warehouse
from tests.support.workspaces import select, write_jsonl

TALK = [{"role": "user" if n % 2 == 0 else "assistant", "content": f"turn {n} of a long talk"} for n in range(41)]
VIEWS = {
    "interactions": "* exclude (run_id, loaded_at, last_message_id)",
    "outcomes": "* exclude (run_id, loaded_at)",
    "kpis": "* exclude (run_id, loaded_at)",
    "revisions": "kind, id, content ->> 'response', content ->> 'value'",
    "messages": "message",
}


def row(name, month, **fields):
    return {
        "id": name,
        "timestamp": f"2026-{month:02}-05T10:00:00Z",
        "query": f"about {name}",
        "response": "ok",
        **fields,
    }


def load(workspace, name, rows, **options):
    start_warehouse(workspace)
    with recorded_run(workspace, "ingest") as run:
        path = write_jsonl(workspace.root.parent / f"{name}.jsonl", rows)
        [report] = ingest_paths(run, [path], ReadOptions(allow=("all",), **options)).files
    assert not report.error
    return report.loaded, report.duplicates, report.replaced


def erase(workspace, user):
    with recorded_run(workspace, "forget") as run:
        return forget(run, Request("user", [user]))


def files(workspace):
    query = "select name from store.partitions where retired_at is null and kind = 'interactions'"
    return {name for (name,) in select(workspace, query)}


def ids(workspace):
    with open_snapshot(workspace) as db:
        return sorted(name for (name,) in db.execute("select id from interactions").fetchall())


def history(workspace):
    """Each batch is about rows that an earlier one stored."""
    nameless = [{"query": "no id", "response": "twice"}] * 2
    amounts = [{"name": "Spend", "user_id": "ann", "timestamp": "2026-01-06", "value": value} for value in (1, 2)]
    batches = [
        (
            "early",
            [{"interaction_id": "b", "score": 0}, {"session_id": "s", "interaction_id": "session:s", "score": 1}],
        ),
        ("amounts", amounts[:1]),
        (
            "log",
            [
                row("a", 1, score=1, session_id="s"),
                row("b", 2),
                row("a", 1, metadata={"tenant": "acme"}, user_id="ann"),
            ],
        ),
        ("nameless", nameless),
        ("talk", [{"id": "t1", "messages": TALK[:31], "response": TALK[31]["content"], "session_id": "t"}]),
        ("again", [row("a", 1, response="better", session_id="s"), row("b", 2), row("c", 1, session_id="s")]),
        ("nameless", nameless * 2),
        ("more talk", [{"id": "t2", "messages": TALK, "response": "bye", "session_id": "t"}]),
        ("amounts", [{**amounts[1], "name": "spend"}]),
    ]
    with kept_open(workspace):
        counts = [load(workspace, name, rows) for name, rows in batches]
    return counts, {
        view: select(workspace, f"select {columns} from {view} order by all") for view, columns in VIEWS.items()
    }


@pytest.mark.slow
def test_loading_gives_the_same_rows_and_counts_with_partitions_as_without(workspace, monkeypatch):
    whole = history(workspace)
    assert not workspace.partitions.exists()
    shutil.rmtree(workspace.root)
    monkeypatch.setattr(flushing, "HOT_ROWS", 0)
    assert history(workspace) == whole
    assert all(whole[1].values())
    assert select(workspace, "select count(*) from store.hot_interactions") == [(0,)]


def test_rows_keep_the_order_of_a_load_that_several_threads_share(new_run):
    with new_run().warehouse() as db:
        db.execute("set threads = 4; create temp table staged as select n::varchar as id from range(300_000) as t(n)")
        db.execute("insert into store.hot_interactions by name select id, '' as query from staged")
        assert db.execute("select count(distinct rowid - id::bigint) from store.interactions").fetchall() == [(1,)]


def test_a_write_replaces_only_its_own_month_and_an_open_snapshot_goes_on_reading(workspace, partitioned):
    load(workspace, "first", [row("a", 1), row("b", 2), row("c", 3)])
    before = files(workspace)
    with duckdb.connect(workspace.snapshot, read_only=True) as analyst:
        load(workspace, "second", [row("a", 1), row("b", 2, response="changed")])
        assert analyst.execute("select response from interactions where id = 'b'").fetchall() == [("ok",)]
    [gone], [new] = before - files(workspace), files(workspace) - before
    assert (gone.split("/")[1], new.split("/")[1], len(before)) == ("month=2026-02", "month=2026-02", 3)
    select(workspace, "update store.partitions set retired_at = retired_at - interval 25 hour")
    load(workspace, "second", [row("a", 1), row("b", 2, response="changed")])
    assert not (workspace.partitions / gone).exists()
    assert ids(workspace) == ["a", "b", "c"]


def test_a_moved_workspace_reads_its_own_files_and_the_snapshot_stands_in_for_a_lost_one(workspace, partitioned):
    load(workspace, "first", [row("a", 1)])
    moved = Workspace(workspace.root.rename(workspace.root.with_name("it's [moved]*")))
    assert ids(moved) == ["a"]
    private_file(moved).unlink()
    shutil.rmtree(moved.cache, ignore_errors=True)
    assert load(moved, "second", [row("a", 1), row("b", 2)]) == (1, 1, 0)
    with duckdb.connect(moved.snapshot, read_only=True) as analyst:
        assert analyst.execute("select count(*) from interactions").fetchall() == [(2,)]


def test_a_flush_that_is_killed_loses_nothing_and_leaves_nothing_for_forget_to_miss(
    workspace, partitioned, monkeypatch
):
    def killed(*_):
        raise KeyboardInterrupt

    load(workspace, "first", [row("a", 1), row("quokka", 1, user_id="ann")])
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(flushing, "_switch", killed)
        load(workspace, "second", [row("a", 1, response="changed"), row("b", 2)])
    assert select(workspace, "select id, response from interactions order by id") == [
        *(("a", "changed"), ("b", "ok"), ("quokka", "ok"))
    ]
    shutil.copy(
        workspace.partitions / (name := min(files(workspace))), workspace.partitions / f"{name}.unknown.parquet"
    )
    assert len([path for path in holding(workspace, "quokka") if path.startswith("partitions")]) > 2
    erase(workspace, "ann")
    assert (holding(workspace, "quokka"), ids(workspace)) == (set(), ["a", "b"])


def test_partitions_move_to_a_bucket_which_may_be_down_and_which_a_copy_cannot_change(
    workspace, partitioned, bucket, s3
):
    def stored():
        found = [data for name, data in bucket.contents().items() if name.startswith("house/interactions")]
        for number, data in enumerate(found):
            (workspace.root.parent / f"{number}.parquet").write_bytes(data)
        paths = [str(workspace.root.parent / f"{number}.parquet") for number in range(len(found))]
        return {name for (name,) in duckdb.read_parquet(paths).select("id").fetchall()}

    load(workspace, "first", [row("a", 1), row("quokka", 1, user_id="ann"), row("c", 3, user_id="bob")])
    workspace.settings_file.write_text(f'[scale]\nwarehouse = "{bucket.url}/house/"\n')
    load(workspace, "second", [row("b", 2)])
    assert stored() == {"a", "b", "c", "quokka"}

    s3.fault = lambda method, path: "down" if method == "PUT" else None
    load(workspace, "third", [row("d", 4)])
    s3.fault = lambda method, path: None
    assert ids(workspace) == ["a", "b", "c", "d", "quokka"]

    copy = Workspace(shutil.copytree(workspace.root, workspace.root.with_name("copy")))
    for place, refusal in ((copy, pytest.raises(AfterwordError, match="is a copy")), (workspace, nullcontext())):
        with refusal:
            erase(place, "ann" if place is workspace else "bob")
    assert (stored(), ids(workspace)) == ({"a", "b", "c", "d"}, ["a", "b", "c", "d"])
    assert list(workspace.partitions.rglob("*.parquet")) == []
