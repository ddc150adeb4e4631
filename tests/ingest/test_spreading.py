"""Ingest on workers, which here are this process behind pickle."""

import io
import json
import pickle
from dataclasses import replace

import polars as pl
import pytest

from afterword.settings.ingest import ReadOptions
from afterword.storage.workspace import Workspace
from afterword.tasks.ingest import checks, fast_path, spreading
from afterword.tasks.ingest.stage import ingest_paths
from afterword.tasks.models.workers import IN_PROCESS, Workers
from tests.support.shortcuts import kept_open
from tests.support.workspaces import select

TABLES = ("interactions", "outcomes", "kpis", "documents", "rejects", "revisions", "checks", "bookmarks")
VARYING = "('loaded_at', 'rejected_at', 'replaced_at', 'conversation')"


class Reversing(Workers):
    """The last job of each round ends first. With `tries`, the results of all but the last try are lost."""

    remote = True

    def __init__(self, tries=1):
        self.tries, self.rounds, self.handed_back = tries, [], 0

    def map(self, name, jobs, take, *, at_once=None):
        sent = [pickle.dumps(job) for job in jobs]
        self.rounds.append(len(sent))
        for job in reversed(sent):
            results = [pickle.dumps(list(pickle.loads(job)())) for _ in range(self.tries)]
            for result in pickle.loads(results[-1]):
                self.handed_back += result[1] is None
                take(result)


@pytest.fixture
def compare(new_run, save, tmp_path, monkeypatch):
    """Load a file in one process and on workers, in about `blocks` blocks. Return the report, once they agree."""
    monkeypatch.setattr(spreading, "_WORTH_A_TASK", 0)
    monkeypatch.setattr(checks, "_SAMPLE_ROWS", 15)

    def load(folder, path, options, workers):
        workspace = Workspace(tmp_path / folder)
        with kept_open(workspace):
            run = replace(new_run(), workspace=workspace, workers=workers)
            [report] = ingest_paths(run, [path], ReadOptions(**options)).files
            query = f"select columns(lambda name: name not in {VARYING})::varchar from store."
            stored = {table: select(workspace, query + table) for table in TABLES}
            return report, stored, select(workspace, "select text from store.conversations order by text")

    def both(content, workers, name="log.jsonl", blocks=3, **options):
        path = save(content, name)
        alone = load("alone", path, options, IN_PROCESS)
        for module in (spreading, fast_path):
            monkeypatch.setattr(module, "BLOCK_BYTES", path.stat().st_size // blocks + 1)
        assert load("spread", path, options, workers) == alone
        assert workers.rounds
        return alone[0]

    return both


def calls(count, **fields):
    return [{"query": f"q{n % 20}", "response": "ok" * (n % 7), "score": n % 2, **fields} for n in range(count)]


def chat(*texts):
    return [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(texts)]


ODD = [
    "broken",
    "",
    {"response": "no query"},
    {"query": "I am ann@example.com", "tenant": "acme", "x": [1], "score": "yes"},
    {"query": "too good", "score": 7},
    {"interaction_id": "a", "score": 1},
]


@pytest.mark.parametrize("options", [{"public": True}, {"redact": True, "set": {"task": "support"}}])
def test_workers_load_lines_as_one_process_does_although_each_job_runs_twice(compare, options):
    versions = [{"id": "a", "query": text} for text in ("first", "second")]
    long = [{"query": "go on", "messages": chat(*"abcdefghi"[:length])} for length in (7, 9)]
    log = [versions[0], long[0], *calls(30), *ODD, *calls(30), *ODD, long[1], versions[1]]
    text = "".join((row if isinstance(row, str) else json.dumps(row)) + "\n" for row in log) + '{"query": "cut'
    workers = Reversing(tries=2)
    report = compare(text, workers, **options)
    assert (report.error, report.rejected, report.replaced) == (None, 7, 1)
    assert (workers.rounds, workers.handed_back) == ([2, 1], 0)


def test_a_grown_log_goes_on_from_its_bookmark(compare):
    compare(calls(6), Reversing(), blocks=1)
    assert compare([*calls(12), "broken"], Reversing()).loaded == 6


def test_a_date_order_that_only_the_last_line_settles_is_passed_on_to_later_blocks(compare):
    workers = Reversing()
    log = [*calls(12, timestamp="01/02/2025"), *calls(1, timestamp="13/02/2025")]
    assert compare(log, workers).loaded == 13
    assert (workers.rounds, workers.handed_back) == ([2, 1], 2)


def test_the_first_ambiguous_line_stops_the_batch(compare):
    assert "line 7: the date" in compare([*calls(6), *calls(6, timestamp="01/02/2025")], Reversing()).error


def test_scores_beyond_the_scale_are_counted_over_all_blocks(compare):
    assert "from 2 to 5" in compare([{"query": "q", "score": n} for n in (2, 3, 4, 5)], Reversing(), blocks=2).error


def test_conversations_and_episodes_among_the_rows_get_the_same_ids(compare):
    turns = [{"messages": chat("hi", "hello")}, *calls(9), {"query": ["a", "b"], "response": ["c", "d"]}, *calls(9)]
    workers = Reversing()
    assert compare(
        [*calls(1), *turns, *turns], workers, blocks=4, map={"query": "query", "response": "response"}
    ).loaded
    assert workers.handed_back


def test_workers_type_a_csv_file_and_its_notes_come_back(compare):
    days = [f'2025-03-{day:02},"two\nlines",revenue,{day}' for day in range(1, 10)]
    table = ["timestamp,remark,name,value", *days, "soon,,revenue,1", '2025-04-01,,revenue,"1,234"', "1,2,3,4,5,6"]
    report = compare(table, Reversing(), "kpis.csv", blocks=2)
    assert (report.loaded, report.rejected) == (10, 2)
    assert any("separates thousands" in note for note in report.notes)


def test_workers_type_documents_from_parquet(compare):
    pl.DataFrame({"text": ["a", "b", None], "groups": [["hr"], [], []]}).write_parquet(file := io.BytesIO())
    assert compare(file.getvalue(), Reversing(), "faq.parquet").kinds == {"documents": 2}


def test_a_small_file_needs_no_workers(new_run, save):
    workers = Reversing()
    workers.slots = None
    assert ingest_paths(replace(new_run(), workers=workers), [save(calls(4))]).loaded == 4
    assert workers.rounds == []
