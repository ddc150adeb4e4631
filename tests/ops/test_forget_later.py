"""What was erased stays out of later loads, in whatever form it comes, and nothing else goes with it."""

import json

import pytest

import afterword
from tests.learn.test_instructions import active, script
from tests.ops.test_forget import holding
from tests.support.app import corrected, rated
from tests.support.fake_endpoint import completion
from tests.support.workspaces import write_jsonl


def test_an_erased_example_is_taken_out_of_other_users_exported_requests(app, cli, tmp_path):
    app.log([{"user_id": "u17", "query": "is my quokka insured", "response": "quokka cover applies", "score": 1}])
    app.optimize()
    shown = [("user", "is my quokka insured"), ("assistant", "quokka cover applies"), ("user", "is my pet insured")]
    messages = [{"role": role, "content": text} for role, text in shown]
    native = {"user_id": "bob", "query": "is my pet insured", "messages": messages, "response": "yes"}
    app.log([native])
    cli("forget", "--user", "u17", "--yes")
    assert holding(app.workspace, "quokka") == set()

    call = {"id": "c1", "call_type": "completion", "startTime": 1, "messages": messages, "response": completion("yes")}
    transcript = {"user_id": "bob", "messages": [*messages, {"role": "assistant", "content": "yes"}]}
    for number, row in enumerate((native | {"id": "again"}, call, transcript)):
        assert cli("ingest", write_jsonl(tmp_path / f"{number}.jsonl", [row])).code == 0
    assert app.sql("select count(*), min(query) from interactions") == [(4, "is my pet insured")]
    assert holding(app.workspace, "quokka") == set()


def test_an_erased_turn_does_not_return_in_the_history_of_the_next(app, cli):
    chat = []
    with afterword.load(app.workspace.root, strict=True) as aw:
        for number, query in enumerate(("hello", "my password is quokka99", "thanks")):
            chat.append({"role": "user", "content": query})
            aw.record(aw.compose(list(chat), id=f"turn-{number}", session_id="s"), f"reply {number}")
            chat.append({"role": "assistant", "content": f"reply {number}"})
            if number == 1:
                cli("forget", "--interaction", "turn-1", "--yes")
    app.optimize()
    assert holding(app.workspace, "quokka") == set()
    app.log([{"id": "turn-0", "session_id": "s", "query": "hello", "follow_up": "my password is quokka99"}])
    cli("forget", "--interaction", "turn-1", "--yes")
    assert holding(app.workspace, "quokka") == set()
    assert app.sql("select id from interactions order by id") == [("turn-0",), ("turn-2",)]


def test_an_erased_file_stays_out_when_it_is_loaded_from_another_folder(app, cli, tmp_path):
    folder = tmp_path / "kb" / "handbook"
    folder.mkdir(parents=True)
    (folder / "fees.md").write_text("# Fees\nThe wombat account pays nine percent.")
    cli("ingest", folder.parent)
    assert cli("forget", "--document", "handbook/fees.md", "--yes", "--json").json["erased"]["document"] == 1
    cli("ingest", folder)
    assert holding(app.workspace, "wombat") == set()


