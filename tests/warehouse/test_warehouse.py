import csv
import io
import subprocess
import sys

import duckdb
import polars as pl
import pytest

from afterword.core.errors import AfterwordError
from afterword.settings.ingest import ExportSettings
from afterword.tasks.warehouse.export import export_views
from afterword.tasks.warehouse.locks import locked
from afterword.tasks.warehouse.schema import models
from tests.support.workspaces import ROOT, select, write_jsonl

SECRET = "=HYPERLINK(1) secret"


@pytest.fixture
def loaded(cli, tmp_path):
    row = {"id": "a", "query": SECRET, "response": SECRET, "correction": SECRET, "metadata": {"note": SECRET}}
    document = tmp_path / "page.md"
    document.write_text(f"# {SECRET}")
    assert cli("ingest", write_jsonl(tmp_path / "log.jsonl", [row, {"response": SECRET}]), document).code == 0


@pytest.mark.fast
def test_every_view_and_column_has_a_comment_and_is_in_the_manual(workspace):
    for listing, lacking in (("duckdb_columns()", "is null"), ("duckdb_views()", "not like 'Grain:%'")):
        assert (
            select(workspace, f"from {listing} where schema_name = 'main' and not internal and comment {lacking}") == []
        )
    manual = (ROOT / "docs" / "warehouse.md").read_text()
    assert [model.name for model in models() if f"`{model.name}`" not in manual] == []


def test_json_has_plain_values(loaded, cli):
    query = "select metadata, 1.50 as price, 'nan'::double as x, date '2025-03-01' as day from interactions"
    assert cli("sql", query, "--json").json == [
        {"metadata": {"note": SECRET}, "price": 1.5, "x": None, "day": "2025-03-01"}
    ]
    assert cli("sql", "from kpis", "--json").json == []
    assert cli("sql", "select count(*) as n from interactions").out == "n\n-\n1\n"


def test_csv_keeps_formulas_from_running_and_numbers_as_numbers(loaded, cli):
    printed = cli("sql", """select query as "@a", -2 as b, ' +1' as c, 'x;=1' as d from interactions""", "--csv").out
    assert list(csv.reader(io.StringIO(printed))) == [["'@a", "b", "c", "d"], ["'" + SECRET, "-2", "' +1", "x;=1"]]


def test_a_query_is_written_as_parquet(loaded, cli, tmp_path):
    assert cli("sql", "select id, query from interactions", "--output", tmp_path / "out.parquet").code == 0
    assert pl.read_parquet(tmp_path / "out.parquet").rows() == [("a", SECRET)]


def test_a_wrong_or_writing_query_exits_with_2(loaded, cli):
    for query, cause in (
        ("select nothing from interactions", "nothing"),
        ("delete from store.hot_outcomes", "read-only"),
    ):
        result = cli("sql", query)
        assert (result.code, cause in result.err) == (2, True)


def test_every_view_is_exported_with_or_without_text(loaded, cli, workspace, tmp_path):
    def holding_text(folder):
        assert {path.stem for path in folder.iterdir()} == {model.name for model in models()}
        return {path.stem for path in folder.iterdir() if "secret" in str(pl.read_parquet(path).rows())}

    assert export_views(workspace, ExportSettings(), holder="test").rows == {}
    assert export_views(workspace, ExportSettings(folder="out"), holder="test").rows["interactions"] == 1
    assert holding_text(workspace.root / "out") == set()
    assert pl.read_parquet(workspace.root / "out" / "outcomes.parquet")["interaction_id"].to_list() == ["a"]
    cli("sql", "--export", tmp_path / "full")
    assert holding_text(tmp_path / "full") >= {"interactions", "outcomes", "documents", "rejects"}


def test_an_analyst_who_holds_the_snapshot_open_blocks_no_run(loaded, workspace, tmp_path):
    more = write_jsonl(tmp_path / "more.jsonl", [{"query": "More"}])
    with duckdb.connect(workspace.snapshot) as analyst:
        command = [sys.executable, "-m", "afterword", "ingest", more, "--workspace", workspace.root]
        subprocess.run(command, check=True, capture_output=True)
        assert analyst.sql("select count(*) from interactions").fetchall() == [(1,)]
    with duckdb.connect(workspace.snapshot, read_only=True) as analyst:
        assert analyst.sql("select count(*) from interactions").fetchall() == [(2,)]


def test_a_second_run_says_who_holds_the_lock_and_goes_on_when_it_is_free(workspace, tmp_path):
    log = write_jsonl(tmp_path / "log.jsonl", [{"query": "Hi"}])
    command = [sys.executable, "-m", "afterword", "ingest", log, "--workspace", workspace.root]
    with locked(workspace, "warehouse", holder="the nightly run"):
        with (
            pytest.raises(AfterwordError, match="held by the nightly run"),
            locked(workspace, "warehouse", holder="me", wait=0),
        ):
            pass
        second = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
        assert "held by the nightly run" in second.stderr.readline()
    assert "1 loaded" in second.communicate()[0]


def test_a_warehouse_of_a_newer_release_is_refused_unchanged(loaded, cli, workspace, tmp_path):
    select(workspace, "insert into store.migrations values ('9999_future', now())")
    before = workspace.snapshot.read_bytes()
    result = cli("ingest", tmp_path / "log.jsonl")
    assert (result.code, "newer Afterword" in result.err, workspace.snapshot.read_bytes() == before) == (1, True, True)


def test_a_missing_sql_file_is_a_wrong_call(cli):
    cli("credit")
    assert cli("sql", "missing.sql").code == 2
