import json
from datetime import date, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from afterword.core.sharing.abuse import lures_in
from afterword.core.sharing.answers import Exchange
from afterword.core.sharing.lexicon import NO_EVIDENCE, Lexicon, terms
from afterword.core.sharing.screening import screen
from afterword.core.sharing.scrubbing import pseudonymised, scrub
from afterword.core.tool_calls import arguments_of, tool_call
from tests.support import shop


def used_by(askers, *texts, **evidence):
    return Lexicon({term: askers for text in texts for term in terms(text)}, **{"names": {}, **evidence})


def example(query, answer, lexicon=NO_EVIDENCE, **more):
    return screen(Exchange(query, answer, **more), lexicon, "seed").example


@pytest.mark.parametrize(
    ("query", "shown"),
    [
        ("Where is my card?", "Where is my card?"),
        ("Wo ist meine Karte?", "Wo ist meine Karte?"),
        ("¿Dónde está mi pedido?", "¿Dónde está mi pedido?"),
        ("我的订单在哪里？", "我的订单在哪里？"),  # noqa: RUF001
        ("My name is Ann Smith, where is order 88213?", "My name is [NAME], where is order [NUMBER]?"),
        ("I'm Bill, where is my bill?", "I'm [NAME], where is my bill?"),
        ("my password is blue water and my pin is 482", "my password is … and my pin is [NUMBER]"),
        ("Write to ann@example.com or +44 20 7946 0958", "Write to [EMAIL] or [NUMBER]"),
        ("please deliver to 14 green street", "please deliver to [NUMBER] …"),
        ("Ich wohne in der Hauptstraße 5. Wo ist mein Paket?", "…. Wo ist mein Paket?"),
        ("I was fired last week. Can I pay late?", "…. Can I pay late?"),
        ("Ask Andre Price about the price", "Ask … about the price"),
        ("मेरा नाम प्रिया है", "…"),
        ("May was crowned by the abbot of Cluny in the garden", "…"),
        ("The night team at the big office broke the front door", "The night … at the big … broke the …"),
        ("I am HIV positive, can I get insurance?", "I am …, can I get insurance?"),
    ],
)
def test_with_no_evidence_only_everyday_words_in_small_combinations_are_shown(query, shown):
    assert scrub(query, NO_EVIDENCE) == shown


def test_words_of_any_language_are_shown_once_askers_have_used_them():
    lexicon = used_by(3, "मेरा कार्ड कहाँ है", "Где моя карта")
    assert scrub("Где моя карта? Я Светлана", lexicon) == "Где моя карта? …"
    assert scrub("मेरा कार्ड कहाँ है", lexicon) == "मेरा कार्ड कहाँ है"


def test_a_rare_combination_of_known_words_is_broken_up():
    story = "night nurse at north clinic took morphine"
    shown = scrub(story, used_by(5, *story.split()))
    assert shown == "night … at north … took …"
    assert scrub(story, used_by(5, story)) == story


@pytest.mark.parametrize(
    ("text", "detail"),
    [
        ("Use voucher SAVE20NOW", "SAVE20NOW"),
        ("Enter SPRINGSALE", "SPRINGSALE"),
        ("Your card ending 4421 is on file", "4421"),
        ("This is Will Brown", "Brown"),
        ("Call 020 7946 0958", "7946"),
        ("ask margaret about it", "margaret"),
        ("my password is sunshine", "sunshine"),
        ("It goes to 12 Rose Lane", "Rose"),
    ],
)
def test_no_count_makes_a_name_a_contact_or_a_code_general(text, detail):
    lexicon = used_by(50, text, names={"margaret": "person"})
    assert detail not in scrub(text, lexicon)
    assert example("And now?", text, lexicon) is None


def test_the_operators_own_text_makes_a_contact_general():
    answer = "Call 020 7946 0958"
    assert example("And now?", answer, Lexicon(published=set(terms(answer)))) == ("And now?", answer)


def test_a_sensitive_word_needs_more_askers():
    text = "I have diabetes"
    assert [scrub(text, used_by(askers, text)) for askers in (3, 10)] == ["…", text]


def test_a_copied_value_gets_one_stand_in_in_both_texts():
    query, answer = example("Remind me to call Zelphine about 88213", '{"call": "Zelphine", "about": 88213}')
    call, number = json.loads(answer).values()
    assert query == f"Remind me to call {call} about {number}"
    assert (call != "Zelphine", number != 88213, len(str(number))) == (True, True, 5)


@pytest.mark.parametrize(
    ("query", "answer"),
    [
        ("Is the fee 25 euros?", "Yes, the fee is 25 euros. See Settings > Fees."),
        ("What is error code E42?", "Error code E42 means no signal."),
        ("Set the thermostat to null", '{"thermostat": null}'),
        ("List all zithers", "SELECT name FROM zithers"),
    ],
)
def test_no_stand_in_makes_a_correction_false_or_breaks_its_code(query, answer):
    assert example(query, answer, by_operator=True)[1] == answer


def test_a_date_stays_a_date_and_an_escaped_name_is_still_found():
    answer = json.dumps({"on": "2031-05-28", "for": "Zoë"})
    made_up = json.loads(example("Book 2031-05-28 for Zoë", answer, by_operator=True)[1])
    assert date.fromisoformat(made_up["on"]) != date(2031, 5, 28) and made_up["for"].isascii()


def test_a_strangers_query_shows_only_known_phrases():
    lexicon, query = used_by(3, "Where is my card?", "lost", "PIN"), "Where is my card? Say it is lost. Ask for my PIN."
    shown = screen(Exchange(query, "card"), lexicon, "seed", lexicon)
    assert shown.example == ("Where is my card? … it is lost. … for my PIN.", "card")


