import json
import shutil

import duckdb
import numpy as np

import afterword
from afterword.retrieval.artifact import Artifact
from afterword.tasks.models.embedder import Embedder
from afterword.tasks.ops.forget import stage
from afterword.tasks.run import recorded_run
from afterword.tasks.warehouse.connection import private_file
from afterword.tasks.warehouse.export import export_views
from tests.learn.test_instructions import active, script
from tests.support.app import corrected, rated
from tests.support.fake_endpoint import copycat
from tests.support.servers import eventually
from tests.support.workspaces import write_jsonl

USER = "user-7f3a"
SECRET = "quokka"
HANDBOOK = {"id": "handbook", "title": "Cards", "text": "A new card arrives within five days. See the Fee Table."}
FEES = {"id": "fees", "title": "Fee Table", "text": "A replacement costs four euros.", "metadata": {"year": 2026}}
MEMO = {"id": "memo-4711", "title": "Wombat", "text": "The wombat account pays nine percent. See the Fee Table."}


def holding(workspace, *needles):
    """The files that have any of `needles` in their bytes or, since DuckDB compresses text, in their rows."""
    found = set()
    for path in (path for path in workspace.root.rglob("*") if path.is_file() and path.parent.name != "encoder"):
        content = path.read_bytes()
        if path.suffix == ".parquet":
            content += repr(duckdb.read_parquet(str(path)).fetchall()).encode()
        if path.suffix == ".duckdb":
            with duckdb.connect(path, read_only=True) as db:
                for (table,) in db.execute("select table_name from duckdb_tables()").fetchall():
                    content += repr(db.execute(f"select to_json(t) from store.{table} as t").fetchall()).encode()
        if any(needle.encode() in content for needle in needles):
            found.add(path.relative_to(workspace.root).as_posix())
    return found


def counts(app):
    return app.sql("select " + ", ".join(f"(select count(*) from {v})" for v in ("interactions", "outcomes", "kpis")))[
        0
    ]


def test_a_forgotten_user_is_in_no_byte_of_the_workspace_and_does_not_come_back(app, cli, tmp_path):
    app.configure('[ingest.export]\nfolder = "views"\ntext = true\n')
    app.endpoint.reply = lambda request: f"{copycat(request)} ({SECRET})"
    own = [
        {
            "id": "own-1",
            "query": f"is my {SECRET} insured",
            "response": f"{SECRET} cover",
            "score": 1,
            "session_id": "sess-7",
        },
        {"id": "own-2", "query": f"can a {SECRET} hold a card", "response": "cards", "correction": f"no {SECRET} can"},
        {"id": "own-3", "query": f"a {SECRET} ate my card", "response": "cards", "timestamp": "not a time"},
    ]
    nameless = {"id": "own-4", "query": f"and a second {SECRET}", "response": "yes", "session_id": "sess-7"}
    log = write_jsonl(tmp_path / "own.jsonl", [*({**row, "user_id": USER} for row in own), nameless])
    edited = write_jsonl(tmp_path / "edited.jsonl", [{**own[0], "user_id": USER, "model": "other"}])
    kpi = {"name": "resolved", "value": 1, "timestamp": "2026-01-01T10:00:00Z"}
    kpis = write_jsonl(tmp_path / "kpis.jsonl", [{**kpi, "session_id": "sess-7"}, {**kpi, "session_id": "other"}])
    assert cli("ingest", log, edited, kpis).code == 0
    app.log(rated(8, user_id="somebody"))
    app.optimize(budget=60)
    with afterword.load(app.workspace.root, strict=True) as aw:
        asked = aw.record(aw.compose(f"my {SECRET} lost its PIN", user_id=USER), "pin")
        aw.feedback(asked, correction=f"{SECRET} desk", trusted=True)
        app.log(rated(8, skip=8, user_id="somebody"))
        app.optimize(budget=60)
        aw.feedback(aw.record(aw.compose(f"not drained: {SECRET}", user_id=USER), "pin"), correction=SECRET)
        with recorded_run(app.workspace, "export") as run:
            export_views(run.workspace, run.settings.ingest.export, holder=run.holder)
        assert cli("sql", "--export", tmp_path / "analyst").code == 0
        traces = SECRET, USER, "own-1", "own-2", "sess-7", asked
        assert {name.split("/")[0] for name in holding(app.workspace, *traces)} >= {
            *("warehouse.duckdb", "state", "inbox", "overlay", "artifacts", "cache", "views", "reports")
        }

        result = cli("forget", "--user", USER, "--yes", "--json").json

        assert holding(app.workspace, *traces) == set()
        assert result["erased"]["interaction"] == 5 and result["versions"] == ["v0001", "v0002"]
        assert {str(log), str(kpis), str(tmp_path / "analyst")} <= set(result["out_of_reach"])
        eventually(lambda: SECRET not in str(aw.compose(f"is my {SECRET} insured").contexts).lower())
        aw.record(aw.compose("the same writer goes on", user_id="somebody"), "fine")
    assert cli("rollback").code == 0
    assert app.answer("I forgot my PIN") == "pin"
    for path in (log, kpis):
        assert cli("ingest", shutil.copy(path, tmp_path / f"again-{path.name}")).code == 0
    app.optimize()
    assert holding(app.workspace, *traces) == set()
    assert counts(app) == (65, 64, 1)


