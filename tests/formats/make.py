"""Add a fixture of today's formats: `python -m tests.formats.make`. All of its data is model-written.

The archive holds a used workspace, and in `expected.json` what the code that wrote it read from it.
"""

import json
import os
import shutil
import sys
import tempfile
from contextlib import chdir
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import afterword
from afterword.cli.main import main as command
from afterword.flows.optimize import optimize
from afterword.settings.reading import read_settings
from afterword.storage.workspace import Workspace
from afterword.tasks.ingest.stage import drain_inbox
from afterword.tasks.run import recorded_run
from afterword.tasks.warehouse.connection import open_snapshot, open_warehouse
from afterword.tasks.warehouse.partitions import flushing, tables
from afterword.tasks.warehouse.schema import models
from tests.formats.reading import TODAY, pack, prompts_of, rows_of, scripted_models
from tests.support import shop
from tests.support.app import corrected, rated
from tests.support.handbook import HANDBOOK
from tests.support.workspaces import write_jsonl

SETTINGS = """
[models.target]
model = "scripted"
base_url = "http://model.invalid/v1"

[encoder]
model = "bag-of-words"
base_url = "http://encoder.invalid/v1"

[ingest.sources.reviews]
location = "../reviews.jsonl"
stale_after_hours = 1000000

[kpis.resolved]
direction = "up"
kind = "rate"

[composer]
examples = 3

[serving]
explore = 0.3
"""
CHAT = [
    {"role": "system", "content": "Name the queue."},
    {"role": "user", "content": "I forgot my PIN"},
    {"role": "assistant", "content": "security"},
    {"role": "user", "content": "And my new card has not arrived"},
]
TALK = [{"role": ("user", "assistant")[turn % 2], "content": f"Turn {turn}."} for turn in range(12)]
REQUESTS = [
    {"query": "I forgot my PIN", "user_id": "ann"},
    {"query": "What does express delivery of a new card cost?", "user_id": "ann"},
    {"query": "How large is the bonus pool?", "user_id": "ann"},
    {"query": "How large is the bonus pool?", "user_id": "ann", "tenant": "acme", "groups": ["hr"]},
    {"query": "Can I freeze my card?", "user_id": "bob"},
    {"query": "When are the branches open?", "user_id": "bob"},
    {"messages": CHAT, "user_id": "bob"},
    {"messages": shop.looked_up(7), "tools": shop.TOOLS, "task": "shop", "user_id": "bob"},
]
# The columns to compare once the inbox is drained.
DRAINED = {
    "interactions": ["id", "query", "response", "user_id", "session_id", "messages", "version"],
    "outcomes": ["interaction_id", "score", "correction", "follow_up", "trusted"],
    "documents": ["id", "text", "tenant", "groups"],
    "exposures": ["interaction_id", "context_id", "position", "propensity"],
}
KEPT = ("afterword.toml", "warehouse.duckdb", "partitions", "inbox", "overlay", "artifacts")


def main():
    if TODAY.exists():
        sys.exit(f"{TODAY} exists. A released format keeps its fixture; delete an unreleased one to make it again.")
    with tempfile.TemporaryDirectory() as name, chdir(name), scripted_models():
        folder = Path(name).resolve()
        os.environ["AFTERWORD_WORKSPACE"] = str(folder / "workspace")
        workspace = Workspace.locate()
        use(workspace)
        move_paths(workspace, folder)
        Path("expected.json").write_text(json.dumps(contents(workspace)))
        pack(TODAY, ["expected.json", *(f"workspace/{name}" for name in KEPT)])


def run(*arguments):
    assert command(arguments) == 0, arguments


def learn(workspace, **options):
    with recorded_run(workspace, "optimize") as current:
        return optimize(replace(current, budget=150), **options)