def test_rejects_go_by_their_decoded_ids_and_not_by_a_number_that_equals_one(app, cli, tmp_path):
    broken = [{"user_id": "josé"}, {"user_id": "Lee, Ann"}, {"user_id": 1}, {"user_id": "bob", "score": 1}]
    rows = [*rated(2), *({"query": "q", "response": "r", "timestamp": "nope", **row} for row in broken)]
    (tmp_path / "log.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    cli("ingest", tmp_path / "log.jsonl")
    cli("forget", "--user", "josé", "Lee, Ann", "1", "--yes")
    assert app.sql("select raw <> '' from rejects order by line") == [(False,), (False,), (False,), (True,)]


def test_a_reject_goes_by_a_name_at_any_depth_and_not_by_a_key(app, cli, tmp_path):
    app.log([{"user_id": "josé", "query": "q"}, {"user_id": "7", "query": "q"}])
    cli("forget", "--user", "josé", "7", "--yes")
    inner = [r'"jos\u00e9"', "7", '{"userId" : 7}', '{"josé": "x", "size": 7, "note": "id\\": 7 of them"}']
    deep = ['{"query": "q", "metadata": ' + "[" * 50_000 + value + "]" * 50_000 + "}" for value in inner]
    (tmp_path / "deep.jsonl").write_text("\n".join([json.dumps(rated(1)[0]), *deep]) + "\n")
    cli("ingest", tmp_path / "deep.jsonl")
    assert app.sql("select raw <> '' from rejects order by line") == [(False,), (False,), (False,), (True,)]


def test_a_numeric_id_takes_no_amount_and_no_other_interactions_feedback_along(app, cli, tmp_path):
    app.log([{"id": "1000", "user_id": "42", "query": "where is my parcel", "response": "cards", "score": 1}])
    cli("review", "add", "--text", "The daily limit is 1000 euros.")
    cli("forget", "--user", "42", "--yes")
    cli("ingest", write_jsonl(tmp_path / "late.jsonl", [{"interaction_id": i, "score": 0} for i in ("42", "1000")]))
    assert active(app) == ["The daily limit is 1000 euros."]
    assert app.sql("select interaction_id from outcomes") == [("42",)]


def test_a_rejected_instruction_is_not_written_again_after_its_failures_are_erased(app, cli):
    script(app)
    ids = app.log(corrected("pin", 18, "security") + rated(12, topics=["cards", "rates", "loans"]))
    app.optimize(budget=400)
    [(name,)] = app.sql("select id from contexts where kind = 'instruction' and status = 'active'")
    cli("review", "reject", name)
    for erased in ids[:2]:
        cli("forget", "--interaction", erased, "--yes")
    assert (app.optimize(budget=400).clusters, active(app)) == ([], [])
    assert app.sql("select failures from failure_clusters") == [(16,)]


def test_the_same_words_of_another_user_are_not_taken_for_the_erased_ones(app, cli, tmp_path):
    asked = "I want to cancel my order"
    (tmp_path / "own.md").write_text("Orders can be cancelled for a week.")
    cli("ingest", tmp_path / "own.md", "--set", "user_id=alice")
    app.log([{"user_id": "alice", "query": asked}])
    cli("forget", "--user", "alice", "--yes")
    turns = [("user", asked), ("assistant", "Which one?"), ("user", "The last")]
    app.log([{"query": "The last", "messages": [{"role": role, "content": text} for role, text in turns]}])
    cli("ingest", (tmp_path / "own.md").rename(tmp_path / "policy.md"))
    assert app.sql("select messages ->> '$[0].content' from interactions") == [(asked,)]
    assert app.sql("select id from documents") == [("policy.md",)]


def test_an_erased_turn_with_a_common_query_is_known_by_its_response(app, cli):
    def next_turn(reply, **fields):
        said = ("user", "yes please"), ("assistant", reply), ("user", "thanks")
        return {"messages": [{"role": role, "content": text} for role, text in said], "response": "ok", **fields}

    secret = "Your quokka account holds $48.07."
    app.log([{"id": "t1", "session_id": "s", "query": "yes please", "response": secret}])
    cli("forget", "--interaction", "t1", "--yes")
    app.log([next_turn(secret, session_id="s"), next_turn("A wombat card is on its way.", session_id="other")])
    assert holding(app.workspace, "quokka") == set()
    assert holding(app.workspace, "wombat")


def test_a_reject_goes_by_a_long_numeric_id_in_a_mapped_column(app, cli, tmp_path):
    rows = [{"query": f"q{n}", "response": "r", "customer": 90415 + n} for n in range(5)]
    rows.append({"query": "my quokka", "response": "r", "timestamp": "nope", "customer": 90417})
    cli("ingest", write_jsonl(tmp_path / "log.jsonl", rows), "--map", "user_id=customer")
    cli("forget", "--user", "90417", "--yes")
    assert app.sql("select raw from rejects") == [("",)]


def test_a_correction_on_another_users_interaction_goes_with_the_user_who_gave_it(app, cli, tmp_path):
    app.log([{"id": "a", "user_id": "bob", "query": "I forgot my PIN", "response": "pin", "score": 1}])
    given = {"interaction_id": "a", "user_id": "ann", "correction": "Ask the quokka.", "trusted": True}
    cli("ingest", write_jsonl(tmp_path / "feedback.jsonl", [given]))
    app.optimize()
    assert [c.response for c in app.contexts("I forgot my PIN", user_id="bob")] == [given["correction"]]
    cli("forget", "--user", "ann", "--yes")
    assert holding(app.workspace, "quokka") == set()
    cli("ingest", write_jsonl(tmp_path / "again.jsonl", [given]))
    app.optimize()
    assert [c.response for c in app.contexts("I forgot my PIN", user_id="bob")] == ["pin"]
    assert holding(app.workspace, "quokka") == set()


@pytest.mark.parametrize("trusted", [True, False])
def test_so_does_one_given_through_the_app_which_untrusted_never_reaches_the_asker(app, cli, trusted):
    def served():
        return "quokka" in str(app.contexts("I forgot my PIN", user_id="bob"))

    with app.load() as aw:
        asked = aw.record(aw.compose("I forgot my PIN", user_id="bob"), "pin")
        aw.feedback(asked, correction="Ask the quokka.", trusted=trusted, user_id="ann")
    assert served() == trusted
    app.optimize()
    assert served() == trusted
    cli("forget", "--user", "ann", "--yes")
    assert holding(app.workspace, "quokka") == set()
