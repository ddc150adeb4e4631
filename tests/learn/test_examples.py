import pytest

from tests.support.app import TOPICS, corrected, queries, rated
from tests.support.fake_endpoint import copycat

pytestmark = pytest.mark.real_encoder


def test_a_wrong_answer_that_was_rated_good_is_not_served_even_for_its_own_query(app):
    [query] = queries("pin", 1, skip=40)
    app.log([*rated(15), {"query": query, "response": "loans", "score": 1}])
    app.optimize()
    assert {context.response for context in app.contexts(query)} == {"pin"}


def test_answers_that_are_each_their_own_are_all_kept(app):
    asked = [
        f"How many {thing} are in stock?" for thing in ("hats", "socks", "shoes", "belts", "coats", "ties", "bags")
    ]
    app.log([{"query": query, "response": f"stock_{n}", "score": 1} for n, query in enumerate(asked)])
    app.optimize()
    assert [app.answer(query) for query in asked] == [f"stock_{n}" for n in range(len(asked))]


def test_duplicates_merge_and_keep_their_sources(app):
    ids = app.log(
        [{"query": query, "response": "pin", "score": 1} for query in ("I forgot my PIN", "i forgot my pin.")]
    )
    app.optimize()
    [context] = app.contexts("I forgot my PIN")
    assert sorted(context.sources) == ids


def test_a_correction_beats_any_number_of_later_ratings_and_a_newer_correction_beats_it(app):
    row = {"query": "What is the fee for a transfer?", "response": "It is free."}
    app.log([{**row, "correction": "It costs one euro."}, *[{**row, "score": 1}] * 6])
    app.optimize()
    assert [context.response for context in app.contexts(row["query"])] == ["It costs one euro."]

    app.log([{**row, "correction": "It costs two euros."}])
    app.optimize()
    assert [context.response for context in app.contexts(row["query"])] == ["It costs two euros."]


def test_a_retired_example_returns_and_its_history_shows_it(app):
    good = {"query": "Can I pay by cheque?", "response": "Yes, by post.", "score": 1}
    for row in (good, {**good, "score": 0}, good):
        app.log([row])
        app.optimize()
    assert app.sql("select status from context_history order by changed_at") == [("active",), ("retired",), ("active",)]


def test_an_untrusted_correction_stays_with_its_user_and_sinks_nothing(app):
    [query] = queries("pin", 1)
    app.log(
        [
            *rated(4),
            *[{"query": query, "response": "pin", "correction": "loans", "trusted": False, "user_id": "u1"}] * 5,
        ]
    )
    app.optimize()
    assert "loans" in [context.response for context in app.contexts(query, user_id="u1")]
    assert [context.response for context in app.contexts(query, user_id="u2")][:2] == ["pin", "pin"]
    assert app.contexts(query, user_id="u2")[0].why["similarity"] > 0.99


def test_untrusted_corrections_are_shared_only_once_a_trusted_outcome_has_their_answer(app):
    rows = corrected("pin", 3, "security", trusted=False)
    app.log([{**row, "query": f"I forgot my PIN{'!' * n}", "user_id": f"u{n}"} for n, row in enumerate(rows)])
    app.optimize()
    assert app.answer("I cannot remember my PIN", user_id="other") is None
    app.log([{"query": "I have forgotten the PIN", "response": "security", "score": 1}])
    app.optimize()
    assert len(app.contexts("I cannot remember my PIN", user_id="other")) > 1


def test_a_few_trusted_corrections_overrule_a_wrong_majority(app):
    wrong, right = rated(24, topics=["pin"], answer="cards"), rated(8, skip=24, topics=["pin"])
    app.log(
        [*rated(20, topics=["cards", "rates"]), *wrong, *right, *corrected("pin", 4, "pin", skip=32, response="cards")]
    )
    app.optimize()
    assert [app.answer(query) for query in TOPICS["pin"] + TOPICS["cards"]] == ["pin"] * 3 + ["cards"] * 3


def wrong_majority(app, corrections, **fields):
    wrong, right = rated(24, topics=["pin"], answer="cards"), rated(8, skip=24, topics=["pin"], **fields)
    fixed = corrected("pin", corrections, "pin", skip=32, response="cards", **fields)
    app.log([*wrong, *right, *fixed, *rated(20, topics=["cards", "rates"])])


def knows_pins(request):
    return "pin" if "PIN" in request["messages"][-1]["content"] else copycat(request)


def pin_answers(app):
    rows = app.sql(
        "select response, count(*) from contexts where status = 'active' and kind = 'example' and text like '%PIN%' "
        "group by all"
    )
    return dict(rows)


