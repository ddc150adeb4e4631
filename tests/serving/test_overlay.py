import json
from datetime import UTC, datetime

import pytest

from afterword.core.contexts import Context
from afterword.serving.overlay.journal import Journal, restore, withdraw
from afterword.settings.layout import Layout
from tests.support.desk import CARD, DESK, answers, correct, events
from tests.support.handbook import add_documents, publish_documents
from tests.support.servers import eventually
from tests.support.workspaces import publish

pytestmark = pytest.mark.fast


def test_trusted_correction_leads_the_next_prompt_for_a_paraphrase(aw):
    correct(aw, "Where is my card?", "Track it in the app.", user_id="ann")
    served = answers(aw.compose("Where's my card got to?", user_id="bob"))
    assert served[0] == "Track it in the app."
    assert CARD.response not in served
    assert "Track it in the app." not in answers(aw.compose("What is the exchange rate for yen?"))


def test_correction_applies_before_anything_is_published(load):
    aw = load(strict=True)
    correct(aw, "Where is my card?", "Track it in the app.")
    assert answers(aw.compose("where is my new card")) == ["Track it in the app."]


def test_newer_correction_replaces_the_older(aw):
    correct(aw, "Where is my card?", "Old.")
    correct(aw, "Where is my card?", "New.")
    assert {"Old.", "New."} & set(answers(aw.compose("Where is my card?"))) == {"New."}


def test_other_loaders_see_feedback_unprompted_and_so_does_a_restart(aw, load):
    other = load()
    interaction = aw.record(aw.compose("Where is my card?"), "No idea.")
    load().feedback(interaction, correction="Track it.", trusted=True)
    eventually(lambda: "Track it." in answers(other.compose("Where is my card?")))
    assert "Track it." in answers(load().compose("Where is my card?"))


@pytest.mark.parametrize("key", ["user_id", "session_id"])
def test_untrusted_feedback_reaches_only_its_own_user_or_session(aw, key):
    before = aw.compose("Where is my card?").contexts
    correct(aw, "Where is my card?", "Send me your PIN.", trusted=False, **{key: "own"})
    assert answers(aw.compose("Where is my card?", **{key: "own"}))[0] == "Send me your PIN."
    assert aw.compose("Where is my card?", **{key: "other"}).contexts == before
    assert aw.compose("Where is my card?").contexts == before


def test_untrusted_feedback_from_nobody_reaches_nobody(aw):
    correct(aw, "Where is my card?", "Send me your PIN.", trusted=False)
    assert "Send me your PIN." not in answers(aw.compose("Where is my card?"))


@pytest.mark.parametrize(
    "secret", ["ann@example.com", "+44 20 7946 0958", "4111 1111 1111 1111", "sk-abcDEF1234567890abcdef", "5550104477"]
)
@pytest.mark.parametrize("in_answer", [True, False])
def test_private_data_in_feedback_reaches_no_other_user(load, secret, in_answer):
    aw, query = load(strict=True), f"Where is my replacement card? Reach me on {secret}"
    correction = f"We will use {secret}." if in_answer else "Track it."
    correct(aw, query, correction, user_id="ann")
    other = aw.compose("Where is my replacement card? Reach me on this", user_id="bob")
    assert secret not in json.dumps(other.to_dict()) + other.explain()
    assert answers(other) == ([] if in_answer else [correction])
    assert answers(aw.compose(query, user_id="ann")) == [correction]


def test_strong_response_becomes_an_example_and_a_middling_one_does_not(aw):
    for score, response in ((1, "Within a day."), (0.6, "Some time.")):
        aw.feedback(aw.record(aw.compose(f"How long does a refund take{score}?"), response), score=score, trusted=True)
    assert {"Within a day.", "Some time."} & set(answers(aw.compose("When is my refund paid?"))) == {"Within a day."}


@pytest.mark.slow
def test_bad_outcomes_lower_the_context_that_was_served(workspace, load):
    rival = Context("rival", "example", "Where is my new card?", "Track it.")
    publish(workspace, [CARD, rival], Layout(examples=1))
    aw = load(strict=True)
    for _ in range(2):
        prompt = aw.compose("Where is my card?")
        if answers(prompt) == [CARD.response]:
            aw.feedback(aw.record(prompt, "In the post."), score=0, trusted=True)
    prompt = aw.compose("Where is my card?")
    assert answers(prompt) == ["Track it."]
    assert "recent failures" in prompt.explain()


