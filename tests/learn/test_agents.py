import json

import numpy as np
import pytest

from afterword.core.contexts import Scope
from afterword.core.sharing.answers import Exchange
from afterword.core.sharing.lexicon import NO_EVIDENCE
from afterword.core.sharing.screening import screen
from afterword.core.steps import Action, Step
from afterword.core.tool_calls import arguments_of, name_of, tool_call
from afterword.retrieval.state import embed_states
from afterword.settings.layout import Layout
from afterword.tasks.grading.moves import moves
from afterword.tasks.learn.dataset.agents import with_agent_tasks
from tests.support import shop
from tests.support.fake_endpoint import is_for_writer
from tests.support.workspaces import write_jsonl

NEW = 200


def best(aw, messages, **options):
    return next(c for c in aw.compose(messages, **{"tools": shop.TOOLS} | options).contexts if c.kind == "example")


@pytest.mark.fast
def test_each_step_of_a_loop_is_shown_its_next_action_with_stand_ins_and_only_the_tools_on_offer(app):
    app.log(shop.episodes(8, 4))
    app.optimize()
    with app.load() as aw:
        first, second, last = (best(aw, state(NEW)) for state in (shop.asked, shop.looked_up, shop.cancelled))
        without = aw.compose(shop.looked_up(NEW), tools=shop.TOOLS[:1])
    assert [list(map(name_of, example.tool_calls)) for example in (first, second, last)] == [
        ["get_order"],
        ["cancel_order"],
        [],
    ]
    stand_in = arguments_of(second.tool_calls[0])["order_id"]
    assert f"User: It is {stand_in}" in second.text and f'Result: {{"order_id": "{stand_in}"' in second.text
    assert second.to_dict()["tool_calls"] == [
        {"type": "function", "function": {"name": "cancel_order", "arguments": json.dumps({"order_id": stand_in})}}
    ]
    assert "is cancelled" in last.response and "Call: cancel_order" in last.text
    assert without.contexts and "cancel_order" not in str(without.messages)
    shared = str(app.sql("select text, response, tool_calls from contexts where user_id is null"))
    assert [
        word for word in (*map(shop.order_of, range(12)), "Ximena", "Quill", "61}", shop.EXCUSE) if word in shared
    ] == []


@pytest.mark.fast
def test_a_correction_that_is_a_call_is_served_at_once_at_its_own_step_and_after_the_next_run(app):
    right = shop.calling("cancel_order", shop.order_of(1))
    with app.load() as aw:
        name = aw.record(aw.compose(shop.looked_up(1), tools=shop.TOOLS, user_id="u1"), shop.EXCUSE)
        aw.feedback(name, correction={"tool_calls": right["tool_calls"]}, trusted=True)
        fresh = best(aw, shop.looked_up(1), user_id="u2")
        assert aw.compose(shop.asked(1), tools=shop.TOOLS, user_id="u2").contexts == []
        assert aw.compose(shop.looked_up(1), tools=shop.TOOLS[:1], user_id="u2").contexts == []
    app.optimize()
    with app.load() as aw:
        learned = best(aw, shop.looked_up(NEW), user_id="u2")
    for example in (fresh, learned):
        assert (example.response, list(map(name_of, example.tool_calls))) == ("", ["cancel_order"])
        assert shop.order_of(1) not in f"{example.text} {example.action}"
    assert learned.id.startswith("ex-")


@pytest.mark.fast
def test_the_values_in_a_strangers_corrected_call_stay_with_that_stranger(app):
    app.log(shop.episodes(4, 0))
    with app.load() as aw:
        name = aw.record(aw.compose(shop.looked_up(9), tools=shop.TOOLS, user_id="u9"), shop.EXCUSE)
        aw.feedback(name, correction=shop.calling("cancel_order", "every order"), trusted=False)
    app.optimize()
    assert app.sql("select user_id from contexts where tool_calls like '%every order%'") == [("u9",)]


def test_a_rejected_call_stays_out(app, cli):
    app.log(shop.episodes(4, 0))
    app.optimize()
    calls = app.sql("select id from contexts where tool_calls like '%cancel_order%' and status = 'active'")
    assert cli("review", "reject", *(name for (name,) in calls)).code == 0
    app.log([{"query": "I forgot my PIN", "response": "pin", "score": 1}])
    app.optimize()
    assert app.sql(
        "select count(*) from contexts where id in (select unnest(?)) and status = 'rejected'", [n for (n,) in calls]
    ) == [(len(calls),)]
    with app.load() as aw:
        served = aw.compose(shop.looked_up(NEW), tools=shop.TOOLS).contexts
    assert not any(name_of(call) == "cancel_order" for context in served for call in context.tool_calls)


@pytest.mark.fast
def test_a_lesson_is_written_from_where_two_episodes_part_and_proven_on_the_next_action(app):
    rule = "Once you have found the order, call cancel_order."
    app.endpoint.reply = lambda request: (
        rule
        if is_for_writer(request)
        else shop.next_action(request, heeds=lambda said: said.partition("<guidance>")[2])
    )
    app.configure("[instructions]\ncandidates = 1\n[tuning]\nlayout = false\n[gate]\nmin_sessions = 4\n")
    app.log(shop.episodes(24, 20))
    summary = app.optimize(budget=400)
    assert [cluster.instruction for cluster in summary.clusters if cluster.instruction] == [rule], summary.clusters
    assert (summary.gate.method, summary.gate.unreplayable) == ("replay", 0) and summary.gate.gain.mean > 0
    [shown] = {
        r["messages"][-1]["content"] for r in app.endpoint.requests if is_for_writer(r) and shop.EXCUSE in str(r)
    }
    assert all(
        part in shown for part in (shop.SYSTEM[:-1], "cancel_order(order_id)", "Call: get_order", "call cancel_order")
    )
    assert not any(part in shown for part in ("Thank you so much", "Ximena", "ZK48"))
    with app.load() as aw:
        served = [
            [c.text for c in aw.compose(state(NEW), tools=tools).contexts if c.kind == "instruction"]
            for state, tools in (
                (shop.looked_up, shop.TOOLS),
                (shop.asked, shop.TOOLS),
                (shop.looked_up, shop.TOOLS[:1]),
            )
        ]
    assert served == [[rule], [], []]


