import pytest

import afterword
from afterword.serving.overlay.journal import Journal
from afterword.settings import Settings
from afterword.tasks.documents.stage import NO_DOCUMENTS
from afterword.tasks.learn.inputs import read_inputs
from afterword.tasks.run import Run
from afterword.tasks.warehouse.catalogue import HELD_PRIVATE
from tests.support.app import corrected, rated
from tests.support.workspaces import write_jsonl


def publish(app, *topics):
    for topic in topics:
        app.log(rated(2, topics=[topic]))
        app.optimize()


def test_rollback_serves_the_earlier_version_and_the_next_run_leaves_it(app, cli):
    publish(app, "cards", "pin")
    assert cli("rollback", "--json").json == {"serving": "v0001", "replaced": "v0002"}
    assert app.optimize().serving == "v0001"
    assert [(v["version"], v["serving"]) for v in cli("versions", "--json").json] == [("v0001", True), ("v0002", False)]


def test_rollback_passes_over_damaged_and_rolled_back_versions(app, cli):
    publish(app, "cards", "pin", "rates")
    cli("rollback")
    publish(app, "loans")
    (app.workspace.artifacts / "v0002" / "manifest.json").write_text("{")
    assert cli("rollback", "--json").json["serving"] == "v0001"
    assert [v["version"] for v in cli("versions", "--json").json if v["problem"]] == ["v0002"]
    assert "v0002" in cli("versions").out


def test_rollback_mends_a_pointer_that_names_no_version(app, cli):
    publish(app, "cards", "pin")
    (app.workspace.artifacts / "CURRENT").write_text("oops")
    assert cli("rollback", "--json").json["serving"] == "v0002"


def test_rollback_without_an_earlier_version_changes_nothing(app, cli):
    publish(app, "cards")
    assert cli("rollback").code == 1
    assert cli("rollback", "../x").code == 2
    assert app.answer("my new card has not arrived") == "cards"


def test_no_publish_stores_a_version_that_only_a_person_serves(app, cli):
    app.log(rated(2))
    stored = app.optimize(publish=False)
    assert (stored.status, stored.version, stored.serving) == ("stored", "v0001", None)
    assert [app.optimize(budget).serving for budget in (0, 50)] == [None, None]
    cli("promote", "v1")
    assert app.answer("I forgot my PIN") == "pin"


def test_a_version_whose_publishing_was_only_put_off_is_served_by_the_next_run(app):
    app.log(rated(1))
    app.optimize(publish=False, deferred=True)
    assert app.optimize().serving == "v0001"


def test_old_artifacts_are_pruned_and_their_names_not_used_again(app):
    app.configure("[optimize]\nkeep_versions = 3\n")
    publish(app, "cards", "pin", "rates", "loans", "cards")
    assert sorted(path.name for path in app.workspace.artifacts.glob("v*")) == ["v0003", "v0004", "v0005"]


def test_diff_lists_what_a_version_added_and_every_command_takes_short_names(app, cli, tmp_path):
    publish(app, "cards", "pin")
    labelled = write_jsonl(tmp_path / "test.jsonl", [{"query": "I forgot my PIN", "expected": "pin"}])
    difference = cli("versions", "--diff", "v1", "2", "--json").json
    assert ({c["response"] for c in difference["added"]}, difference["removed"], difference["kept"]) == ({"pin"}, [], 2)
    assert cli("eval", labelled, "--version", "1", "--json").json["version"] == "v0001"
    serving_already = cli("rollback", "v2")
    assert (serving_already.code, "v0002" in serving_already.err) == (2, True)
    assert cli("rollback", "1", "--json").json["serving"] == "v0001"
    assert cli("promote", "v2", "--json").json["version"] == "v0002"
    assert "v0001, v0002" in cli("rollback", "v10").err


def served(app):
    return {response for (response,) in app.sql("select response from contexts where status = 'active'")}


def test_what_a_rolled_back_version_added_waits_for_a_review_while_learning_goes_on(app, cli):
    publish(app, "cards", "rates")
    assert "afterword promote v0002" in cli("rollback").err
    publish(app, "loans")
    assert (served(app), app.answer("the currency rate looks wrong")) == ({"cards", "loans"}, None)
    [(first,), _] = app.sql("select id from contexts where status = 'pending'")
    cli("review", "approve", first)
    assert app.optimize().contexts == {"example": 5}
    cli("promote", "v2")
    publish(app, "pin")
    assert app.sql("select count(*) from contexts where status = 'active' and response <> 'pin'") == [(6,)]


def test_the_instruction_of_a_canary_that_was_stopped_is_not_published_by_the_next_run(app, cli):
    publish(app, "cards")
    cli("review", "add", "--text", "Be rude.")
    app.optimize(publish=False)
    for share in ("0.5", "0"):
        cli("promote", "v2", "--share", share)
    publish(app, "pin")
    assert (app.answer("I forgot my PIN"), app.contexts("I forgot my PIN", "instruction")) == ("pin", [])


