"""What killed processes leave behind."""

import os
import subprocess
import sys
from contextlib import suppress

import duckdb
import psutil

from afterword.tasks.warehouse.connection import open_snapshot, open_warehouse, private_file
from tests.support.servers import eventually
from tests.support.shortcuts import start_warehouse
from tests.support.workspaces import ROOT


def log_of(path, statement):
    """The write-ahead log that a connection leaves if it is killed after `statement`."""
    with duckdb.connect(path) as db:
        db.execute(statement)
        return path.with_name(f"{path.name}.wal").read_bytes()


def test_an_analysts_stale_log_brings_nothing_back(workspace, cli, tmp_path):
    (logs := tmp_path / "a.jsonl").write_text('{"query": "I live in Zanzibar", "response": "Noted.", "user_id": "u"}')
    assert cli("ingest", logs).code == 0
    stale = workspace.root / "warehouse.duckdb.wal"
    log = log_of(workspace.snapshot, "create table mine as select query from interactions")
    assert b"Zanzibar" in log
    stale.write_bytes(log)
    (spilled := workspace.root / "warehouse.duckdb.tmp").mkdir()
    (spilled / "block").write_bytes(log)
    assert cli("forget", "--user", "u", "--yes").code == 0
    assert [path for path in workspace.root.rglob("*") if path.is_file() and b"Zanzibar" in path.read_bytes()] == []
    stale.write_bytes(log)  # From a connection that was still open.
    with open_snapshot(workspace) as db:
        assert db.execute("from duckdb_tables() where table_name = 'mine'").fetchall() == []


def test_the_log_of_a_warehouse_that_was_moved_away_is_not_replayed_into_the_next(workspace):
    start_warehouse(workspace)
    with open_warehouse(workspace, holder="test", snapshot=True):
        path = private_file(workspace)
    log = log_of(path, "insert into store.hot_interactions (id, query) values ('i', 'Hi')")
    path.unlink()
    path.with_name(f"{path.name}.wal").write_bytes(log)
    with open_warehouse(workspace, holder="test") as db:
        assert db.execute("from store.interactions").fetchall() == []


def test_the_temporary_prefect_server_ends_with_a_killed_flow(workspace, tmp_path):
    def ended(process):
        with suppress(psutil.NoSuchProcess):
            return process.status() == psutil.STATUS_ZOMBIE
        return True

    env = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")}
    env |= {f"PREFECT_SERVER_{chore}_ON_START": "false" for chore in ("DATABASE_MIGRATE", "REGISTER_BLOCKS")}
    code = f"from afterword.flows.credit import credit_flow; credit_flow({str(workspace.root)!r})"
    with subprocess.Popen([sys.executable, "-c", code], cwd=ROOT, env=env | {"PREFECT_HOME": str(tmp_path)}) as flow:
        children = []

        def started():
            children[:] = psutil.Process(flow.pid).children()
            with suppress(psutil.Error):
                return {"uvicorn", "-S"} <= {word for child in children for word in child.cmdline()}

        try:
            eventually(started, seconds=120)
            [server] = [child for child in children if "uvicorn" in child.cmdline()]
            flow.kill()
            eventually(lambda: ended(server), seconds=60)
        finally:
            for process in [flow, *children]:
                with suppress(psutil.Error):
                    process.kill()
