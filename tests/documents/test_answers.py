import pytest

from afterword.core.errors import InputError, ModelError
from tests.support.desk import events
from tests.support.fake_endpoint import Raw, fake_endpoint
from tests.support.handbook import HANDBOOK
from tests.support.servers import free_port

QUERY = "How long do refunds take?"


@pytest.fixture
def aw(served):
    return served()


def test_a_sentence_is_tied_to_its_passage_with_offsets_in_both_texts(aw):
    response = "Sure! Refunds arrive within five working days [1]. The money goes to the card you paid with."
    citations = aw.cite(aw.compose(QUERY), response)
    _, first, second = citations.sentences
    assert response[first.start : first.end] == "Refunds arrive within five working days [1]."
    quoted = [HANDBOOK[p.document_id][p.start : p.end] for sentence in (first, second) for p in sentence.passages]
    assert quoted == ["Refunds reach your account within 5 working days.", "They go to the card that you paid with."]
    assert (citations.supported, citations.faithfulness) == (True, 1)


def test_what_the_sources_do_not_state_is_flagged(aw):
    for query, response in [
        (QUERY, "Refunds reach your account within 10 working days."),
        (QUERY, "Refunds do not reach your account within 5 working days."),
        (QUERY, "Refunds go to the PayPal card that you paid with."),
        (QUERY, "Our branches are open on Sundays."),
        (QUERY, "I don't know, but it may be a month."),
        ("Do refunds take 9 working days?", "Refunds take 9 working days."),
        ("Is there a fee on weekends abroad?", "We charge a fee on weekends."),
    ]:
        citations = aw.cite(aw.compose(query), response)
        assert [(s.text, s.passages) for s in citations.unsupported] == [(response, ())]


def test_invented_and_misplaced_citation_numbers_are_flagged(aw):
    prompt = aw.compose("How long do refunds to my card take?")
    citations = aw.cite(prompt, "Refunds reach your account within 5 working days. [2][7, 9] Try `days[8]`?")
    assert (citations.invented, citations.supported) == ([7, 9], False)
    assert (citations.sentences[0].miscited, citations.sentences[0].passages[0].source) == ((2,), 1)


def test_a_sentence_may_join_two_sources_that_it_cites(aw):
    prompt = aw.compose("How long do refunds take, and what does express delivery cost?")
    [sentence] = aw.cite(prompt, "Refunds need 5 working days and express delivery costs 12 euros [1, 2].").sentences
    assert {passage.document_id for passage in sentence.passages} == {"refunds", "delivery"}


def test_questions_and_courtesies_are_not_statements(aw):
    citations = aw.cite(aw.compose(QUERY), "Here is what I found:\n1. Yes.\nI hope this helps! Anything else?")
    assert {sentence.supported for sentence in citations.sentences} == {None}


def test_a_document_added_a_moment_ago_is_cited_with_its_offsets(aw):
    text = "  Opening hours vary. " + "Ask at the desk. " * 60 + "\n\nSafe deposit boxes cost 90 euros a year."
    aw.add_document(text, id="boxes")
    answer = aw.answer("What do safe deposit boxes cost?", generate=lambda _: "Deposit boxes cost 90 euros a year.")
    [passage] = answer.citations.sentences[0].passages
    assert text[passage.start : passage.end] == "Safe deposit boxes cost 90 euros a year."


def test_a_supported_answer_is_recorded_without_an_outcome(aw, workspace):
    answer = aw.answer(QUERY, generate=lambda messages: "Within 5 working days [1].", user_id="ann")
    assert (answer.supported, answer.to_dict()["citations"]["faithfulness"]) == (True, 1)
    assert [(e["event"], e["id"], e["query"], e["user_id"]) for e in events(workspace)] == [
        ("interaction", answer.id, QUERY, "ann")
    ]


def test_an_unsupported_answer_counts_as_a_bad_outcome(aw, workspace):
    answer = aw.answer(QUERY, generate=lambda messages: "Within 5 working days. Gold members get a voucher.")
    [outcome] = events(workspace, "outcome")
    assert (answer.supported, outcome["interaction_id"], outcome["score"]) == (False, answer.id, 0.25)
    assert "Gold members get a voucher." in outcome["comment"]


def test_with_nothing_relevant_the_model_is_not_called(aw, workspace):
    answer = aw.answer("Can I insure my horse?", generate=lambda messages: pytest.fail("The model was called."))
    assert (answer.abstained, answer.supported, answer.text) == (True, False, "I could not find that in the documents.")
    assert events(workspace)[0]["metadata"] == {"abstained": True}


def test_a_paraphrase_with_no_word_in_common_is_answered(aw):
    assert aw.answer("When will I get my money back?", generate=lambda messages: "Within 5 working days.").supported


