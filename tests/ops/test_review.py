import pytest

from tests.support.app import rated
from tests.support.workspaces import write_jsonl

QUERY = "Can I pay by cheque?"


@pytest.fixture
def example(app):
    app.log([{"query": QUERY, "response": "Yes, by post.", "score": 1}, *rated(1)])
    app.optimize()
    return app.contexts(QUERY)[0].id


def answers(app):
    return [context.response for context in app.contexts(QUERY) if context.text == QUERY]


@pytest.mark.fast
def test_a_rejection_reaches_serving_at_once_and_outlasts_new_praise(app, cli, example):
    assert cli("review", "reject", example[:8], "--reason", "cheques have ended").code == 0
    assert answers(app) == []
    app.log([{"query": QUERY, "response": "Yes, by post.", "score": 1}])
    app.optimize()
    (app.workspace.root / "overlay" / "notes.jsonl").unlink()
    assert answers(app) == []
    assert "rejected: cheques have ended" in cli("review", "show", example).out


def test_a_run_with_nothing_to_publish_renews_a_rejection_that_the_overlay_lost(app, cli, example):
    cli("review", "reject", example)
    app.log(rated(2))
    app.optimize()
    assert cli("rollback").code == 0
    (app.workspace.root / "overlay" / "notes.jsonl").unlink()
    assert app.optimize().status == "unchanged"
    assert answers(app) == []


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
    assert app.optimize().status == "published"
    assert answers(app) == ["Yes, by post."]


def test_added_instructions_go_to_their_queries_or_to_all(app, cli, example):
    app.configure(real_encoder=True)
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


def test_a_slight_edit_is_not_retired_as_a_duplicate_of_what_it_replaces(app, cli):
    app.log([{"query": QUERY, "response": "Yes, you can send a cheque to our ofice by post.", "score": 1}], public=True)
    app.optimize()
    cli("review", "edit", app.contexts(QUERY)[0].id, "--response", "Yes, you can send a cheque to our office by post.")
    app.optimize()
    assert answers(app) == ["Yes, you can send a cheque to our office by post."]


def test_an_edit_of_one_customers_example_stays_theirs(app, cli):
    app.log([{"query": QUERY, "response": "Hi Maria, your order 88231 is paid.", "score": 1, "user_id": "u1"}])
    app.optimize()
    cli("review", "edit", app.contexts(QUERY, user_id="u1")[0].id, "--response", "Hi Maria, order 88231 is unpaid.")
    app.optimize()
    assert app.contexts(QUERY, user_id="u2") == []
    assert app.answer(QUERY, user_id="u1") == "Hi Maria, order 88231 is unpaid."


def test_a_pinned_example_outlasts_a_correction_of_its_own_interaction(app, cli, example, tmp_path):
    cli("review", "pin", example)
    cli("ingest", write_jsonl(tmp_path / "late.jsonl", [{"interaction_id": "i1", "correction": "No."}]))
    assert app.optimize(budget=20).status == "published"
    assert [(c.id, c.sources) for c in app.contexts(QUERY) if c.text == QUERY] == [(example, ("i1",))]


def test_a_rejection_holds_when_the_query_is_no_longer_masked(app, cli):
    query = "Can I borrow $500?"
    app.log([{"query": query, "response": "Always.", "score": 1, "user_id": "u0"}])
    app.optimize()
    cli("review", "reject", app.contexts(query)[0].id)
    app.log([{"query": f"I lost $500 on day {n}", "response": "fraud", "score": 1, "user_id": f"u{n}"} for n in (1, 2)])
    app.optimize()
    assert "Always." not in [context.response for context in app.contexts(query)]


def test_an_edit_keeps_the_pin(app, cli, example):
    cli("review", "pin", example)
    cli("review", "edit", example, "--response", "By courier.")
    assert app.sql("select review from contexts where response = 'By courier.'") == [("pinned",)]


def test_rewording_the_question_does_not_share_an_answer_that_has_no_owner(app, cli):
    app.log([{"query": "What is my balance?", "response": "Your balance is $812.40.", "score": 1}])
    app.optimize()
    [(name,)] = app.sql("select id from contexts where status = 'pending'")
    refused = cli("review", "edit", name, "--text", "What's my balance?")
    assert (refused.code, "would share" in refused.err) == (2, True)
    assert cli("review", "edit", name, "--response", "The app shows it.").code == 0


def test_an_instruction_that_is_added_again_keeps_its_earlier_queries(app, cli):
    asked = ["I forgot my PIN", "where is the card you posted"]
    for query in asked:
        cli("review", "add", "--text", "Never ask for a PIN.", "--for", query)
    app.optimize()
    assert [len(app.contexts(query, "instruction")) for query in asked] == [1, 1]


def test_more_instructions_for_all_queries_than_a_prompt_holds_are_pointed_out(app, cli):
    said = [cli("review", "add", "--text", text).err for text in ("Be brief.", "Be kind.", "Be kind.", "Be exact.")]
    assert ["a prompt holds 2" in text for text in said] == [False, False, False, True]
