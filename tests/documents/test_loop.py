"""Through the command line, from files to served prompts."""

import re
from dataclasses import replace

import pytest

import afterword
from afterword.flows.optimize import optimize
from afterword.tasks.run import recorded_run
from tests.support.handbook import HANDBOOK
from tests.support.shortcuts import kept_open
from tests.support.workspaces import write_jsonl

HORSES = ["Can I insure my horse?", "Do you sell insurance for horses?"]


@pytest.fixture
def handbook(tmp_path):
    (folder := tmp_path / "handbook").mkdir()
    for name, text in HANDBOOK.items():
        (folder / f"{name}.md").write_text(text)
    return folder


@pytest.fixture
def learn(workspace):
    def run_once():
        with kept_open(workspace), recorded_run(workspace, "optimize") as run:
            return optimize(replace(run, budget=0))

    return run_once


def sources(cli, query, *options):
    return [context["sources"][0] for context in cli("compose", query, *options, "--json").json["contexts"]]


def test_a_folder_is_served_without_its_bad_files_and_a_deleted_file_is_pruned(cli, handbook, learn):
    (handbook / "empty.md").write_text("")
    (handbook / "cut.pdf").write_bytes(b"%PDF-1.7")
    result = cli("ingest", handbook)
    assert "empty.md is empty" in result.out + result.err
    assert "cut.pdf is damaged" in result.out + result.err
    [counts] = learn().documents
    assert re.findall(r"\d+", counts) == ["4", "4", "4", "0"]
    assert sources(cli, "Where do I change my PIN?")[0] == "pin.md"
    (handbook / "pin.md").unlink()
    cli("ingest", handbook, "--prune")
    learn()
    assert "pin.md" not in sources(cli, "Where do I change my PIN?")


def test_a_file_that_names_its_user_is_served_to_that_user_alone(cli, handbook, learn):
    (handbook / "ann.md").write_text("---\nuser_id: ann\n---\nThe horse is insured with Paddock.")
    cli("ingest", handbook)
    learn()
    assert [sources(cli, HORSES[0], "--user", name) for name in ("ann", "bob")] == [["ann.md"], []]


def test_the_report_lists_gaps_and_documents_that_mislead(cli, handbook, learn, tmp_path):
    misled = {"query": "How long do refunds take?", "response": "5 working days.", "score": 0}
    unknown = {"query": "Can I insure my <b>horse</b>?", "response": "Hm.", "score": 0}
    cli("ingest", handbook, write_jsonl(tmp_path / "log.jsonl", [misled, misled, unknown]))
    sections = dict(re.findall(r'<section id="(\w+)">(.*?)</section>', learn().report.read_text(), re.DOTALL))
    assert re.findall(r"<td[^>]*>(.*?)</td>", sections["suspects"]) == ["refunds.md", "2", "0", "0", "", ""]
    assert "Can I insure my &lt;b&gt;horse&lt;/b&gt;?" in sections["gaps"]


def test_eval_scores_retrieval_without_a_model(cli, handbook, learn, tmp_path):
    cli("ingest", handbook)
    learn()
    (labelled := tmp_path / "labelled.csv").write_text(
        "query,relevant\n"
        "Where do I change my PIN?,pin.md\n"
        'When do refunds come?,"refunds.md, travel.md"\n'
        "What does express delivery cost?,delivery costs 12 euros\n"
        "Which moons orbit Jupiter?,pin.md\n"
    )
    result = cli("eval", labelled, "--k", 1, "--json").json
    assert result["retrieval"]["artifact"] == {"k": 1, "queries": 4, "recall": 0.625, "mrr": 0.75, "ndcg": 0.75}
    assert (result["calls"], result["arms"]) == (0, {})