def use(workspace):
    """Leave something in every view, two versions, a canary, and events that no run has drained."""
    workspace.root.mkdir()
    workspace.settings_file.write_text(SETTINGS)
    answered = corrected("pin", 16, "security") + rated(10, topics=["cards", "rates", "loans"])
    log = [
        {"id": f"i{n}", "timestamp": f"2026-01-01T09:{n:02}:00Z", "session_id": f"s{n}", "user_id": f"u{n}", **row}
        for n, row in enumerate(answered)
    ]
    kpis = [{"name": "resolved", "value": row["score"], "session_id": row["session_id"]} for row in log]
    documents = [{"id": name, "text": text} for name, text in HANDBOOK.items()]
    documents.append({"id": "bonus", "text": "The bonus pool is large.", "tenant": "acme", "groups": ["hr"]})
    files = {"log": [*log, {"response": "It has no query."}], "kpis": kpis, "documents": documents}
    run("ingest", *(str(write_jsonl(Path(f"{name}.jsonl"), rows)) for name, rows in files.items()))
    run("ingest", str(write_jsonl(Path("authored.jsonl"), [{"messages": TALK, "groups": ["hr"]}])), "--public")
    run("ingest", str(write_jsonl(Path("episodes.jsonl"), shop.episodes(3, 1, start=100))), "--set", "task=shop")
    run("ingest", str(write_jsonl(Path("revised.jsonl"), [log[20] | {"model": "another"}])))
    write_jsonl(Path("reviews.jsonl"), [{"interaction_id": "i1", "comment": "Wrong queue, café closed 👎"}])
    run("ingest")
    run("forget", "--user", "u45", "--yes")
    run("review", "add", "--text", "Never ask for a PIN.", "--for", "I forgot my PIN")
    learn(workspace)
    with afterword.load(strict=True) as aw:
        for number, row in enumerate(rated(3, skip=20, topics=["cards", "rates"])):
            prompt = aw.compose(row["query"], user_id=f"live{number}", session_id=f"s{number + 16}")
            aw.feedback(aw.record(prompt, row["response"]), score=1, trusted=True)
        for query in ("Horse insurance?", "Horse insurance, anybody?"):
            aw.answer(query, generate=lambda _: "I do not know.")
    learn(workspace, publish=False)
    run("promote", "v0002", "--share", "0.5")
    with afterword.load(strict=True) as aw:
        frozen = aw.record(aw.compose("Can I freeze my card?", user_id="cy", id="undrained"), "loans")
        aw.feedback(frozen, score=0, correction="Freeze it in the app.", trusted=True)
        aw.record(aw.compose(TALK[:9], session_id="chat"), TALK[9]["content"])
        aw.record(aw.compose(TALK[:11], session_id="chat"), "cards", metadata={"response_id": "resp_1"})
        aw.feedback(session_id="chat", score=1)
        aw.add_document("The branches are open from nine.", id="hours")


def move_paths(workspace, folder):
    """The warehouse names the files that it was loaded from, and must not name this machine's. It gets partitions."""
    texts = (
        "select table_name, column_name from duckdb_columns() semi join duckdb_tables() using (table_oid)"
        " where schema_name = 'store' and data_type in ('VARCHAR', 'JSON')"
    )
    with (
        patch.object(flushing, "HOT_ROWS", 0),
        patch.object(tables, "workspace_of", lambda db: Workspace(Path("/srv/app/workspace"))),
        open_warehouse(workspace, holder="fixture", snapshot=True, rewrite=True) as db,
    ):
        for table, column in db.execute(texts).fetchall():
            moved = f"""update store.{table} set "{column}" = replace("{column}", $1, '/srv/app')"""
            db.execute(f'{moved} where contains("{column}", $1)', [str(folder)])


def contents(workspace):
    with open_snapshot(workspace) as db:
        views = {model.name: rows_of(db, model.name) for model in models()}
    assert [view for view, found in views.items() if not found["rows"]] == [], "An empty view would test nothing."
    later = Workspace(shutil.copytree(workspace.root, workspace.root.with_name("later")))
    with recorded_run(later, "ingest") as current:
        drain_inbox(current)
    with open_snapshot(later) as db:
        drained = {view: rows_of(db, view, columns) for view, columns in DRAINED.items()}
    return {
        "settings": read_settings(workspace).model_dump(mode="json"),
        "views": views,
        "drained": drained,
        "requests": REQUESTS,
        "prompts": prompts_of(workspace.root, REQUESTS),
    }


if __name__ == "__main__":
    main()
