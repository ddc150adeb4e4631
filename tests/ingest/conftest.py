import json
import shutil
from contextlib import ExitStack

import duckdb
import pytest

from afterword.settings.ingest import ReadOptions
from afterword.sql import sql_files
from afterword.tasks.ingest.stage import ingest_paths
from afterword.tasks.warehouse.connection import private_file
from tests.support.shortcuts import kept_open
from tests.support.workspaces import select


@pytest.fixture
def save(tmp_path):
    """Write bytes, text, or a list of rows as JSON lines; a row that is a string is written as it is."""

    def write(content, name="log.jsonl"):
        if isinstance(content, list):
            content = "".join((row if isinstance(row, str) else json.dumps(row)) + "\n" for row in content)
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def ingest(workspace, new_run, save):
    """Save and load one file. Every report must account for all its rows.

    The warehouse then stays open, which makes later queries quick, until `ingest.close()`.
    """

    def load(content, name="log.jsonl", **options):
        opened.enter_context(kept_open(workspace))
        [report] = ingest_paths(new_run(), [save(content, name)], ReadOptions(**options)).files
        assert report.read == report.loaded + report.duplicates + report.rejected + report.held
        return report

    with ExitStack() as opened:
        load.close = opened.close
        yield load


@pytest.fixture
def rows(workspace):
    return lambda query: select(workspace, query)


@pytest.fixture
def stored_earlier(workspace):
    """Give the workspace a warehouse of seven migrations, with these rows in its tables."""

    def store(**tables):
        workspace.state.mkdir(parents=True, exist_ok=True)
        with duckdb.connect(private_file(workspace)) as db:
            db.execute("create schema store; create table store.migrations (name varchar, applied_at timestamptz)")
            for name, statements in list(sql_files("migrations").items())[:7]:
                db.execute(statements)
                db.execute("insert into store.migrations values (?, now())", [name])
            for table, row in ((table, row) for table, rows in tables.items() for row in rows):
                values = [json.dumps(v, separators=(",", ":")) if type(v) in (dict, list) else v for v in row.values()]
                db.execute(f"insert into store.{table} ({', '.join(row)}) values ({', '.join('?' * len(row))})", values)
        shutil.copyfile(private_file(workspace), workspace.snapshot)

    return store