def test_eval_reports_faithfulness_for_the_arms_that_had_sources(
    cli, workspace, handbook, learn, tmp_path, chat_server
):
    target = f'model = "{chat_server.model}"\nbase_url = "{chat_server.base_url}"\nmax_tokens = 16'
    workspace.settings_file.write_text(f"[models.target]\n{target}")
    cli("ingest", handbook)
    learn()
    row = {"query": "What does express delivery cost?", "expected": "12 euros", "relevant": ["delivery.md"]}
    result = cli("eval", write_jsonl(tmp_path / "labelled.jsonl", [row]), "--json").json
    assert [arm["faithfulness"] is None for arm in result["arms"].values()] == [True, False, False]
    assert result["retrieval"]["similarity"]["recall"] == 1


def test_an_experts_answer_to_a_gap_is_served_at_once_and_after_the_next_run(cli, workspace, handbook, learn):
    cli("ingest", handbook)
    learn()
    with afterword.load(workspace.root) as aw:
        assert all(aw.answer(query).abstained for query in HORSES)
    learn()
    [gap] = cli("review", "gaps", "--json").json
    assert sorted(gap["examples"]) == HORSES
    assert cli("review", "answer", "gap-none", "--text", "Yes.").code == 2
    answered = cli("review", "answer", gap["id"], "--text", "Yes, through our partner Paddock.", "--json").json
    for _ in range(2):
        assert sources(cli, "Is horse insurance available?") == [answered["document_id"]]
        assert cli("review", "gaps", "--json").json == []
        learn()
    assert cli("review", "undo", cli("review", "decisions", "--json").json[0]["id"]).code == 0
    learn()
    assert answered["document_id"] not in sources(cli, "Is horse insurance available?")
    assert [row["id"] for row in cli("review", "gaps", "--json").json] == [gap["id"]]


def test_a_gaps_answer_is_titled_without_the_askers_details(cli, workspace, handbook, learn):
    cli("ingest", handbook)
    learn()
    with afterword.load(workspace.root) as aw:
        for _ in range(2):
            assert aw.answer("I am Edith Moss of 4 Mill Lane. Can I insure my horse with Paddock Mutual?").abstained
    learn()
    [gap] = cli("review", "gaps", "--json").json
    cli("review", "answer", gap["id"], "--text", "Yes, Paddock Mutual insures horses.")
    served = cli("compose", "Can I insure my horse?", "--json").json["messages"][-1]["content"]
    [title] = re.findall(r'title="(.*?)"', served)
    assert [word in title for word in ("Edith", "Moss", "Mill", "Paddock Mutual")] == [False, False, False, True]


def test_an_answer_that_an_authoritative_document_contradicts_is_never_published(cli, handbook, learn, tmp_path):
    (handbook / "refunds.md").write_text(f"---\nauthoritative: true\n---\n{HANDBOOK['refunds']}")
    stale = {"query": "When do refunds reach me?", "response": "Refunds reach your account in 10 days.", "score": 1}
    sound = {"query": "Where do I change my PIN?", "response": "At any cash machine.", "score": 1}
    cli("ingest", handbook, write_jsonl(tmp_path / "log.jsonl", [stale, sound]))
    learn()
    contexts = cli("compose", stale["query"], "--json").json["contexts"]
    assert stale["response"] not in [context["response"] for context in contexts]
    query = "select response, status from contexts where kind = 'example' order by status"
    assert [tuple(row.values()) for row in cli("sql", query, "--json").json] == [
        (sound["response"], "active"),
        (stale["response"], "superseded"),
    ]


def test_the_summary_counts_an_example_that_is_superseded_as_it_is_made(cli, learn, tmp_path):
    (rules := tmp_path / "rules.md").write_text("---\nauthority: 1\n---\nRule 4: Refunds go to the card within 5 days.")
    answers = {
        "Where do refunds go?": "Refunds go to the card.",
        "When do refunds come?": "Refunds go to the card within 9 days.",
    }
    rows = [{"query": query, "response": response, "score": 1} for query, response in answers.items()]
    cli("ingest", rules, write_jsonl(tmp_path / "log.jsonl", rows))
    summary = learn()
    assert (summary.superseded, summary.contexts["example"]) == (1, 1)
