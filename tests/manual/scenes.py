"""What each page takes for granted, and what it promises. All the data here is model-written.

A scene starts in a copy of the folder that the tutorial leaves. It sets up until its `yield`, where the page is
followed, and then checks the result. A page that needs neither has no scene.
"""

import gzip
import json
import shutil
from pathlib import Path

import fsspec
import pytest
import xlsxwriter

from afterword.storage.workspace import Workspace
from afterword.tasks.ingest import formats
from tests.manual.pages import blocks
from tests.support.clusters import s3_server
from tests.support.desk import answers, events
from tests.support.handbook import HANDBOOK
from tests.support.workspaces import select, write_jsonl

CARD = "Where is my card?"
SCENES = {}


def scene(page):
    return lambda function: SCENES.setdefault(page, function)


def no_scene(reader):
    yield


def rows(query):
    return select(Workspace.locate(), query)


def start_afresh(reader):
    shutil.rmtree("workspace")
    reader.configure(f'[models.target]\nmodel = "m"\nbase_url = "{reader.model.base_url}"\n[serving]\nint8 = false')
    for name in ("logs.jsonl", "kpis.csv"):
        shutil.copy(Path("data", name), name)


def exchange(name):
    return {"id": name, "query": f"What is {name}?", "response": "A name.", "score": 1}


def write_handbook():
    Path("handbook").mkdir()
    for name, text in HANDBOOK.items():
        Path("handbook", f"{name}.md").write_text(text)


@scene("README.md")
def readme(reader):
    start_afresh(reader)
    yield
    prompt = reader.names["aw"].compose(CARD)
    assert (prompt.version, answers(prompt)[0]) == ("v0001", "Track it in the app.")


@scene("docs/answers.md")
def citations(reader):
    aw, shown = reader.load(), []
    aw.add_document("Refunds take five working days.", title="Refunds")
    reader.model.says = lambda body: "repairs" if "queues are" in str(body) else "Refunds take five working days [1]."
    reader.names |= {"aw": aw, "prompt": aw.compose("How long do refunds take?"), "show": lambda *it: shown.append(it)}
    reader.names |= {"is_harmful": lambda text: "fire" in text, "mask_names": str.upper}
    yield
    found = reader.names["citations"]
    assert (reader.names["passage"].source, found.unsupported, found.invented) == (1, [found.sentences[1]], [4])
    assert [text for text, _ in shown] == ["Refunds take five working days [1]."]
    assert (reader.names["routed"].text, reader.names["routed"].calls) == ("repairs", 2)
    assert [reader.names["aw"].moderate(text) for text in ("Ann", "Set fire to it")] == ["ANN", None]


@scene("docs/credit.md")
def credit(reader):
    start_afresh(reader)
    reader.saves_settings = True
    yield
    [(_, code)] = blocks("docs/credit.md", "python")
    Path("checks.py").write_text(code)
    reader.configure('[rewards]\ntool_function = "checks.py:grade"')
    write_jsonl(Path("tests.jsonl"), [{"id": "t", "query": "Fix it", "response": "Done.", "tool_output": "0 failed"}])
    reader.shell("afterword ingest tests.jsonl")
    reader.shell("afterword credit")
    assert rows("select reward, confidence from rewards where interaction_id = 't'") == [(1, 1)]


@scene("docs/decoding.md")
def decoding(reader):
    from tests.support.tiny_model import tiny_model  # torch takes seconds to import.

    for part in tiny_model():
        part.save_pretrained("tiny")
    start_afresh(reader)
    write_jsonl(
        Path("cards.jsonl"), [{"query": f"{CARD} {n}", "response": "cards desk", "score": 1} for n in range(90)]
    )
    reader.shell("afterword ingest cards.jsonl --public")
    reader.shell("afterword optimize --budget 0")
    reader.saves_settings = True
    reader.stand_ins["HuggingFaceTB/SmolLM2-135M-Instruct"] = str(Path("tiny").resolve())
    reader.stand_ins |= {"[decoding]": "max_tokens = 4\n[decoding]", "optimize": "optimize --budget 200"}
    yield
    assert events(Workspace.locate(), "interaction")[-1]["response"] == "cards desk"
    assert reader.names["mixed"][0] == pytest.approx([0.6, 0.4])


