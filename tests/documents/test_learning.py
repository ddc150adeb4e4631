import json
from datetime import UTC, datetime

import pytest

from tests.support.handbook import HANDBOOK, add_documents, add_outcomes, found, search, update
from tests.support.workspaces import insert, select

QUERY = "What is the daily withdrawal limit?"
OLD, NEW = "The daily withdrawal limit is 300 euros.", "Each day you may withdraw up to 500 euros in cash."
CORRECTED = {"query": "How high is the daily withdrawal limit?", "response": "300 euros.", "correction": "500 euros."}


@pytest.fixture
def run(workspace, new_run):
    add_documents(workspace, HANDBOOK | {"old": OLD, "new": NEW})
    run = new_run()
    assert found(update(run).index, QUERY)[0] == "old"
    return run


def served(run, *documents):
    ids = dict(select(run.workspace, "select sources[1], id from store.contexts"))
    return json.dumps([{"id": ids[name], "kind": "document"} for name in documents])


def test_one_correction_sinks_the_chunk_that_misled(run):
    add_outcomes(run, [CORRECTED])
    index = update(run).index
    assert found(index, QUERY)[0] == "new"
    assert found(index, "How do I change my PIN?")[0] == "pin"
    signs = select(run.workspace, "select sources[1], sign(bias) from store.contexts where bias <> 0 order by 1")
    assert signs == [("new", 1), ("old", -1)]


def test_a_chunk_that_keeps_misleading_leaves_the_prompt_on_ratings_alone(run):
    add_outcomes(run, [{"query": QUERY, "response": "It is 300 euros.", "score": 0}] * 3)
    assert "old" not in found(update(run).index, QUERY)


def test_where_the_response_points_to_no_chunk_the_served_ones_share_the_outcome(run):
    add_outcomes(run, [{"query": QUERY, "response": "Hm.", "score": 0, "contexts": served(run, "old", "new")}] * 2)
    penalties = {chunk.sources[0]: chunk.why.get("utility", 0) for chunk in search(update(run).index, QUERY)}
    assert penalties["old"] < penalties["new"] < 0


@pytest.mark.parametrize(("logged", "blamed"), [("old", 1), ("unknown", 1), ("new", 0), ("doc-since-edited", 0)])
def test_only_a_chunk_that_may_have_been_served_is_blamed(run, logged, blamed):
    add_outcomes(run, [{"query": QUERY, "response": "300 euros.", "score": 0, "contexts": json.dumps([logged])}])
    update(run)
    counts = "select coalesce(sum(misled), 0), coalesce(sum(rated), 0) from document_outcomes where document_id = 'old'"
    assert select(run.workspace, counts) == [(blamed, logged == "old")]


def test_a_chunk_that_was_misread_is_not_blamed(run):
    misread = {"query": "How long until a new card arrives?", "response": "12 euros.", "correction": "Within a week."}
    add_outcomes(run, [misread])
    assert search(update(run).index, "card delivery")[0].why["utility"] > 0


def test_a_measured_gain_counts_too(run):
    add_outcomes(run, [{"query": QUERY, "response": "Hm.", "score": 1}])
    chunk = json.loads(served(run, "old"))[0]["id"]
    measured = {"context_id": chunk, "interaction_id": "i0", "scorer": "likelihood", "setup": "", "good_gain": -3}
    insert(run.workspace, "utilities", [measured])
    assert [chunk.sources[0] for chunk in search(update(run).index, QUERY) if chunk.why.get("utility", 0) < 0] == [
        "old"
    ]


def test_held_out_outcomes_are_not_learned_from(run):
    untaught = update(run)
    add_outcomes(run, [CORRECTED])
    taught = update(run)
    assert search(taught.index_without({("", "i0")}), QUERY) == search(untaught.index, QUERY)
    assert found(taught.index_without({("", "another")}), QUERY)[0] == "new"
    assert untaught.fingerprint != taught.fingerprint == update(run).fingerprint


def test_learning_can_be_turned_off(run, new_run):
    add_outcomes(run, [CORRECTED])
    assert found(update(new_run("[documents]\nlearn = false")).index, QUERY)[0] == "old"


def on_day(day, row, **asker):
    return {**row, **asker, "trusted": False, "timestamp": datetime(2025, 3, day, tzinfo=UTC)}


def test_untrusted_feedback_reaches_only_its_user_until_another_agrees_on_another_day(run):
    add_outcomes(run, [on_day(day, CORRECTED, user_id="ann") for day in (1, 1, 3)])
    index = update(run).index
    assert [found(index, QUERY, user_id=name)[0] for name in ("ann", "cy")] == ["new", "old"]
    add_outcomes(run, [on_day(day, CORRECTED, user_id=f"u{day}") for day in range(3, 20, 2)])
    assert found(update(run).index, QUERY, user_id="cy")[:2] == ["new", "old"]


def test_no_crowd_of_accounts_or_sessions_moves_a_chunk_for_others(run):
    before = search(update(run).index, QUERY, user_id="cy")
    crowd = [on_day(1, CORRECTED, user_id=f"u{number}") for number in range(100)]
    add_outcomes(run, crowd + [on_day(day, CORRECTED, session_id=f"s{day}") for day in range(1, 31)])
    after = update(run)
    assert (search(after.index, QUERY, user_id="cy"), after.fusion) == (before, None)


def test_untrusted_feedback_does_not_outweigh_a_trusted_verdict(run):
    answered = {"query": QUERY, "response": "It is 300 euros."}
    add_outcomes(run, [{**answered, "score": 1}])
    before = search(update(run).index, QUERY)
    add_outcomes(run, [on_day(day, {**answered, "score": 0}, user_id=f"u{day}") for day in range(1, 31)])
    assert search(update(run).index, QUERY) == before


