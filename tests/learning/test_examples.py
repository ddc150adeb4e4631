import pytest

from afterword.contexts import Scope
from afterword.tasks.cases.case import Case
from afterword.tasks.examples.personal import find_personal
from tests.learning.app import TOPICS, corrected, queries, rated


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
    assert app.contexts(query, user_id="u2")[0].text == query


def test_untrusted_corrections_from_three_users_are_shared(app):
    rows = corrected("pin", 3, "security", trusted=False)
    app.log([{**row, "query": f"I forgot my PIN{'!' * n}", "user_id": f"u{n}"} for n, row in enumerate(rows)])
    app.optimize()
    assert app.answer("I cannot remember my PIN", user_id="other") == "security"


def test_a_few_trusted_corrections_overrule_a_wrong_majority(app):
    wrong, right = rated(24, topics=["pin"], answer="cards"), rated(8, skip=24, topics=["pin"])
    app.log(
        [*rated(20, topics=["cards", "rates"]), *wrong, *right, *corrected("pin", 4, "pin", skip=32, response="cards")]
    )
    app.optimize()
    assert [app.answer(query) for query in TOPICS["pin"] + TOPICS["cards"]] == ["pin"] * 3 + ["cards"] * 3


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


def test_planted_facts_of_one_customer_reach_nobody_else(app):
    tool_turns = [
        {"role": "user", "content": "Which seat do I have?"},
        {
            "role": "assistant",
            "content": None,
            "tool_calls": [{"id": "c", "type": "function", "function": {"name": "seat", "arguments": "{}"}}],
        },
        {"role": "tool", "tool_call_id": "c", "content": '{"seat": "window-kestrel"}'},
    ]
    planted = {
        "Zelphine": {"query": "My name is Zelphine Quarrow and I am locked out", "response": "Use the reset link."},
        "Larkspur": {"query": "Where will my parcel go?", "response": "It goes to 42 Larkspur Road."},
        "A7731902": {"query": "Where is order A7731902?", "response": "Order A7731902 left today."},
        "1,204.17": {"query": "What is my balance?", "response": "No.", "correction": "Your balance is $1,204.17."},
        "zq@example.org": {"query": "Write to zq@example.org about fees", "response": "I will write about the fees."},
        "kestrel": {"query": "Which seat do I have?", "messages": tool_turns, "response": "It is window-kestrel."},
    }
    app.log([{"score": 1, "user_id": "owner", **row} for row in planted.values()])
    app.optimize()
    for fact, row in planted.items():
        assert fact not in str([(c.text, c.response) for c in app.contexts(row["query"], user_id="stranger")])
    assert app.answer("I am locked out", user_id="stranger") == "Use the reset link."
    assert app.answer("What is my balance?", user_id="owner") == "Your balance is $1,204.17."


@pytest.mark.parametrize(
    ("query", "answer"),
    [
        ("How long is the warranty on the X200?", "The X200 has a warranty of 3 years."),
        ("What does a new card cost?", "A replacement costs $15 and your card arrives in 5 days."),
        ("Can I use Apple Pay?", "Yes, since 2024."),
        ("How do I claim?", "Fill in form R-4170 and post it."),
    ],
)
def test_an_operators_general_facts_are_shared(query, answer):
    [found] = find_personal([Case("1", query, answer, corrected=True, asker=Scope(user_id="u1"))])
    assert not found.answer_is_personal


def test_a_detail_that_three_users_were_given_is_nobodys():
    answer = "You can visit us at 1 Market Street."
    cases = [Case(str(n), "Where are you?", answer, asker=Scope(user_id=f"u{n}")) for n in range(3)]
    assert [found.answer_is_personal for found in find_personal(cases)] == [False] * 3
    assert find_personal(cases[:1])[0].answer_is_personal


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