@scene("docs/documents.md")
def documents(reader):
    write_handbook()
    aw = reader.load()
    aw.add_document("Leave is 30 days.", tenant="acme", groups=["hr"], metadata={"product": "cards", "year": 2025})
    for query in ("Can I insure my horse?", "Do you sell insurance for horses?"):
        assert aw.answer(query).abstained
    reader.names |= {"aw": aw, "query": "How many days is leave?"}
    reader.stand_ins["gap-3f2a"] = lambda: rows("select id from knowledge_gaps where question like '%horse%'")[0][0]
    yield
    assert "5 working days" in reader.printed['afterword compose "How long do refunds take?"']
    assert "Paddock" in aw.compose("Can I insure my horse?").messages[-1]["content"]
    [(_, row)] = blocks("docs/documents.md", "json")
    Path("labelled.jsonl").write_text(row)
    scores = json.loads(reader.shell("afterword eval labelled.jsonl --retrieval-only --json"))
    assert scores["retrieval"]["artifact"]["recall"] == 1


@scene("docs/experiments.md")
def experiments(reader):
    reader.saves_settings = True
    reader.stand_ins["v0007"] = "v0002"
    yield
    assert rows("select share, outcome from canaries order by share") == [(0.1, "resized"), (0.5, "promoted")]


@scene("docs/formats.md")
def log_formats(reader):
    start_afresh(reader)
    chat = [{"role": role, "content": f"Said by the {role}."} for role in ("user", "assistant") * 2]
    trajectories = [{"task_id": 7, "trial": 0, "reward": 1.0, "traj": chat}]
    Path("gpt-4o-airline.json.gz").write_bytes(gzip.compress(json.dumps(trajectories).encode()))
    turns = {"actions": ["SELECT 2", "SELECT 1"], "observations": ["[[2]]", "[[1]]"], "rewards": [-0.5, 1]}
    episodes = {str(number): {"query": f"Give row {number}.", "turn_history": turns} for number in range(2)}
    Path("ic_sql_multiturn_gpt-4_10_turns.json").write_text(json.dumps(episodes))
    yield
    assert rows("select count(*) from interactions join kpis using (session_id)") == [(2,)]
    assert rows("select count(*) from interactions where model = 'gpt-4'") == [(4,)]
    write_jsonl(Path("desk.jsonl"), [{"ticket": {"ref": "T1", "body": CARD, "reply": "On its way."}}])
    formats.known_formats()["desk"] = reader.names["FORMAT"]
    reader.callback(formats.known_formats.cache_clear)
    reader.shell("afterword ingest desk.jsonl")
    assert rows("select query from interactions where id = 'T1'") == [(CARD,)]


