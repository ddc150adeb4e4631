import pytest

from afterword.core.contexts import Context, Scope
from afterword.tasks.documents.precedence import Precedence, Text

RULE = "Refunds go to the original payment method"
ANSWER = "Refunds go to the original payment method within 5 days."


def overruled(answer, *current, former=()):
    texts = [Text("document policy", Scope(), text, text in current) for text in (*former, *current)]
    return bool(Precedence(texts).overruled(Context("e", "example", "Where does my refund go?", answer)))


@pytest.mark.parametrize(
    "form",
    [
        "Rule 4: {}.",
        "**Rule #4** - {}.",
        "Rule four: {}.",
        "4. {}.",
        "(4) {}.",
        "4.2 {}.",
        "4.2.1. {}.",
        "\u00a7 4 {}.",
        "Step 4 of 7: {}.",
        "Regel 4: {}.",
        "Q4) {}.",
        "REF-104: {}.",
        "| 4 | {} |",
        "id: 4; text: {}",
        "{} (see section 4.2(b), pages 12-13).",
        "{} under policy v2.1.",
        "{} for orders over \u20ac20.",
    ],
)
def test_a_label_or_a_figure_of_another_kind_overrules_nothing_and_a_real_figure_still_does(form):
    assert not overruled(ANSWER, form.format(RULE))
    assert not overruled(form.format(RULE), ANSWER)
    assert overruled(ANSWER, form.format(f"{RULE} within 10 days"))


@pytest.mark.parametrize(
    "rule", ["We release 10 days after a refund to the original payment method.", "10 days: " + RULE]
)
def test_a_figure_that_stands_where_a_label_might_is_a_figure(rule):
    assert overruled(ANSWER, rule)


def test_renumbering_the_rules_withdraws_nothing():
    assert not overruled(f"Under rule 4, {RULE}.", f"Rule 5: {RULE}.", former=[f"Rule 4: {RULE}."])


def test_a_numbered_step_is_supported_by_a_source_without_the_number(served):
    aw = served()
    prompt = aw.compose("How do I change my PIN?")
    assert aw.cite(prompt, "Step 7: You can change your PIN at any cash machine.").supported
    assert not aw.cite(prompt, "Step 7: Nine wrong tries block the card.").supported
