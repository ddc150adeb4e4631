import pytest

from afterword.core.errors import InputError
from tests.support import shop
from tests.support.workspaces import write_jsonl

_STEPS = "select coalesce(tools[1], response), round(avg(reward), 1) from steps where episode_score = ? group by all"


@pytest.mark.real_encoder
def test_a_failed_episode_is_blamed_where_it_parts_from_the_successful_although_its_user_was_polite(app, cli):
    app.log(shop.episodes(6, 4))
    cli("credit")
    failed = dict(app.sql(_STEPS, 0))
    assert failed.pop(shop.EXCUSE) < 0.4
    assert failed["get_order"] == 0.5 and max(failed.values()) == 0.5
    assert min(dict(app.sql(_STEPS, 1)).values()) > 0.5
    worst = "select s.response, b.tools from steps s join steps b on b.interaction_id = s.better_interaction_id"
    assert app.sql(f"{worst} order by s.blame desc limit 1") == [(shop.EXCUSE, ["cancel_order"])]


@pytest.mark.fast
def test_a_tool_error_counts_against_its_call_in_a_successful_episode(app, cli):
    record = shop.episode(0, succeeds=True)
    record["messages"][4:4] = [shop.calling("get_order", "none", "c0"), shop.result("Error: no such order", "c0")]
    app.log([record])
    cli("credit")
    rows = app.sql("select step, tool_failed, reward > 0.5 from steps where tools = ['get_order'] order by step")
    assert rows == [(2, True, False), (3, False, True)]


def test_a_turn_that_is_like_the_one_before_is_no_complaint_in_a_successful_episode(app, cli):
    room = {"role": "user", "content": "You are in the kitchen, and you see a stove."}
    said = [{"role": "assistant", "content": command} for command in ("look around", "eat meal")]
    app.log([{"messages": [room, said[0], room, said[1]], "score": 1}])
    cli("credit")
    assert app.sql("select distinct source, reward > 0.5 from rewards") == [("episode", True)]


def test_feedback_on_a_step_outranks_its_episode_and_a_single_turn_keeps_its_score(app, cli, tmp_path):
    single = {"messages": shop.asked(9)[:3], "score": 0.2}
    app.log([shop.episode(0, succeeds=False), single])
    cli("credit")
    [(first,)] = app.sql("select interaction_id from steps where step = 1")
    cli("ingest", write_jsonl(tmp_path / "review.jsonl", [{"interaction_id": first, "score": 1}]))
    cli("credit")
    assert app.sql("select reward from rewards where source = 'score' order by all") == [(0.2,), (1.0,)]


def test_a_correction_confirms_a_call_only_by_repeating_it(app, cli):
    call = shop.calling("get_order", "ZK1")
    logged = {"query": "Where is it?", "response": "One moment.", "metadata": {"tool_calls": call["tool_calls"]}}
    names = app.log(
        [logged | {"correction": right} for right in (call, shop.calling("get_order", "ZK2"), "One moment.")]
    )
    cli("credit")
    assert app.sql("select interaction_id, reward from rewards order by all") == list(
        zip(names, (1, 0, 0), strict=True)
    )


def test_a_session_kpi_is_the_score_of_an_episode_with_tools(app, cli, tmp_path):
    app.configure('[kpis.complaints]\ndirection = "down"\n')
    records = shop.episodes(3, 3)
    kpis = [{"name": "complaints", "session_id": r["session_id"], "value": 2 - 2 * r.pop("score")} for r in records]
    app.log(records)
    cli("ingest", write_jsonl(tmp_path / "kpis.jsonl", kpis))
    cli("credit")
    assert app.sql("select distinct episode_score from steps where response = ?", shop.EXCUSE) == [(0,)]
    assert app.sql("select distinct episode_score from steps where tools = ['cancel_order']") == [(1,)]


def test_an_app_scores_each_episode_of_a_session_and_forget_takes_the_score_too(app, cli):
    with app.load() as aw:
        for number, score in enumerate((1, 0)):
            for messages in (shop.asked(number)[:2], shop.asked(number)):
                aw.record(aw.compose(messages, session_id="s1", user_id="u1", tenant="acme"), f"Reply {number}")
            aw.feedback(session_id="s1", score=score)
        aw.feedback(session_id="later", score=1)
        with pytest.raises(InputError):
            aw.feedback(session_id="s1", correction="Another reply")
    cli("ingest")
    cli("credit")
    assert app.sql("select step, episode_score, tenant from steps order by step") == [
        (step, int(step < 3), "acme") for step in (1, 2, 3, 4)
    ]
    assert cli("forget", "--user", "u1", "--yes").code == 0
    assert app.sql("select interaction_id from outcomes") == [("session:later",)]