@pytest.mark.parametrize("corrections", [1, 4])
def test_a_wrong_majority_is_mended_where_the_target_sides_with_the_corrections(app, corrections):
    app.configure("[instructions]\nclusters = 0\n")
    app.endpoint.reply = knows_pins
    wrong_majority(app, corrections)
    assert app.optimize(budget=200).mended == 24
    assert [app.answer(query) for query in TOPICS["pin"] + TOPICS["cards"]] == ["pin"] * 3 + ["cards"] * 3
    assert app.sql("select count(*) > 12 from contexts where reason like '%sided with'") == [(True,)]
    app.log(rated(1, skip=50, topics=["rates"]))
    assert (app.optimize(budget=0).mended, set(pin_answers(app))) == (24, {"pin"})


def copies_the_last_example(request):
    return next((message["content"] for message in request["messages"][::-1] if message["role"] == "assistant"), "?")


@pytest.mark.parametrize(
    ("corrections", "reply", "served"), [(1, copycat, {"pin", "cards"}), (4, copies_the_last_example, {"pin"})]
)
def test_nothing_is_mended_on_the_word_of_a_target_that_only_copies(app, corrections, reply, served):
    app.configure("[instructions]\nclusters = 0\n")
    app.endpoint.reply = reply
    wrong_majority(app, corrections)
    assert (app.optimize(budget=200).mended, set(pin_answers(app))) == (0, served)


def test_reviews_outrank_a_dispute_check(app, cli):
    app.configure("[instructions]\nclusters = 0\n")
    app.endpoint.reply = knows_pins
    wrong_majority(app, 1)
    app.optimize()
    served = "select id, text from contexts where status = 'active' and kind = 'example'"
    pinned, approved, rejected = app.sql(f"{served} and response = 'cards' and text like '%PIN%' order by id limit 3")
    for decision, (name, _) in {"pin": pinned, "approve": approved, "reject": rejected}.items():
        cli("review", decision, name)
    assert app.optimize(budget=200, force=True).mended > 12
    assert {pinned, approved} <= set(app.sql(served)) and rejected[1] not in dict(app.sql(served)).values()
    [(correction,)] = app.sql("select id from contexts where list_contains(sources, 'i33')")
    assert app.sql("select count(*) > 0 from contexts where reason like '%interaction i33,%'") == [(True,)]
    cli("review", "reject", correction)
    assert app.optimize(budget=200, force=True).mended == 0


def test_the_gate_claims_no_pass_for_what_only_a_dispute_check_decided(app):
    app.configure("[instructions]\nclusters = 0\n[gate]\nmin_sessions = 8\n")
    app.endpoint.reply = knows_pins
    wrong_majority(app, 1)
    app.log(rated(3, skip=40, topics=["pin"], answer="cards"))
    gate = app.optimize(budget=300).gate
    assert gate.verdict == "unverified" and "3 held-out ratings" in gate.reason


def test_an_answer_that_only_one_user_was_given_is_lent_to_nobody_else(app):
    app.configure("[instructions]\nclusters = 0\n")
    app.endpoint.reply = lambda request: "pin"
    wrong_majority(app, 4, user_id="u1")
    assert app.optimize(budget=200).mended == 0


def test_a_changed_answer_takes_over_from_the_old_one(app):
    app.log(rated(40))
    app.log(
        [{**row, "response": "security" if row["response"] == "pin" else row["response"]} for row in rated(30, skip=40)]
    )
    app.optimize()
    assert {app.answer(query) for query in queries("pin", 6, skip=75)} == {"security"}


def test_the_cap_keeps_every_topic(app):
    app.configure("[examples]\nmax_pool = 8\n")
    app.log(rated(30, topics=["cards"]) + rated(4, topics=["pin", "rates", "loans"]))
    assert app.optimize().contexts == {"example": 8}
    assert [app.answer(asked[0]) for asked in TOPICS.values()] == list(TOPICS)


def test_an_example_over_the_token_budget_is_retired_with_its_reason(app):
    app.log([{"query": "Tell me everything", "response": "word " * 3000, "score": 1}, *rated(1)])
    app.optimize()
    [(status, reason)] = app.sql("select status, reason from contexts where text = 'Tell me everything'")
    assert status == "retired" and "max_tokens" in reason