def test_a_trusted_correction_is_grounds_for_an_answer(aw):
    asked = aw.answer("Can I insure my horse?")
    aw.feedback(asked.id, correction="Horses are insured by our partner.", trusted=True)
    assert aw.answer("Can I insure my horse?", generate=lambda _: "Horses are insured by our partner.").supported


def test_in_shadow_mode_the_model_answers_and_is_not_marked_down(served, workspace):
    assert served(shadow=True).answer(QUERY, generate=lambda messages: "A month.").text == "A month."
    assert not events(workspace, "outcome")


@pytest.mark.parametrize("hosted", [True, False])
def test_the_target_model_answers_by_default(served, chat_server, workspace, hosted):
    address = f'base_url = "{chat_server.base_url}"' if hosted else ""
    answer = served(toml=f'[models.target]\nmodel = "{chat_server.model}"\nmax_tokens = 8\n{address}').answer(QUERY)
    recorded = events(workspace, "interaction")[0]
    assert (recorded["model"], recorded["response"]) == (chat_server.model, answer.text)
    assert answer.citations.sentences


def test_an_unreachable_model_is_explained_and_recorded(served, workspace):
    aw = served(toml=f'[models.target]\nmodel = "m"\nretries = 0\nbase_url = "http://127.0.0.1:{free_port()}/v1"')
    with pytest.raises(ModelError, match=r"127\.0\.0\.1") as raised:
        aw.answer(QUERY)
    assert events(workspace)[0]["metadata"] == {"error": raised.typename}


def test_the_hook_drops_and_rewrites_contexts_and_their_titles(served):
    def moderate(text, kind):
        return None if "PIN" in text else text.replace("Secret", "***").replace("12", "**")

    aw = served(HANDBOOK | {"delivery": {"title": "Secret", "text": HANDBOOK["delivery"]}}, moderate=moderate)
    prompt = aw.compose("What does express delivery of a card and its PIN cost?")
    sent = prompt.messages[0]["content"].partition("</sources>")[0]
    assert "costs ** euros" in sent
    assert "PIN" not in sent
    assert "Secret" not in sent


def test_the_hook_blocks_a_response_and_it_is_not_logged(served, workspace):
    aw = served(moderate=lambda text, kind: None if kind == "response" else text)
    answer = aw.answer(QUERY, generate=lambda messages: "Something rude.")
    assert answer.blocked
    assert "rude" not in answer.text + str(events(workspace))


def test_a_hook_that_returns_a_verdict_in_place_of_text_is_refused(served):
    with pytest.raises(InputError, match="bool"):
        served(moderate=lambda text, kind: True).compose(QUERY)


def test_a_reasoning_model_answers_without_the_parameters_it_refuses_or_its_thoughts(served):
    def reply(request):
        if refused := request.keys() & {"max_tokens", "temperature"}:
            return Raw(400, {"error": {"message": f"Unsupported parameter: {min(refused)}"}})
        return "<think>Maybe 9 days.</think>Refunds reach your account within 5 working days."

    with fake_endpoint() as endpoint:
        endpoint.reply = reply
        answer = served(toml=endpoint.settings()).answer(QUERY)
    assert (answer.text, answer.supported) == ("Refunds reach your account within 5 working days.", True)


def test_headings_and_courtesies_do_not_make_an_answer_unsupported(aw):
    prompt, fact = aw.compose(QUERY), "Refunds reach your account within 5 working days"
    for response in [
        f"## Refund times\n\n{fact} [1].",
        f"**Answer**\n{fact} [Source 1, Source 1].",
        f"Great question. {fact} \u30101\u3011. If you have any other questions, feel free to ask!",
        f"{fact} (sources 1 and 1). Please let me know if you need more help.",
    ]:
        citations = aw.cite(prompt, response)
        assert [(s.supported, s.cited[:1]) for s in citations.sentences if s.supported is not None] == [(True, (1,))]
    for response in [
        "**Ten weeks**",
        f"## Refunds in 9 days\n{fact}.",
        "If you have a gold card, refunds are instant.",
    ]:
        assert not aw.cite(prompt, response).supported


def test_a_refusal_in_the_models_own_words_is_an_abstention_and_no_bad_outcome(aw, workspace):
    for refusal in [
        "Sorry, I don't know.",
        "I\u2019m sorry, I don\u2019t know.",
        "Unfortunately, the sources do not say.",
        "I don't have enough information to answer that.",
        "The provided sources don't specify this. Let me know if you need more help.",
    ]:
        assert aw.answer(QUERY, generate=lambda _, text=refusal: text).abstained
    assert events(workspace, "outcome") == []
