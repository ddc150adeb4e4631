from dataclasses import replace
from types import SimpleNamespace

import pytest

from afterword.core.contexts import Context, Scope
from afterword.tasks.documents.precedence import Precedence, Text
from afterword.tasks.models.backend import Reply
from tests.support.handbook import add_documents, update
from tests.support.workspaces import insert, select

POLICY = "Refunds take 5 working days. Gift cards are not refundable. Transfers abroad take 10 days."
LEARNED = {
    "days": ("How long do refunds take?", "Refunds take 10 days."),
    "phone": ("How do I reach support?", "You can reach support by phone."),
    "pin": ("How do I change my PIN?", "At any cash machine."),
}


@pytest.fixture
def run(workspace, new_run):
    rows = [{"id": key, "kind": "example", "text": q, "response": a} for key, (q, a) in LEARNED.items()]
    rows.append({"id": "rule", "kind": "instruction", "text": "Say that refunds take 10 days."})
    insert(workspace, "contexts", [{**row, "sources": [], "status": "active"} for row in rows])
    return new_run('[documents]\nauthoritative = ["policies/*"]')


def superseded(run, judge=None):
    if judge:
        models = run.settings.models.model_copy(update={"judge": run.settings.models.of("judge")})
        run = replace(run, settings=run.settings.model_copy(update={"models": models}))
        vars(run)["models"] = SimpleNamespace(judge=judge)
    update(run)
    return dict(select(run.workspace, "select id, reason from store.contexts where status = 'superseded'"))


@pytest.mark.parametrize(
    ("query", "response", "overruled"),
    [
        ("How long do refunds take?", "Refunds take 10 days.", True),
        ("How long do refunds take?", "Ten days.", True),
        ("Can I return a gift card?", "Gift cards are refundable.", True),
        ("How long do refunds take?", "About five working days.", False),
        ("Can I return a gift card?", "No, gift cards aren't refundable.", False),
        ("I sent it back 3 days ago. Where is my refund?", "After 3 days a refund is not late.", False),
        ("How long does delivery take?", "A card arrives in 7 days.", False),
        ("How long do refunds take?", "refund_timing", False),
    ],
)
def test_only_a_real_disagreement_is_overruled(query, response, overruled):
    precedence = Precedence([Text("document policy", Scope(), POLICY, True)])
    assert bool(precedence.overruled(Context("e", "example", query, response))) == overruled


def test_a_changed_policy_supersedes_what_rested_on_it_until_it_is_changed_back(run):
    before = {"policies/all": "Refunds take 10 days. Support is reached by phone."}
    add_documents(run.workspace, before)
    assert superseded(run) == {}
    add_documents(run.workspace, {"policies/all": "Refunds take 5 days. Support is reached by chat."})
    assert superseded(run) == {
        "days": 'document policies/all says: "Refunds take 5 days."',
        "rule": 'document policies/all says: "Refunds take 5 days."',
        "phone": 'document policies/all no longer says: "Support is reached by phone."',
    }
    add_documents(run.workspace, before)
    assert superseded(run) == {}
    history = select(run.workspace, "select status from store.context_history where context_id = 'days' order by rowid")
    assert history == [("superseded",), ("active",)]


def test_an_ordinary_document_or_another_tenants_overrules_nothing(run):
    add_documents(run.workspace, {"forum": POLICY, "policies/acme": {"text": POLICY, "tenant": "acme"}})
    assert superseded(run) == {}


def test_a_pinned_context_stands(run):
    select(run.workspace, "update store.contexts set review = 'pinned' where id = 'days'")
    add_documents(run.workspace, {"policies/all": POLICY})
    assert set(superseded(run)) == {"rule"}


def log_prompts(run, *prompts, task=None):
    insert(run.workspace, "interactions", [{"id": "i", "query": "Hi", "system": p, "task": task} for p in prompts])


def test_a_new_system_prompt_supersedes_what_the_old_one_taught(run):
    log_prompts(run, "Be brief. Support is reached by phone.")
    log_prompts(run, "Refunds take 2 days.", task="router")
    assert superseded(run) == {}
    log_prompts(run, "Be brief. Support is reached by chat.")
    assert superseded(run) == {"phone": 'the system prompt no longer says: "Support is reached by phone."'}


def test_prompts_that_alternate_or_are_filled_anew_are_no_change(run):
    log_prompts(run, "Change a PIN at any cash machine.", "Cards come by post.")
    log_prompts(run, *["Support is reached by chat.", "Support is reached by phone."] * 2)
    assert superseded(run) == {}


def test_a_judge_reads_what_the_rules_let_pass_and_its_verdict_outlasts_the_budget(run):
    def judge(reply):
        return SimpleNamespace(generate=lambda prompts, max_tokens: [reply(p[0]["content"]) for p in prompts])

    add_documents(run.workspace, {"policies/pin": "The app is the only place to change a PIN."})
    assert superseded(run) == {}
    expected = {"pin": "the judge finds that it contradicts document policies/pin"}
    assert superseded(run, judge=judge(lambda text: Reply("Yes." if "cash machine" in text else "No."))) == expected
    assert superseded(run, judge=judge(lambda text: None)) == expected


def test_what_one_asker_put_in_a_system_prompt_overrules_nothing_and_what_all_were_sent_does(run):
    def log(**prompts):
        rows = [{"id": "i", "query": "Hi", "system": text, "user_id": user} for user, text in prompts.items()]
        insert(run.workspace, "interactions", rows)

    log(ann="Be brief.", bob="Be brief.", eve="Refunds take 2 days.")
    assert superseded(run) == {}
    log(
        ann="You serve Ann. Refunds take 3 days.",
        bob="You serve Bob. Refunds take 3 days.",
        eve="Refunds take 10 days.",
    )
    assert superseded(run) == dict.fromkeys(("days", "rule"), 'the system prompt says: "Refunds take 3 days."')


def test_the_judge_is_sent_no_example_that_is_kept_to_its_user(run):
    select(run.workspace, "update store.contexts set user_id = 'ann' where id = 'pin'")
    add_documents(run.workspace, {"policies/pin": "The app is the only place to change a PIN."})
    judge = SimpleNamespace(generate=lambda prompts, max_tokens: [Reply("Yes.") for _ in prompts])
    assert "pin" not in superseded(run, judge=judge)