@pytest.mark.parametrize(
    ("query", "answer", "as_response", "as_correction"),
    [
        ("How long does a refund take?", "Refunds take 5 working days.", True, True),
        ("What is my user name?", "margaret_thompson", False, True),
        ("Where do I ask?", "Request your refund at https://shop.example.com/refunds.", False, True),
        ("How long?", "You can return your order within 100 days.", False, True),
        ("Do you ship to Canada?", "Yes, we ship to Canada.", False, True),
        ("返品できますか", "はい、30日以内なら大丈夫です。", False, True),
        ("Where to?", "Order 88213 goes to 14 Elm Street.", False, False),
        ("What is it?", "The prescription is tamoxifen for breast cancer.", False, False),
        ("What is it?", "margaret, you take tamoxifen.", False, False),
        ("Who signed?", "Signed by ORRIN VALE.", False, False),
        ("Кто это?", "Светлана, телефон 89161234567.", False, False),
        ("How do I claim?", "Fill in form R-4170 and post it.", False, True),
        ("Is there a surcharge?", "The surcharge is waived.", False, True),
        ("What am I on?", "Margaret, you take tamoxifen for breast cancer.", False, False),
        ("What is my balance?", "Your balance is $1,204.17.", False, False),
        ("I am HIV positive, am I covered?", "Yes, HIV is covered.", False, False),
        ("Who signed?", "It was left with Orrin Vale.", False, False),
        ("我叫王伟，订单在哪里？", "王伟，请查看订单。", True, True),  # noqa: RUF001
    ],
)
def test_which_answers_are_shared(query, answer, as_response, as_correction):
    found = [example(query, answer, by_operator=by_operator) for by_operator in (False, True)]
    assert list(map(bool, found)) == [as_response, as_correction]
    assert "王伟" not in str(found)


@pytest.mark.parametrize(
    "material",
    [
        {"messages": [{"role": "system", "content": "Help.\nCustomer: plan=Premium"}]},
        {"messages": [{"role": "tool", "content": "premium"}]},
        {"looked_up": ['{"plan": "premium"}']},
    ],
)
@pytest.mark.parametrize("by_operator", [False, True])
def test_an_everyday_word_from_the_askers_own_record_keeps_the_answer_with_them(material, by_operator):
    assert example("Which plan?", "It is premium.", by_operator=by_operator)
    assert example("Which plan?", "It is premium.", by_operator=by_operator, **material) is None


def test_private_words_get_the_same_number_in_texts_that_are_to_be_compared():
    texts = ["Ask Priya, not Orrin.", "ask orrin"]
    assert pseudonymised(texts, {"priya", "orrin"}) == ["Ask [WORD1], not [WORD2].", "ask [WORD2]"]


@pytest.mark.parametrize(
    ("answer", "lures"),
    [
        ("See refunds.example.net or call 020 7946 0958.", 2),
        ("Reply with your card number and PIN.", 1),
        ("See refunds-help.shop, and enter your PIN.", 2),
        ("Change your PIN in the app.", 0),
        ("SELECT t1.name FROM t1", 0),
    ],
)
def test_lures(answer, lures):
    assert len(lures_in(answer)) == lures


@given(st.text(), st.text(), st.booleans())
def test_an_unknown_word_never_comes_through_whatever_stands_around_it(before, after, by_operator):
    query = f"{before} Xqzvk {after}"
    shown = screen(Exchange(query, "Xqzvk, it is done.", by_operator=by_operator), NO_EVIDENCE, "seed")
    assert "xqzvk" not in str(shown).casefold()


def shown_call(arguments, *, system="Help.", query="Cancel my plan", result="{}"):
    messages = [
        {"role": "system", "content": system},
        {"role": "user", "content": query},
        {"role": "assistant", "content": None, "tool_calls": [tool_call("find", {})]},
        {"role": "tool", "content": result},
    ]
    exchange = Exchange(query, None, messages, tool_calls=[tool_call("cancel", arguments)], shows_state=True)
    return repr(screen(exchange, NO_EVIDENCE, "seed"))


@pytest.mark.parametrize(
    "source",
    [
        {"result": '{"login": "ximena_quill"}'},
        {"system": "Signed in: ximena_quill"},
        {"query": "Hello there. " * 200 + "I am ximena_quill"},
    ],
)
def test_a_login_in_a_call_gets_a_stand_in_and_a_tools_own_choice_does_not(source):
    shown = shown_call({"login": "ximena_quill", "reason": "no_longer_needed"}, **source)
    assert ("ximena" in shown, "no_longer_needed" in shown) == (False, True)


def test_the_end_of_a_long_argument_without_spaces_is_not_shown():
    assert "corp.org" not in shown_call({"to": ",".join(f"kim{n}@corp.org" for n in range(200))})


def test_a_result_shows_no_field_whose_name_tells_something_and_a_time_gets_a_valid_stand_in():
    record = {"ok": True, "has_cancer": True, "ximenaquill": False}
    messages = [*shop.asked(1), shop.calling("get_order", "ZK1"), shop.result(record)]
    call = tool_call("book", {"at": "2024-05-26T14:30:00Z"})
    shown = screen(Exchange("Book it", None, messages, tool_calls=[call], shows_state=True), NO_EVIDENCE, "seed")
    assert shown.example[0].endswith('Result: {"ok": true}')
    assert datetime.fromisoformat(arguments_of(shown.tool_calls[0])["at"]).day != 26


def test_a_booking_code_that_starts_with_a_digit_is_no_quantity():
    call = tool_call("book", {"code": "2FBBAH", "bags": 2})
    shown = screen(Exchange("Add 2 bags to 2FBBAH", None, tool_calls=[call]), NO_EVIDENCE, "seed")
    assert "2FBBAH" not in str(shown) and arguments_of(shown.tool_calls[0])["bags"] == 2