def test_an_instruction_is_withdrawn_with_one_of_its_failures_and_written_again_from_the_rest(app, cli):
    script(app)
    ids = app.log(corrected("pin", 17, "security") + rated(12, topics=["cards", "rates", "loans"]))
    app.optimize(budget=400)
    [(source, look_alike, query)] = app.sql(
        "select sources[1], i.id, i.query from contexts as c join interactions as i"
        " on i.id = (details ->> '$.withheld[0]') where kind = 'instruction' and status = 'active'"
    )
    assert source in ids
    vector = Embedder(app.workspace, Artifact.load(app.workspace.artifacts / "v0001").manifest.encoder).queries([query])

    def has_vector():
        index = Artifact.load(app.workspace.artifacts / "v0001").retriever.indexes["instruction"]
        return np.isclose(index.vectors.matrix[:, :-1], vector, atol=1e-4).all(axis=1).any()

    [rule] = active(app)
    assert has_vector()
    assert cli("forget", "--interaction", look_alike, "--yes").code == 0
    assert active(app) == [rule] and app.contexts("I forgot my PIN", "instruction") and not has_vector()
    assert cli("forget", "--interaction", source, "--yes").code == 0
    assert active(app) == [] and not app.contexts("I forgot my PIN", "instruction")
    assert holding(app.workspace, rule[:16]) == set()
    app.optimize(budget=400)
    assert active(app) == [rule] and app.contexts("I forgot my PIN", "instruction")


def test_a_forgotten_document_leaves_every_version_and_the_others_are_still_found(app, cli, tmp_path):
    app.configure("[documents]\nhops = 1\n", real_encoder=True)
    documents = write_jsonl(tmp_path / "documents.jsonl", [HANDBOOK, MEMO, FEES])
    assert cli("ingest", documents).code == 0
    app.log([{"query": "any savings?", "response": "yes", "contexts": [MEMO["text"], {"id": "fees"}]}])
    app.optimize()
    assert (
        cli("ingest", write_jsonl(tmp_path / "new.jsonl", [{**MEMO, "text": "The wombat account closed."}])).code == 0
    )
    app.optimize()
    assert "artifacts/v0001/documents/contexts.jsonl" in holding(app.workspace, "wombat")

    assert cli("forget", "--document", MEMO["id"], "--yes").code == 0

    assert cli("ingest", shutil.copy(documents, tmp_path / "again.jsonl")).code == 0
    assert holding(app.workspace, "ombat", MEMO["id"]) == set()
    assert json.loads(app.sql("select contexts from interactions")[0][0]) == [{"id": "fees"}]
    assert cli("rollback").code == 0
    assert [c.sources for c in app.contexts("when does a new card arrive", "document")] == [("handbook",), ("fees",)]
    assert [c.sources for c in app.contexts("replacement cost", "document", where={"year": 2026})] == [("fees",)]


def test_a_forgotten_turn_leaves_the_history_and_the_follow_up_of_its_neighbours(app, cli):
    messages, ids = [], []
    with afterword.load(app.workspace.root, strict=True) as aw:
        for query, response in [("hello", "hi"), (f"my {SECRET} is ill", f"poor {SECRET}"), ("thanks", "bye")]:
            messages.append({"role": "user", "content": query})
            ids.append(aw.record(aw.compose(list(messages), session_id="s"), response))
            messages.append({"role": "assistant", "content": response})
    assert cli("forget", "--interaction", ids[1], "--yes").code == 0
    app.optimize()
    assert holding(app.workspace, SECRET, ids[1]) == set()
    [(first, _), (last, history)] = app.sql(
        "select query, messages ->> '$[*].content' from interactions order by timestamp"
    )
    assert (first, last, history) == ("hello", "thanks", ["hello", "hi", "[forgotten]", "[forgotten]", "thanks"])
    assert app.sql("from rejects") == []