@scene("docs/ingest.md")
def ingest(reader):
    start_afresh(reader)
    for folder in ("logs", "exports", "workspace/expectations"):
        Path(folder).mkdir()
    write_jsonl(Path("logs/monday.jsonl"), [exchange("folder") | {"user_id": "u1"}])
    Path("exports/a.jsonl.gz").write_bytes(gzip.compress(json.dumps(exchange("glob") | {"user_id": "u2"}).encode()))
    write_jsonl(Path("today.jsonl"), [exchange("pipe")])
    Path("tickets.csv").write_text(f"Question,Reply\n{CARD},On its way.\n")
    with xlsxwriter.Workbook("kpis.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["name", "value", "session_id"])
        sheet.write_row(1, 0, ["resolved", 1, "s1"])
    yield
    assert rows("select id from interactions union all select name from kpis order by 1") == [
        (name,) for name in ("folder", "glob", "pipe", "resolved")
    ]
    [(_, suite)] = blocks("docs/ingest.md", "json")
    Path("workspace/expectations/interactions.json").write_text(suite)
    write_jsonl(Path("later.jsonl"), [exchange("later") | {"user_id": "u3"}])
    reader.shell("afterword ingest later.jsonl")
    assert rows("select count(*) from checks where name = 'has-user'") == [(1,)]


@scene("docs/learning.md")
def learning(reader):
    reader.shell('afterword review add --text "Name one queue."')
    [(instruction,), *_] = rows("select id from contexts where kind = 'instruction'")
    (rejected,), (pinned,) = rows("select id from contexts where kind = 'example' and status = 'active' limit 2")
    reader.stand_ins |= {"in-3f9a": instruction, "ex-71c0": rejected, "ex-20be": pinned}
    yield
    assert [reader.names["grade"](answer, {})[0] for answer in ('{"queue": "billing"}', "{}")] == [True, False]
    assert rows(f"select status from contexts where id = '{rejected}'") == [("rejected",)]
    assert rows("select count(*) from contexts where text = 'Never ask for a PIN.'") == [(1,)]


@scene("docs/operations.md")
def operations(reader):
    reader.stand_ins["/srv/afterword"] = str(Path("workspace").resolve())
    # With no terminal to answer at, the command would only say what it found.
    reader.stand_ins["forget --user u17"] = "forget --user u17 --yes"
    log = [exchange("a0") | {"user_id": "u17"}, *(exchange(name) | {"tenant": "acme"} for name in ("a1", "a2", "a3"))]
    write_jsonl(Path("log.jsonl"), log)
    write_jsonl(Path("documents.jsonl"), [{"id": "handbook/fees.md", "text": "There are no fees."}])
    reader.shell("afterword ingest log.jsonl documents.jsonl")
    yield
    assert rows("select id from interactions where id like 'a_'") == [("a3",)]
    assert rows("select id from documents where id like 'handbook%'") == []


@scene("docs/python.md")
def python(reader):
    reader.names["ask_your_model"] = lambda _: "On its way."
    yield
    recorded = events(Workspace.locate(), "interaction")[-1]
    assert (recorded["query"], recorded["session_id"]) == (CARD, "s1")
    assert answers(reader.names["aw"].compose(CARD))[0] == "Track it under Cards in the app."


@scene("docs/clients.md")
def clients(reader):
    reader.export(ANTHROPIC_BASE_URL=reader.model.url, ANTHROPIC_API_KEY="key")
    reader.names |= {"MODEL": "m", "messages": [{"role": "user", "content": CARD}]}
    yield
    wrapped = events(Workspace.locate(), "interaction")[-3:]
    assert [event["interaction_id"] for event in events(Workspace.locate(), "outcome")[-3:]] == [
        e["id"] for e in wrapped
    ]
    assert (wrapped[0]["tenant"], wrapped[1]["system"], wrapped[2]["user_id"]) == ("acme", "Be brief.", "u1")
    assert wrapped[1]["metadata"]["response_id"].startswith("msg_")


@scene("docs/server.md")
def server(reader):
    aw = reader.load()
    reader.export(AFTERWORD_API_KEY="ordinary", AFTERWORD_TRUSTED_KEY="trusted")
    reader.stand_ins["aw_9f1c…"] = aw.record(aw.compose(CARD), "It is lost.")
    yield
    assert answers(aw.compose(CARD))[0] == "Track it in the app."


@scene("docs/scale.md")
def scale(reader):
    """Its cluster is left to flows/test_ray.py."""
    with s3_server():
        files = fsspec.filesystem("s3")
        files.mkdir("my-bucket")
        files.pipe_file("my-bucket/logs/monday.jsonl", json.dumps(exchange("stored")).encode())
        files.pipe_file("my-bucket/kpis/2026-01.csv", b"name,value,session_id\nstored,1,s1\n")
        reader.addresses.add("my-bucket")
        reader.configure('[scale]\nstore = "s3://my-bucket/afterword"')
        try:
            yield
        finally:
            if "aw" in reader.names:
                reader.names["aw"].close()
    assert reader.names["aw"].version == (Workspace.locate().artifacts / "CURRENT").read_text().strip()
    assert rows("select count(*) from interactions as i, kpis where i.id = 'stored' and name = 'stored'") == [(1,)]


@scene("docs/serving.md")
def serving(reader):
    aw = reader.load()
    write_jsonl(Path("queries.jsonl"), [{"query": CARD}, {"messages": [{"role": "user", "content": CARD}]}])
    reader.export(AFTERWORD_API_KEY="ordinary", AFTERWORD_TRUSTED_KEY="trusted")
    aw.feedback(aw.record(aw.compose(CARD), "It is lost."), correction="Track it in the app.", trusted=True)
    reader.stand_ins["https://afterword.internal"] = lambda: f"http://{reader.stand_ins['localhost:8000']}"
    reader.names["KEY"] = "ordinary"
    yield
    assert len(reader.printed["afterword compose --file queries.jsonl --json"].splitlines()) == 2
    prompt = reader.names["aw"].compose(CARD)
    assert (prompt.version, answers(prompt)[0]) == ("v0001", "Track it in the app.")


@scene("docs/warehouse.md")
def warehouse(reader):
    Path("question.sql").write_text("select count(*) from interactions")
    yield
    assert {task for task, _ in reader.rows[0]} == {"answer", "route", "ticket"}
    assert Path("answer.parquet").exists()
    assert Path("exports/interactions.parquet").exists()
