"""Logs in an S3-compatible store."""

import gzip
import io
import json
import sys

import polars as pl
import pytest

from tests.support.workspaces import select


def lines(*ids):
    return "".join(json.dumps({"id": name, "query": f"Question {name}?", "response": "Yes."}) + "\n" for name in ids)


def downloads(s3):
    return sorted(path.split("/", 2)[2] for method, path in s3.requests if method == "GET" and path.count("/") > 1)


def test_a_folder_a_glob_and_one_object_load_like_local_files(bucket, cli, workspace):
    table = io.BytesIO()
    pl.DataFrame({"id": ["d"], "query": ["Question d?"], "response": ["Yes."]}).write_parquet(table)
    bucket.put("logs/day=1/part 0.jsonl", lines("a", "b") + "{broken\n")
    bucket.put("logs/day=2/part [0].jsonl.gz", gzip.compress(lines("c").encode()))
    bucket.put("logs/day=2/part-1.parquet", table.getvalue())
    bucket.put("logs/day=2/_SUCCESS", "")
    bucket.put("logs/.staging/part.jsonl", lines("hidden"))
    bucket.put("logs-old/part.jsonl", lines("old"))
    bucket.put("more/é.csv", "id;query;response\r\ne;Question e?;Yes.\r\n".encode("utf-16"))
    bucket.put("more/f.jsonl", lines("f"))

    assert cli("ingest", f"{bucket.url}/logs", "--allow", "all", "--json").json["loaded"] == 4
    assert cli("ingest", f"{bucket.url}/m*/*.csv", f"{bucket.url}/more/f.jsonl", "--json").json["loaded"] == 2
    assert select(workspace, "select string_agg(id, '' order by id) from interactions") == [("abcdef",)]
    assert select(workspace, "select file, line from rejects") == [(f"{bucket.url}/logs/day=1/part 0.jsonl", 3)]


def test_a_source_fetches_only_what_is_new_or_changed(bucket, s3, cli, workspace):
    workspace.settings_file.write_text(f'[ingest.sources.app]\nlocation = "{bucket.url}/logs/"\n')
    assert "No file matches" in cli("ingest").out
    bucket.put("logs/1.jsonl", lines("a"))
    bucket.put("logs/2.jsonl", lines("b"))
    assert cli("ingest", "--json").json["loaded"] == 2
    bucket.put("logs/2.jsonl", lines("c"))
    bucket.put("logs/3.jsonl", lines("d"))
    s3.requests.clear()
    assert cli("ingest", "--json").json["loaded"] == 2
    assert set(downloads(s3)) == {"logs/2.jsonl", "logs/3.jsonl"}
    assert "Passed over 3 files" in cli("ingest").out

    s3.requests.clear()
    assert cli("ingest", f"{bucket.url}/logs/1.jsonl", "--set", "task=support").code == 0
    assert select(workspace, "select task from interactions where id = 'a'") == [("support",)]


@pytest.mark.parametrize("fault", ["down", "cut"])
def test_a_failed_download_loads_nothing_and_the_next_pull_makes_up_for_it(bucket, s3, cli, workspace, fault):
    workspace.settings_file.write_text(f'[ingest.sources.app]\nlocation = "{bucket.url}/logs/*.jsonl"\n')
    bucket.put("logs/1.jsonl", lines(*"abcd"))
    s3.fault = lambda method, path: fault if method == "GET" and path.endswith(".jsonl") else None
    failed = cli("ingest")
    assert (failed.code, f"The source app failed. Cannot use {bucket.url}" in failed.err) == (1, True)
    assert select(workspace, "select count(*) from interactions") == [(0,)]
    s3.fault = lambda method, path: None
    assert cli("ingest", "--json").json["loaded"] == 4


def test_a_stopped_file_and_a_dry_run_are_not_taken_for_loaded(bucket, cli):
    bucket.put("stars.jsonl", "".join(f'{{"query": "q{n}", "response": "r", "score": {n}}}\n' for n in range(1, 6)))
    bucket.put("good.jsonl", lines("a"))
    assert cli("ingest", f"{bucket.url}/good.jsonl", "--dry-run").code == 0
    for loaded in (1, 0):
        result = cli("ingest", bucket.url, "--json")
        assert (result.code, json.loads(result.out)["loaded"]) == (2, loaded)
        assert f"{bucket.url}/stars.jsonl" in result.err


def test_documents_of_the_same_name_in_two_folders_are_both_kept(bucket, cli, workspace):
    for team in ("cards", "loans"):
        bucket.put(f"{team}/fees.md", f"# Fees\n\nThe fees of {team}.")
        assert cli("ingest", f"{bucket.url}/{team}").code == 0
    assert select(workspace, "select id from documents order by id") == [("fees.md",), (f"{bucket.url}/loans/fees.md",)]


def test_a_wrong_address_or_a_missing_driver_is_explained(bucket, cli, monkeypatch):
    for url, message in {
        f"{bucket.url}/nothing.jsonl": "holds no logs",
        "s3://no-such-bucket/logs": "no-such-bucket",
        "s4://name:hunter2@logs": "s4://logs: s4:// is no kind of storage",
    }.items():
        result = cli("ingest", url)
        assert result.code and message in result.err, result.err
    monkeypatch.setitem(sys.modules, "fsspec", None)
    assert 'pip install ".[s3]"' in cli("ingest", bucket.url).err