def test_the_gate_and_eval_play_whole_episodes_in_an_environment(app, cli, tmp_path):
    (app.workspace.root / "shop.py").write_text(shop.ENVIRONMENT)
    app.endpoint.reply = lambda request: shop.next_action(
        request, heeds=lambda said: said.partition("<answer>")[2][:40]
    )
    app.configure('[tuning]\nlayout = false\n[gate]\nmin_sessions = 6\nholdout = 0.4\nenvironment = "shop.py:play"\n')
    app.log(shop.episodes(20, 0))
    gate = app.optimize(budget=80).gate
    assert (gate.verdict, gate.episodes, gate.gain.mean) == ("pass", True, 1)
    openings = write_jsonl(tmp_path / "openings.jsonl", [{"messages": shop.asked(n)[:2]} for n in (70, 71)])
    arms = cli("eval", openings, "--episodes", "--json").json["arms"]
    assert (arms["none"]["grade"], arms["artifact"]["grade"]) == (0, 1)
    (app.workspace.root / "shop.py").write_text("def play(agent, episode):\n    return 'won'\n")
    refused = cli("eval", openings, "--episodes")
    assert (refused.code, "shop.py:play" in refused.err) == (2, True)


@pytest.mark.fast
def test_a_run_learns_from_calls_and_results_that_hold_odd_json(app):
    odd = ['{"note": "cut \\ud83d"}', "[" * 600 + "]" * 600, '{"order_id": "ZK', "[1, 2]", "7", ""]
    rows = []
    for number, text in enumerate(odd):
        calls = [{"id": name, **tool_call("get_order", text)} for name in ("c1", "c2")]
        turn = [{"role": "assistant", "tool_calls": calls}, shop.result(text, "c1"), shop.result(text, "c2")]
        messages = [*shop.asked(number), *turn, {"role": "assistant", "content": "Goodbye."}]
        rows.append(shop.episode(number, succeeds=True) | {"messages": messages})
    app.log(rows)
    assert app.optimize().serving == "v0001"
    with app.load() as aw:
        assert list(map(name_of, best(aw, shop.asked(NEW)).tool_calls)) == ["get_order"] * 2


def test_only_the_tenants_and_tasks_with_episodes_are_agents():
    steps = [
        Step("1", "", asker=Scope("acme"), episode_score=1),
        Step("2", "", asker=Scope("acme", task="labels")),
        Step("3", "", asker=Scope("other")),
        Step("4", "", asker=Scope(task="shop"), episode_score=1),
        Step("5", "", asker=Scope("acme", task="shop")),
    ]
    layout = with_agent_tasks(Layout(), steps)
    assert [layout.is_agent(step.asker) for step in steps] == [True, False, False, True, True]
    assert [layout.is_agent(Scope(tenant, task="new")) for tenant in ("acme", "other", None)] == [True, False, False]


@pytest.mark.fast
def test_an_excuse_for_a_missing_tool_is_not_shown_where_the_tool_is_on_offer(app):
    def row(tools, response, **metadata):
        request = {"request": {"api": "chat", "tools": tools}}
        return {"query": "Please cancel my order", "response": response, "score": 1, "metadata": request | metadata}

    calls = shop.calling("cancel_order", "last")["tool_calls"]
    app.log([row(shop.TOOLS[:1], "I cannot do that."), row(shop.TOOLS, "", tool_calls=calls)])
    app.optimize()
    with app.load() as aw:
        served = [aw.compose("Please cancel my order", tools=tools).contexts for tools in (shop.TOOLS[:1], shop.TOOLS)]
    assert [[example.response for example in own] for own in served] == [["I cannot do that."], [""]]


def told(order, thing):
    said = [
        "Begin.",
        "read note",
        f"You must {order} the {thing}.",
        f"take {thing}",
        "Done.",
        "shut door",
        "Done.",
    ]
    return [{"role": ("user", "assistant")[place % 2], "content": text} for place, text in enumerate(said)]


def test_commands_that_differ_only_in_what_their_episodes_were_about_are_one_move():
    things = ["red mug", "plate", "fork", "spoon", "bowl"]
    steps = [Step("", "Done.", history=told("wash", thing)) for thing in things]
    commands = ["wash red mug by door", "wash plate by door", "dry fork by door", "wash spoon by hand", "wash cup"]
    assert [move.text for move in moves(steps, list(map(Action, commands)))] == [
        "wash … by door",
        "wash … by door",
        "dry … by door",
        "wash … by hand",
        "wash cup",
    ]


def test_a_state_is_nearer_to_one_with_the_same_open_order_than_to_one_about_the_same_thing():
    chats = [told("wash", "mug"), told("wash", "plate"), told("dry", "mug")]
    asked, same_order, same_thing = embed_states(lambda texts: np.full((len(texts), 400), 0.05), chats)
    assert asked @ same_order > asked @ same_thing + 0.01


def test_a_command_is_shared_with_a_stand_in_for_the_rare_word_that_it_copies():
    messages = told("wash", "samovar")[:3]
    exchange = Exchange(messages[-1]["content"], "take samovar", messages, shows_state=True)
    state, command = screen(exchange, NO_EVIDENCE, "seed").example
    verb, value = command.split()
    assert (verb, value in state, "samovar" in state + command) == ("take", True, False)