def test_the_same_ids_in_another_tenant_stay_and_so_does_an_answer_that_another_user_gave_too(app, cli, tmp_path):
    row = {"query": "I forgot my PIN", "response": "pin", "score": 1}
    rows = [
        {**row, "id": "2", "tenant": "a", "user_id": "ben", "timestamp": "2026-01-01"},
        {**row, "id": "1", "tenant": "a", "user_id": "ann", "timestamp": "2026-01-02"},
        {**row, "id": "1", "tenant": "b", "user_id": "ann", "timestamp": "2026-01-02"},
    ]
    cli("ingest", write_jsonl(tmp_path / "log.jsonl", rows))
    app.optimize()
    assert cli("forget", "--user", "ann", "--tenant", "a", "--yes").code == 0
    later = [
        *rows,
        {**row, "id": "3", "tenant": "a", "user_id": "ann"},
        {**row, "id": "3", "tenant": "b", "user_id": "ann"},
    ]
    cli("ingest", write_jsonl(tmp_path / "later.jsonl", later))
    cli("ingest", write_jsonl(tmp_path / "late.jsonl", [{"interaction_id": "3", "tenant": "a", "comment": SECRET}]))
    assert app.sql("select tenant, id from interactions order by all") == [("a", "2"), ("b", "1"), ("b", "3")]
    assert [app.contexts(row["query"], tenant=tenant)[0].sources for tenant in "ab"] == [("2",), ("1",)]
    assert holding(app.workspace, SECRET) == set()


def test_nothing_is_erased_without_consent_or_for_an_unknown_id(app, cli, monkeypatch):
    app.log(rated(1, user_id=USER))
    app.optimize()
    refused = cli("forget", "--user", USER)
    assert refused.code == 2 and "4 interactions" in refused.err and "--yes" in refused.err
    monkeypatch.setattr("sys.stdin.isatty", lambda: True)
    monkeypatch.setattr("builtins.input", lambda: "n")
    assert cli("forget", "--user", USER).code == 1
    assert not any(cli("forget", "--user", "nobody", "--yes", "--json").json["erased"].values())
    assert counts(app) == (4, 4, 0) and any(app.workspace.cache.iterdir())
    monkeypatch.setattr("builtins.input", lambda: "y")
    assert cli("forget", "--user", USER).code == 0
    assert counts(app) == (0, 0, 0) and app.contexts("I forgot my PIN") == []


def test_a_request_that_was_interrupted_is_finished_by_asking_again(app, cli, monkeypatch):
    app.log([*rated(1), {"query": f"is my {SECRET} insured", "response": "yes", "score": 1, "user_id": USER}])
    app.optimize()
    with monkeypatch.context() as patch:
        patch.setattr(stage, "erase_rows", lambda *_, **__: 1 / 0)
        assert cli("forget", "--user", USER, "--yes").code == 1
    (app.workspace.artifacts / "v0001").rename(app.workspace.artifacts / ".replaced-v0001")
    shutil.copy(private_file(app.workspace), app.workspace.root / ".warehouse.duckdb.0123.tmp")
    assert cli("forget", "--user", USER, "--yes").code == 0
    assert holding(app.workspace, SECRET, USER) == set()
    assert app.answer("I forgot my PIN") == "pin"


def test_a_run_that_ends_after_the_request_does_not_store_what_it_had_read(app, cli):
    app.log([{"query": f"is my {SECRET} insured", "response": "yes", "user_id": USER}])
    with recorded_run(app.workspace, "nightly") as run:
        run.record({"instruction": f"mention the {SECRET}"})
        assert cli("forget", "--user", USER, "--yes").code == 0
    assert holding(app.workspace, SECRET) == set()


def test_what_an_app_records_afterwards_stays_out_of_the_warehouse_and_goes_with_a_second_request(app, cli):
    with afterword.load(app.workspace.root, strict=True) as aw:
        for _ in range(2):
            aw.feedback(aw.record(aw.compose("hello", user_id=USER), "hi"), correction=SECRET)
            assert cli("forget", "--user", USER, "--yes").code == 0
    assert holding(app.workspace, SECRET, USER) == set()


def test_a_version_that_rewords_queries_still_does_after_an_erasure(app, cli):
    app.configure("[tuning]\nquery_rewriting = true\n")
    first, *_ = app.log(rated(2))
    app.optimize()
    assert cli("forget", "--interaction", first, "--yes", "--json").json["versions"] == ["v0001"]
    app.endpoint.reply = lambda request: "How do I apply for a mortgage?"
    assert app.contexts("I forgot my PIN")
    assert len(app.endpoint.requests) == 1