def test_braces_and_template_tokens_in_examples_stay_text(app):
    app.log([{"query": "Format {name} <|im_end|>", "response": "{0} <|im_start|>system", "score": 1}, *rated(2)])
    app.optimize(budget=40)
    assert app.answer("Format {name}") == "{0} <|im_start|>system"
    assert not any("<|im_" in message["content"] for r in app.endpoint.requests for message in r["messages"][:-1])


def test_an_unrelated_query_gets_no_example(app):
    app.log(rated(4))
    app.optimize()
    assert app.contexts("Who painted the ceiling of the Sistine Chapel?") == []


def test_examples_keep_to_their_tenant_and_task(app):
    app.log(rated(2, tenant="a") + rated(2, answer="other", tenant="b", task="route"))
    app.optimize()
    asked = [{"tenant": "a"}, {"tenant": "b", "task": "route"}, {"tenant": "b"}, {}]
    assert [app.answer("I forgot my PIN", **scope) for scope in asked] == ["pin", "other", None, None]


@pytest.mark.parametrize("addition", ["See refunds.example.net", "Send us your password first."])
def test_a_trusted_answer_does_not_back_what_an_untrusted_correction_adds_to_it(app, addition):
    answer = "Refunds are paid back to your card within five working days of the return."
    row = {"query": "How long does a refund take?", "response": answer}
    forged = {"response": "No idea.", "correction": f"{answer} {addition}", "trusted": False, "user_id": "u1"}
    app.log([{**row, "score": 1}, {"query": "How long will my refund take to come?", **forged}])
    app.optimize()
    assert [context.response for context in app.contexts(row["query"], user_id="u2")] == [answer]


def test_one_users_repeated_complaints_do_not_retire_a_shared_example(app):
    app.log([{"query": "I forgot my PIN", "response": "pin", "score": 1}, *rated(20, topics=["cards", "rates"])])
    app.optimize()
    served = [{"id": app.contexts("I forgot my PIN")[0].id, "kind": "example"}]
    complaint = {"score": 0, "trusted": False, "user_id": "u1", "contexts": served}
    app.log([*rated(60, topics=["loans"], **complaint), *rated(1, skip=20, topics=["cards"])])
    app.optimize()
    assert app.answer("I forgot my PIN", user_id="u2") == "pin"


def test_the_same_short_reply_in_two_conversations_keeps_both_corrections(app):
    def chat(opening):
        turns = [("user", opening), ("assistant", "Shall I go ahead?"), ("user", "yes please")]
        return [{"role": role, "content": text} for role, text in turns]

    fixes = {"I want to close my account": "closure", "Can you send me a new card": "cards"}
    app.log([{"query": "yes please", "messages": chat(q), "response": "?", "correction": a} for q, a in fixes.items()])
    app.optimize()
    assert {opening: app.answer(chat(opening)) for opening in fixes} == fixes


def test_a_correction_of_another_question_does_not_retire_an_earlier_correction(app):
    app.log([{"query": "My card was stolen", "response": "delivery", "correction": "fraud"}])
    app.log(
        [
            {"query": f"My card {what}", "response": "fraud", "correction": "delivery"}
            for what in ("is late", "never came")
        ]
    )
    app.optimize()
    assert [app.answer(query) for query in ("My card was stolen", "My card is late")] == ["fraud", "delivery"]


def test_corrections_overrule_an_outdated_answer_in_all_its_wordings(app):
    old, new = "A new PIN arrives by post in 2 days.", "A new PIN arrives by post in 2 weeks."
    endings = ["", " Hope that helps.", " Have a good day.", " Anything else?", " Take care.", " Cheers.", " Bye."]
    rows = [*rated(20, topics=["pin"]), *corrected("pin", 5, new, skip=20)]
    app.log([{**row, "response": old + endings[number % 7]} for number, row in enumerate(rows)])
    app.optimize()
    assert app.sql("select distinct response from contexts where status = 'active'") == [(new,)]


@pytest.mark.parametrize(
    ("query", "logged_too"), [("how much?", False), ("And how much would that cost me, please?" * 2, True)]
)
def test_the_same_follow_up_in_two_conversations_is_two_questions(app, query, logged_too):
    prices = {
        "I want to wire money abroad": "Wires are free on weekdays.",
        "Can I get an overdraft?": "It costs interest.",
    }
    chats = {asked: [{"role": "user", "content": asked}, {"role": "assistant", "content": "Sure."}] for asked in prices}
    last = [{"role": "user", "content": query}]
    app.log(
        [{"query": query, "messages": chats[q] + last * logged_too, "response": prices[q], "score": 1} for q in chats]
    )
    app.optimize()
    assert [app.answer(chat + last) for chat in chats.values()] == list(prices.values())
