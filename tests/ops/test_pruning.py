import os
import time

import pytest

from afterword.serving.events import encoded
from afterword.serving.inbox import InboxWriter
from afterword.tasks.ingest.stage import drain_inbox
from afterword.tasks.models.cache import Cache
from afterword.tasks.ops.prune import prune
from tests.support.workspaces import select


def event(name):
    return encoded({"v": 1, "event": "interaction", "id": name, "query": name, "response": "ok"})


def aged(path, days, content=None):
    if content is not None:
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content)
    os.utime(path, (time.time() - days * 86_400,) * 2)
    return path


def test_a_segment_goes_only_when_it_is_old_drained_and_has_no_writer(workspace, new_run):
    run, writer = new_run(), InboxWriter(workspace.inbox)
    writer.append(event("live"))
    [live] = workspace.inbox.iterdir()
    aged(live, 30)
    aged(workspace.inbox / "done.jsonl", 8, event("done"))
    aged(workspace.inbox / "torn.jsonl", 8, event("torn") + b'{"v": 1, "never acknowl')
    recent = aged(workspace.inbox / "recent.jsonl", 6, event("recent"))
    grown = aged(workspace.inbox / "grown.jsonl", 8, event("grown"))
    drain_inbox(run)
    aged(grown, 8, event("grown") + event("more"))
    unread = aged(workspace.inbox / "unread.jsonl", 8, event("unread"))

    assert prune(run).segments == 2

    assert set(workspace.inbox.iterdir()) == {live, recent, grown, unread}
    writer.append(event("later"))
    writer.close()
    aged(live, 30)
    drain_inbox(run)
    assert prune(run).segments == 3
    assert select(workspace, "select count(*) from interactions") == [(8,)]
    assert select(workspace, "select file from store.bookmarks") == [("inbox/recent.jsonl",)]


@pytest.mark.fast
def test_the_newest_reports_and_cache_entries_stay(workspace, new_run):
    run = new_run("[retention]\nreports = 2\ncache_mb = 0.4\n")
    reports = [aged(workspace.reports / f"2026010{day}T020700-abcdef.html", 9 - day, b"") for day in (1, 2, 3)]
    notes = aged(workspace.reports / "notes.html", 100, b"")
    calls = Cache(workspace.cache / "calls.sqlite")
    calls.put({str(number): bytes(1000) for number in range(1000)})
    current, _ = (aged(workspace.cache / f"embeddings-{days}.sqlite", days, b"") for days in (40, 50))
    scratch = aged(workspace.root / ".warehouse.duckdb.0123.tmp", 0, b"left by a killed run")

    pruned = prune(run)

    assert set(workspace.reports.iterdir()) == {*reports[1:], notes}
    kept = sorted(map(int, calls.get(map(str, range(1000)))))
    assert kept == list(range(pruned.cache_entries, 1000)) and len(kept) > 150
    assert (workspace.cache / "calls.sqlite").stat().st_size <= 400_000
    assert list(workspace.cache.glob("embeddings-*")) == [current] and not scratch.exists()