def test_one_tenants_outcomes_do_not_move_a_shared_document_for_another(run):
    before = search(update(run).index, QUERY, tenant="other")
    add_outcomes(run, [{**CORRECTED, "tenant": "acme"}] * 3)
    index = update(run).index
    assert found(index, QUERY, tenant="acme")[0] == "new"
    assert search(index, QUERY, tenant="other") == before


def test_a_users_own_history_steers_their_retrieval(workspace, new_run):
    texts = {
        n: f"# Colour\n\nThe {n} card is {c}.\n\n# Fee\n\nThe fee is 4 euros." for n, c in (("a", "red"), ("b", "blue"))
    }
    add_documents(workspace, {name: {"title": f"Plan {name.upper()}1", "text": text} for name, text in texts.items()})
    run, asked = new_run(), {"query": "What colour is my card?", "score": 1}
    add_outcomes(
        run, [{**asked, "user_id": "ann", "response": "Red."}, {**asked, "user_id": "bob", "response": "Blue."}] * 2
    )
    index = update(run).index
    assert [found(index, "What is the fee?", user_id=name)[0] for name in ("ann", "bob")] == ["a", "b"]


def test_an_edit_replaces_its_chunk_and_the_others_keep_their_utility(workspace, new_run):
    run = new_run()
    add_documents(workspace, {"guide": f"# Cash\n\n{NEW}\n\n# Hours\n\nWe open at nine."})
    add_outcomes(run, [CORRECTED])
    [before] = search(update(run).index, QUERY, 1)
    add_documents(workspace, {"guide": f"# Hours\n\nWe open at ten.\n\n# Cash\n\n{NEW}"})
    edited = update(run)
    [after] = search(edited.index, QUERY, 1)
    assert (edited.added, edited.retired, after.id) == (1, 1, before.id)
    assert after.why["utility"] == before.why["utility"] > 0
    select(workspace, "delete from store.documents")
    assert (update(run).index, select(workspace, "select distinct status from store.contexts")) == (
        None,
        [("retired",)],
    )


def test_an_undone_edit_brings_a_chunk_back_unless_it_was_rejected(run):
    select(run.workspace, "update store.contexts set status = 'rejected' where sources = ['old']")
    assert "old" not in found(update(run).index, QUERY)
    add_documents(run.workspace, {"old": "Edited.", "new": "Edited too."})
    assert update(run).retired == 1
    select(run.workspace, "update store.contexts set reason = 'in other words' where status = 'retired'")
    add_documents(run.workspace, {"old": OLD, "new": NEW})
    assert {"old", "new"} & set(found(update(run).index, QUERY)) == {"new"}


def test_learned_weights_carry_over_to_questions_that_had_no_outcome(workspace, new_run):
    """Here the newer of two notes is always right, although the older one is worded more like the question."""
    for age, form in ((2015, "The price of part {0} is {1} euros."), (2025, "Part {0} now sells at {2} euros.")):
        texts = {f"{age}-{n}": form.format(f"QX{n}", 100 + n, 500 + n) for n in range(70)}
        add_documents(workspace, texts, metadata={"date": f"{age}-01-01"})
    run, unasked = new_run("[documents]\nweights = { title = 0.3 }"), range(60, 70)

    def right(index):
        return sum(found(index, f"What is the price of part QX{n}?")[0] == f"2025-{n}" for n in unasked)

    assert right(update(run).index) == 0
    add_outcomes(run, [{"query": f"What is the price of part QX{n}?", "correction": f"{500 + n}"} for n in range(60)])
    learned = update(run)
    assert right(learned.index) == len(unasked)
    assert learned.fusion.after > learned.fusion.before
    assert learned.fusion.weights["title"] == 0.3


def test_a_document_that_goes_with_bad_outcomes_is_suspect(run):
    bad = {"query": QUERY, "response": "300 euros.", "score": 0, "contexts": served(run, "old")}
    good = {"query": "Where do I change my PIN?", "response": "At a cash machine.", "score": 1}
    add_outcomes(run, [bad] * 6 + [{**good, "contexts": served(run, "pin", "delivery")}] * 6)
    update(run)
    columns = "document_id, rated, mean_reward, other_mean_reward, round(z, 2), helped, misled, suspect"
    assert select(run.workspace, f"select {columns} from document_outcomes order by 1") == [
        ("delivery", 6, 1, 0, 3.46, 0, 0, False),
        ("old", 6, 0, 1, -3.46, 0, 6, True),
        ("pin", 6, 1, 0, 3.46, 6, 0, False),
    ]


def test_failed_queries_that_no_document_covers_are_clustered_into_gaps(run):
    horses = ["Can I insure my horse?", "Do you sell insurance for horses?", "Is horse insurance available?"]
    failed = [*horses[:2], "Is there parking at the branch?", "How do I change my PIN?"]
    add_outcomes(run, [{"query": query, "response": "Hm.", "score": 0} for query in failed])
    add_outcomes(run, [{"query": "Tell me a joke.", "response": "No.", "score": 1}])
    add_outcomes(run, [{"query": horses[0], "response": "Hm.", "score": 0, "tenant": "acme"}])
    insert(run.workspace, "interactions", [{"id": "x", "query": horses[2], "metadata": '{"abstained": true}'}])
    assert update(run).gaps == 3
    gaps = "select tenant, list_sort(examples) from knowledge_gaps order by queries desc, tenant"
    assert select(run.workspace, gaps) == [(None, sorted(horses)), ("acme", horses[:1]), (None, failed[2:3])]
    add_documents(run.workspace, {"horses": "We insure horses through a partner."})
    assert update(run).gaps == 1