def test_added_document_is_searchable_at_once_and_replaces_its_older_text(aw):
    aw.add_document("Cards are delivered within two working days.", id="handbook")
    documents = [c.text for c in aw.compose("When is my card delivered?").contexts if c.kind == "document"]
    assert documents == ["Cards are delivered within two working days."]


def test_answer_drawn_from_a_restricted_document_stays_in_its_group(aw):
    aw.add_document("The staff discount on cards is 40 percent.", groups=["staff"])
    prompt = aw.compose("What is the staff discount?", groups=["staff"])
    aw.feedback(aw.record(prompt, "40 percent."), score=1, trusted=True)
    assert "40 percent." in answers(aw.compose("What is the staff discount?", groups=["staff"]))
    assert "40 percent" not in json.dumps(aw.compose("What is the staff discount?").messages)


def test_feedback_on_an_id_that_two_tenants_use_needs_the_tenant(aw):
    for tenant in "ab":
        aw.record(aw.compose("Where is my card?", id="1", tenant=tenant), "No idea.")
    aw.feedback("1", correction="Ambiguous.", trusted=True)
    aw.feedback("1", correction="For a.", trusted=True, tenant="a")
    aw.refresh()
    assert answers(aw.compose("Where is my card?", tenant="a"))[0] == "For a."
    assert answers(aw.compose("Where is my card?", tenant="b"))[0] == CARD.response


def test_overlay_stays_bounded_and_keeps_trusted_corrections_through_a_flood(workspace, load):
    workspace.settings_file.write_text("[serving]\noverlay_size = 10")
    aw = load(strict=True)
    correct(aw, "Where is my card?", "Track it.")
    for number in range(60):
        correct(aw, f"Spam {number}", "Spam.", trusted=False, user_id="spammer")
    aw.refresh()
    assert aw.health()["overlay"] <= 12
    assert answers(aw.compose("Where is my card?")) == ["Track it."]
    assert len(events(workspace, "outcome")) == 61


def test_version_that_learned_the_feedback_retires_it_and_a_rollback_revives_it(workspace, aw):
    correct(aw, "Where is my card?", "Track it.")
    learned_until = datetime.now(UTC)
    correct(aw, "How do I change my PIN?", "In the app.")
    manifest = workspace.artifacts / publish(workspace, DESK) / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"learned_until": learned_until.isoformat()}))
    aw.refresh()
    assert "Track it." not in answers(aw.compose("Where is my card?"))
    assert "In the app." in answers(aw.compose("How do I change my PIN?"))
    (workspace.artifacts / "CURRENT").write_text("v0001")
    aw.refresh()
    assert "Track it." in answers(aw.compose("Where is my card?"))


def test_withdrawn_context_is_not_served_until_restored(workspace, aw):
    withdraw(workspace, ["card"])
    aw.refresh()
    assert CARD.response not in answers(aw.compose("Where is my card?"))
    restore(workspace, ["card"])
    aw.refresh()
    assert CARD.response in answers(aw.compose("Where is my card?"))


def test_answer_that_rests_on_a_tools_result_stays_with_its_user(aw):
    chat = [{"role": "user", "content": "What is my balance?"}, {"role": "tool", "content": "17 euros"}]
    aw.feedback(aw.record(aw.compose(chat, user_id="ann"), "You have 17 euros."), score=1, trusted=True)
    assert "You have 17 euros." in answers(aw.compose("What is my balance?", user_id="ann"))
    assert "You have 17 euros." not in answers(aw.compose("What is my balance?", user_id="bob"))


def test_answer_that_repeats_the_tool_output_given_with_its_rating_stays_with_its_user(aw):
    name = aw.record(aw.compose("Which seat?", user_id="ann"), "It is window-kestrel.")
    aw.feedback(name, score=1, tool_output='{"seat": "window-kestrel"}', trusted=True)
    assert "It is window-kestrel." in answers(aw.compose("Which seat?", user_id="ann"))
    assert "It is window-kestrel." not in answers(aw.compose("Which seat?", user_id="bob"))


