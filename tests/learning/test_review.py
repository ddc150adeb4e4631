import pytest

from tests.learning.app import rated

QUERY = "Can I pay by cheque?"


@pytest.fixture
def example(app):
    app.log([{"query": QUERY, "response": "Yes, by post.", "score": 1}, *rated(1)])
    app.optimize()
    return app.contexts(QUERY)[0].id


def answers(app):
    return [context.response for context in app.contexts(QUERY) if context.text == QUERY]


def test_a_rejection_reaches_serving_at_once_and_outlasts_new_praise(app, cli, example):
    assert cli("review", "reject", example[:8], "--reason", "cheques have ended").code == 0
    assert answers(app) == []
    app.log([{"query": QUERY, "response": "Yes, by post.", "score": 1}])
    app.optimize()
    (app.workspace.root / "overlay" / "notes.jsonl").unlink()
    assert answers(app) == []
    assert "rejected: cheques have ended" in cli("review", "show", example).out


def test_an_approval_undoes_a_rejection(app, cli, example):
    cli("review", "reject", example)
    app.optimize()
    cli("review", "approve", example)
    app.optimize()
    assert answers(app) == ["Yes, by post."]


def test_an_edit_replaces_the_example(app, cli, example):
    cli("review", "edit", example, "--response", "No, not any longer.")
    app.optimize()
    assert answers(app) == ["No, not any longer."]


def test_a_pinned_example_outranks_a_later_correction(app, cli, example):
    cli("review", "pin", example)
    app.log([{"query": QUERY, "response": "Yes, by post.", "correction": "No."}])
    app.optimize()
    assert answers(app) == ["Yes, by post."]


def test_added_instructions_go_to_their_queries_or_to_all(app, cli, example):
    cli("review", "add", "--text", "Be brief.")
    cli("review", "add", "--text", "Never reveal a PIN.", "--for", "What is my PIN?")
    app.optimize()
    assert {c.text for c in app.contexts("Tell me my PIN", "instruction")} == {"Be brief.", "Never reveal a PIN."}
    assert {c.text for c in app.contexts(QUERY, "instruction")} == {"Be brief."}


def test_show_gives_the_interactions_that_a_context_came_from(cli, example):
    shown = cli("review", "show", example, "--json").json
    assert [(source["id"], source["query"], source["reward"]) for source in shown["sources"]] == [("i1", QUERY, 1)]


@pytest.mark.parametrize(
    "arguments",
    [["reject"], ["reject", "nope"], ["reject", "ex-"], ["add"], ["add", "--text", " "], ["list", "--status", "odd"]],
)
def test_a_wrong_call_is_explained(cli, example, arguments):
    result = cli("review", *arguments)
    assert (result.code, len(result.err.strip().splitlines())) == (2, 2)
