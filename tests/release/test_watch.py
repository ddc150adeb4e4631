from itertools import product

import pytest

import afterword
from afterword.core.errors import ModelError
from afterword.flows import watch as watching
from afterword.flows.watch import Watcher
from tests.support.desk import answers, correct
from tests.support.upstream import scripted_model
from tests.support.workspaces import select

OPENINGS = ["Where is", "What happened to", "When do I get", "Have you posted", "Why am I still waiting for"]
CARDS = ["new", "replacement", "debit", "spare", "business", "metal"]


@pytest.fixture
def aw(workspace):
    with afterword.load(workspace.root, strict=True) as opened:
        yield opened


def fail(aw, *numbers):
    for number in numbers:
        correct(aw, f"Where is card number {number}?", "Track it in the app.", user_id=number)


def test_fresh_failures_are_learned_through_the_gate_and_leave_the_overlay(workspace, aw):
    watcher = Watcher(workspace, failures=3, budget=0, pause=0)
    fail(aw, 1, 2)
    assert (watcher.look().learning, watcher.look()) == (None, None)
    fail(aw, 3)
    assert watcher.look().learning.status == "published"
    aw.refresh()
    assert (aw.version, aw.health()["overlay"]) == ("v0001", 0)
    assert answers(aw.compose("where's my card"))[0] == "Track it in the app."
    assert select(workspace, "select version, verdict from versions") == [("v0001", "unverified")]
    assert watcher.look() is None
    assert Watcher(workspace, failures=1, budget=0, pause=0).look().fresh_failures == 0


def test_watch_publishes_nothing_that_the_gate_holds_back(workspace, aw, cli):
    workspace.settings_file.write_text("gate.require_pass = true")
    fail(aw, 1, 2, 3)
    assert cli("watch", "--once", "--budget", 0, "--json").json["learning"]["status"] == "refused"
    assert not (workspace.artifacts / "CURRENT").exists()


def test_learning_does_not_end_a_running_canary(workspace, versions, aw, cli):
    cli("promote", "v0002", "--share", "0.5")
    fail(aw, 1, 2, 3)
    assert cli("watch", "--once", "--budget", 0, "--json").json["learning"]["status"] == "stored"
    aw.refresh()
    assert aw.health()["canary"] == {"version": "v0002", "share": 0.5}


def test_run_that_failed_is_tried_again_only_after_the_pause(workspace, aw, monkeypatch):
    def unreachable(*_, **__):
        raise ModelError("Cannot reach the model.")

    monkeypatch.setattr(watching, "optimize", unreachable)
    watcher = Watcher(workspace, failures=1, budget=0, pause=3600)
    fail(aw, 1)
    with pytest.raises(ModelError):
        watcher.look()
    assert (watcher.look().fresh_failures, watcher.look()) == (1, None)
    watcher._not_before = 0
    with pytest.raises(ModelError):
        watcher.look()


def test_wrong_option_is_named(cli):
    result = cli("watch", "--interval", 0)
    assert (result.code, "--interval" in result.err) == (2, True)


def test_watch_writes_an_instruction_for_failures_that_examples_do_not_mend(workspace, aw, cli):
    rule = "When asked where a card is, answer: Track it in the app."

    def says(body):
        if body["model"] == "writer":
            return rule
        return "Track it in the app." if rule in body["messages"][-1]["content"] else "A wrong answer."

    with scripted_model() as model:
        model.says = says
        roles = (f'[models.{role}]\nmodel = "{role}"\nbase_url = "{model.base_url}"\n' for role in ("target", "writer"))
        workspace.settings_file.write_text("".join(roles) + '[utility]\nscorer = "replay"')
        for user, (opening, card) in enumerate(product(OPENINGS, CARDS)):
            correct(aw, f"{opening} my {card} card?", "Track it in the app.", user_id=user)
        assert cli("watch", "--once", "--json").json["learning"]["status"] == "published"
    aw.refresh()
    assert rule in aw.compose("Where has my new card got to?").messages[-1]["content"]