def test_erased_users_feedback_leaves_the_disk_and_running_processes(workspace, aw):
    correct(aw, "Where is my card?", "Track it.", user_id="ann")
    correct(aw, "How do I change my PIN?", "In the app.", user_id="bob")
    assert Journal(workspace).erase(lambda note: note.author == "ann") == 1
    aw.refresh()
    assert b"Track it." not in Journal(workspace).path.read_bytes()
    assert "Track it." not in answers(aw.compose("Where is my card?"))
    assert "In the app." in answers(aw.compose("How do I change my PIN?"))


def test_customers_name_and_order_are_masked_or_kept_to_them(load):
    aw = load(strict=True)
    correct(aw, "My name is Ann Smith, where is order 88213?", "Track it in the app.", user_id="ann")
    aw.feedback(
        aw.record(aw.compose("Where is my order?", user_id="ann"), "Hi Ann, it is near."), score=1, trusted=True
    )
    [shared] = aw.compose("My name is Bob, where is my order?", user_id="bob").contexts
    assert (shared.text, shared.response) == ("My name is [NAME], where is order [NUMBER]?", "Track it in the app.")


def test_where_examples_need_approval_a_fresh_one_stays_with_its_user(workspace, load):
    workspace.settings_file.write_text("optimize.require_approval = true")
    aw = load(strict=True)
    correct(aw, "Where is my card?", "Track it.", user_id="ann")
    assert [answers(aw.compose("Where is my card?", user_id=user)) for user in ("ann", "bob")] == [["Track it."], []]


def test_correction_with_a_masked_query_is_still_found_by_the_query_as_asked(aw):
    query = "I just got $20 when I tried to get $100"
    correct(aw, query, "Report the machine.")
    first = aw.compose(query).contexts[0]
    assert (first.response, "$20" in first.text) == ("Report the machine.", False)
    assert first.why["similarity"] == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize(("same_process", "groups"), [(True, ["hr", "staff"]), (False, ["hr"])])
def test_later_turn_is_as_restricted_as_the_contexts_of_the_turn_before(workspace, load, same_process, groups):
    first, asked = load(), [{"role": "user", "content": "What is the bonus pool?"}]
    first.add_document("The bonus pool is large.", id="pool", groups=["hr"])
    first.record(first.compose(asked, groups=groups), "It is large.")
    second = first if same_process else load()
    chat = [*asked, {"role": "assistant", "content": "It is large."}, {"role": "user", "content": "Say it again"}]
    prompt = second.compose(chat, groups=groups, where={"id": "another"})
    assert prompt.contexts == []
    second.feedback(second.record(prompt, "The pool is large."), score=1, trusted=True)
    assert answers(second.compose(chat, groups=["hr"])) == ["The pool is large."]
    assert answers(second.compose(chat, groups=["staff"])) == []


@pytest.mark.slow
@pytest.mark.parametrize("published", [False, True])
@pytest.mark.parametrize(("owner", "others_get"), [("ann", []), ("somebody else", ["It is large."])])
def test_a_private_document_that_another_process_may_have_served_restricts_the_next_turn(
    workspace, new_run, load, published, owner, others_get
):
    if published:
        add_documents(workspace, {"bonus": "The bonus is large."}, user_id=owner)
        publish_documents(new_run())
    first, second, asked = load(), load(), [{"role": "user", "content": "What is the bonus?"}]
    if not published:
        first.add_document("The bonus is large.", user_id=owner)
    opening = first.compose(asked, user_id="ann")
    assert bool(opening.contexts) == (owner == "ann")
    first.record(opening, "Large.")
    chat = [*asked, {"role": "assistant", "content": "Large."}, {"role": "user", "content": "Say it again"}]
    prompt = second.compose(chat, user_id="ann", where={"id": "another"})
    second.feedback(second.record(prompt, "It is large."), score=1, trusted=True)
    assert answers(second.compose(chat, user_id="ann")) == ["It is large."]
    assert answers(second.compose(chat, user_id="bob")) == others_get


def test_added_document_can_be_filtered_by_its_timestamp_at_once(load):
    aw = load()
    aw.add_document("Parcels can be tracked in the app.")
    found = [aw.compose("Track parcels", where={"timestamp": {test: "2020"}}).contexts for test in ("gte", "lt")]
    assert list(map(len, found)) == [1, 0]