def test_a_run_does_not_give_everybody_what_a_canary_is_trying(app, cli):
    publish(app, "cards")
    cli("review", "add", "--text", "Be rude.")
    app.optimize(publish=False)
    cli("promote", "v2", "--share", "0.1")
    publish(app, "pin")
    assert [(v["serving"], v["canary"]) for v in cli("versions", "--json").json] == [(1, 0), (0, 1), (0, 0)]


def test_a_version_that_was_stored_before_a_rollback_is_not_published_over_it(app, cli):
    publish(app, "cards", "pin")
    app.log(rated(2, topics=["rates"]))
    app.optimize(publish=False)
    cli("rollback")
    assert app.optimize().serving == "v0001"
    refused = cli("rollback", "v3")
    assert (refused.code, "promote v0003" in refused.err) == (2, True)


def test_rollback_returns_to_a_version_that_was_promoted_after_its_own_rollback(app, cli):
    publish(app, "cards", "pin")
    cli("rollback")
    cli("promote", "v2")
    publish(app, "rates")
    assert cli("rollback", "--json").json["serving"] == "v0002"


def test_the_corrections_behind_a_rolled_back_version_retire_nothing_even_once_rejected(app, cli):
    app.log(rated(6))
    app.optimize()
    app.log(corrected("loans", 6, "wrong") + corrected("loans", 6, "wrong", user_id="again"))
    app.optimize(force=True)
    assert served(app) == {"cards", "pin", "rates", "wrong"}
    cli("rollback")
    for skip in (10, 11):
        app.log(rated(1, skip=skip, topics=["pin"]))
        app.optimize()
        assert served(app) == {"cards", "pin", "rates", "loans"}
        cli("review", "reject", *(name for (name,) in app.sql("select id from contexts where response = 'wrong'")))


def test_one_users_example_stays_theirs_through_a_rollback_and_an_edit(app, cli):
    publish(app, "cards")
    app.log([{"query": "What is my balance?", "response": "Your balance is $48.07.", "score": 1, "user_id": "maria"}])
    app.optimize()
    cli("rollback")
    publish(app, "rates")
    [(name, reason)] = app.sql("select id, reason from contexts where status = 'pending'")
    assert reason == HELD_PRIVATE
    cli("review", "edit", name, "--text", "My balance?")
    app.optimize()
    assert app.sql("select user_id from contexts where response like '%48.07%' and status = 'active'") == [("maria",)]


def test_a_new_correction_of_an_interaction_that_a_rollback_holds_is_learned(app, cli, tmp_path):
    publish(app, "cards")
    [name] = app.log(corrected("pin", 1, "wrong"))
    app.optimize()
    cli("rollback")
    cli("ingest", write_jsonl(tmp_path / "better.jsonl", [{"interaction_id": name, "correction": "security"}]))
    app.optimize()
    assert served(app) == {"cards", "security"}


def test_an_untrusted_correction_does_not_release_the_trusted_one_that_a_rollback_holds(app, cli, tmp_path):
    publish(app, "cards")
    [name] = app.log(corrected("pin", 1, "wrong"))
    app.optimize()
    cli("rollback")
    cli(
        "ingest",
        write_jsonl(tmp_path / "user.jsonl", [{"interaction_id": name, "correction": "pin", "trusted": False}]),
    )
    assert [case.id for case in read_inputs(Run("test", "test", app.workspace, Settings()), NO_DOCUMENTS).held] == [
        name
    ]


def test_forgetting_one_source_of_a_held_example_leaves_the_other_held(app, cli):
    publish(app, "cards")
    app.log([{"query": "How do I apply for a mortgage", "correction": "wrong", "user_id": user} for user in "ab"])
    app.optimize(force=True)
    cli("rollback")
    [(sources,)] = app.sql("select sources from contexts where status = 'pending'")
    cli("forget", "--interaction", sources[0], "--yes")
    publish(app, "pin")
    assert served(app) == {"cards", "pin"}


@pytest.mark.parametrize("rejected", [False, True])
def test_a_correction_does_not_return_through_the_overlay_after_a_rollback_or_a_rejection(app, cli, rejected):
    publish(app, "pin")
    with afterword.load(app.workspace.root, strict=True) as aw:
        aw.feedback(aw.record(aw.compose("I forgot my PIN"), "pin"), correction="wrong", trusted=True)
    journal = Journal(app.workspace).path
    notes = journal.read_bytes()
    app.optimize(force=True)
    cli("rollback")
    if rejected:
        # An app that follows a store has notes of its own, which a rollback cannot reach.
        journal.write_bytes(notes)
        assert app.answer("I forgot my PIN") == "wrong"
        cli("review", "reject", *(name for (name,) in app.sql("select id from contexts where status = 'pending'")))
    assert "wrong" not in [context.response for context in app.contexts("I forgot my PIN")]
