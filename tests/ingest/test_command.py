import gzip
import io
import sys

import pytest

HI = {"id": "a", "query": "Hi", "response": "Hello"}


@pytest.mark.fast
def test_the_count_is_printed_and_stored_with_the_run(cli, save, rows):
    result = cli("ingest", save([HI, HI, "broken"]))
    assert (result.code, "3 rows read = 1 loaded + 1 duplicate + 1 rejected" in result.out) == (0, True)
    assert rows("select status, summary ->> 'loaded' from runs") == [("done", "1")]


def test_standard_input_is_detected_by_content(cli, rows, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(gzip.compress(b"interaction_id,score\na,-1\n"))))
    assert cli("ingest", "-", "--score-scale", "-1..1").code == 0
    assert rows("select file, score from outcomes") == [("<stdin>", 0)]


def test_a_dry_run_shows_the_reading_and_writes_nothing(cli, save, workspace, rows):
    path = save("Q,A\nHi,Hello\n", "log.csv")
    flags = ("--map", "query=Q", "--map", "response=A")
    shown = cli("ingest", path, *flags, "--dry-run").out
    assert all(part in shown for part in ("query from q", "response: Hello", "1 loaded"))
    assert list(workspace.root.iterdir()) == []
    cli("ingest", save([HI]))
    assert cli("ingest", save([HI, HI | {"id": "b"}]), "--dry-run", "--json").json["duplicates"] == 1
    assert rows("select count(*) from interactions union all select count(*) from runs") == [(1,), (1,)]


@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        (None, [], "does not exist"),
        (b"", [], "is empty"),
        (bytes(range(256)), [], "is binary"),
        (b"PAR1 and no more", [], "damaged Parquet"),
        (b"PK\x03\x04 and no more", [], "not a readable workbook"),
        ([HI], ["--map", "qeury=x"], "Did you mean query?"),
        ([HI], ["--map", "Answer=response"], "--map response=Answer"),
        ([HI], ["--format", "langfuse"], "does not look like langfuse"),
        ([HI], ["--timezone", "Mars"], "--timezone"),
    ],
)
def test_wrong_input_exits_with_2_and_its_cause(cli, save, tmp_path, content, flags, message):
    result = cli("ingest", tmp_path / "log" if content is None else save(content, "log"), *flags)
    assert (result.code, message in result.err) == (2, True), result.err


@pytest.mark.fast
def test_a_folder_of_documents_follows_its_files(cli, save, rows, tmp_path):
    save("# Cards\n\nFive days.", "help/cards/index.md")
    loans = save("Two weeks.", "help/loans.txt")
    save(b"%PDF broken", "help/broken.pdf")
    save([HI, HI | {"id": "b"}], "help/log.txt")
    assert cli("ingest", tmp_path / "help", "--json").json["rejected"] == 1
    assert rows("select id, title from documents") == [("cards/index.md", "Cards"), ("loans.txt", "loans")]
    cli("ingest", save("Six days.", "help/cards/index.md"), save("Other.", "wiki/loans.txt"))
    loans.unlink()
    cli("ingest", tmp_path / "help", "--prune")
    assert rows("select text from documents order by 1") == [("Other.",), ("Six days.",)]


def test_a_table_holds_documents_or_is_one(cli, save, rows):
    listed, prices = save("id,text,groups\nd,Body,hr; legal\n", "a.csv"), save("Item,Price\nCard,5\n", "prices.csv")
    cli("ingest", listed, prices, "--kind", "documents")
    assert rows("select id, groups from documents order by 1") == [("d", ["hr", "legal"]), ("prices.csv", None)]


def test_a_scheduled_ingest_succeeds_before_the_app_has_recorded_anything(cli):
    assert cli("ingest").code == 2
    cli("init")
    result = cli("ingest")
    assert (result.code, result.out) == (0, "Nothing new.\n")


def test_an_error_spells_out_the_control_characters_that_it_quotes(cli, tmp_path):
    result = cli("ingest", tmp_path / "\x1b[2J.jsonl")
    assert (result.code, "\x1b" in result.err, r"\x1b[2J.jsonl" in result.err) == (2, False, True)
