"""In a partitioned warehouse, credit redoes what has changed, and agrees with crediting everything."""

import pickle
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest
from scipy.stats import spearmanr

from afterword.tasks.credit import backlog
from afterword.tasks.credit.kpi import sessions, stored
from afterword.tasks.credit.parts import Part
from afterword.tasks.credit.stage import assign_credit
from afterword.tasks.warehouse.partitions import flushing
from afterword.tasks.warehouse.partitions.recalling import recall_where
from tests.credit.logs import at, daily, episodes, share_right, turn
from tests.support import shop
from tests.support.workspaces import select, write_jsonl

DECLARED = "[kpis.resolved]\n"
BREAKDOWN = "select session_id, user_id, timestamp, status, interactions, observed from kpi_breakdown order by all"


@pytest.fixture
def parts(monkeypatch):
    """The interactions of each part that has been credited."""
    seen, read = [], Part.read

    def noting(run, db, *rest):
        seen.append({name for (name,) in db.execute("select id from slice_interactions").fetchall()})
        return read(run, db, *rest)

    monkeypatch.setattr(Part, "read", noting)
    return seen


def agreement(first, second):
    assert first.keys() == second.keys()
    return spearmanr([first[name] for name in first], [second[name] for name in first]).statistic


@pytest.mark.parametrize(
    ("log", "toml"),
    [
        (episodes(90), ""),
        (episodes(90, key="user_id"), ""),
        (daily(45, delay=1), ""),
        (episodes(90), 'method = "time_decay"\nkind = "total"'),
        (daily(10), 'method = "equal"\nwindow = "2d"'),
    ],
    ids=["session", "user", "day", "session by rule", "day by rule"],
)
def test_crediting_in_parts_agrees_with_crediting_the_whole(desk, monkeypatch, parts, log, toml):
    summary = desk.add(**log).credit(DECLARED + toml)
    credits, rewards, rows = desk.credits(), desk.rewards(), desk.rows(BREAKDOWN)
    monkeypatch.setattr(flushing, "HOT_ROWS", 0)
    monkeypatch.setattr(backlog, "PART_ROWS", len(log["interactions"]) // 2)
    assert (desk.credit(), desk.rows(BREAKDOWN)) == (summary, rows)
    assert len(parts) > 2
    assert agreement(credits, desk.credits()) > 0.99
    assert desk.rewards() == pytest.approx(rewards, abs=0.02)


def test_a_night_credits_only_the_sessions_that_it_touches(desk, new_run, partitioned, monkeypatch, parts):
    monkeypatch.setattr(sessions, "MOST_ROWS", 150)
    log = episodes(200)
    turns, values = log["interactions"], log["kpis"]
    desk.add(interactions=turns[:-3], kpis=values[1:-1]).credit(DECLARED)
    parts.clear()
    desk.credit()
    assert parts == []

    desk.add(interactions=turns[-3:], kpis=[values[0], values[-1]])
    desk.add(outcomes=[{"interaction_id": turns[3]["id"], "score": 0.25}])
    with new_run().warehouse() as db:
        recall_where(db, "kpis", "session_id = 'e2'")
        db.execute("delete from store.hot_kpis where session_id = 'e2'")
    desk.credit()
    assert parts == [{row["id"] for row in (*turns[:9], *turns[-3:])}]
    credits = desk.credits()
    assert credits.keys() == {row["id"] for row in turns if row["session_id"] != "e2"}
    assert (desk.rewards()[turns[3]["id"]], share_right(desk.rewards(), 0.5) > 0.9) == (0.25, True)
    assign_credit(new_run(), full=True)
    assert agreement(credits, desk.credits()) > 0.95

    desk.credit(DECLARED + 'direction = "down"')
    assert share_right(desk.rewards(), 0.5) < 0.1
    desk.credit("")
    assert (desk.credits(), desk.rows(BREAKDOWN), list(desk.rewards())) == ({}, [], [turns[3]["id"]])


def test_a_late_day_touches_only_its_window(desk, partitioned, parts):
    log = daily(60)
    desk.add(interactions=log["interactions"], kpis=log["kpis"][:-1]).credit(DECLARED + 'window = "1d"')
    parts.clear()
    [kpi] = desk.add(kpis=log["kpis"][-1:]).credit().kpis
    assert (kpi.status, kpi.used, len(desk.credits())) == ("explained", 60, 1200)
    assert {name.partition(".")[0] for name in parts[0]} <= {"57", "58", "59"}
    assert share_right(desk.rewards(), 0.5) > 0.9


def test_a_pending_session_is_credited_once_the_export_has_passed_it(desk, partitioned, monkeypatch):
    monkeypatch.setattr(sessions, "MOST_ROWS", 20)
    log = episodes(30)
    desk.add(interactions=[*log["interactions"], turn("silent", session_id="s", timestamp=at(30))], kpis=log["kpis"])
    toml = DECLARED + 'method = "equal"\nwindow = "2d"\nwhen_absent = 0'
    assert (desk.credit(toml).kpis[0].pending, "silent" in desk.credits()) == (1, False)
    desk.add(kpis=[{**log["kpis"][0], "timestamp": datetime.now(UTC) - timedelta(days=1)}])
    assert (desk.credit().kpis[0].pending, desk.credits()["silent"] < 0) == (0, True)


def test_a_run_that_is_killed_between_parts_is_done_again_and_doubles_nothing(desk, partitioned, monkeypatch):
    def once(run, db, *rest, read=Part.read):
        if db.execute("select count(*) from store.rewards").fetchall() != [(0,)]:
            raise KeyboardInterrupt
        return read(run, db, *rest)

    monkeypatch.setattr(backlog, "PART_ROWS", 30)
    desk.add(**episodes(20))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Part, "read", once)
        desk.credit(DECLARED)
    assert 0 < len(desk.credits()) < 60
    assert (desk.credit().rewarded, len(desk.rows("from credits")), len(desk.rows(BREAKDOWN))) == (60, 60, 20)


def test_rows_that_went_before_the_first_partition_take_their_rewards_along(desk, request):
    desk.add(interactions=[turn("a"), turn("b")], outcomes=[{"interaction_id": n, "score": 1.0} for n in "ab"]).credit()
    desk.rows(
        "delete from store.hot_interactions where id = 'a'; delete from store.hot_outcomes where interaction_id = 'a'"
    )
    request.getfixturevalue("partitioned")
    assert (desk.credit().rewarded, desk.rewards()) == (1, {"b": 1})


def test_a_follow_up_that_the_judge_did_not_answer_is_tried_again(desk, partitioned, parts):
    def judge(reply):
        return SimpleNamespace(generate=lambda prompts, **_: [reply] * len(prompts))

    desk.add(interactions=[turn("a")], outcomes=[{"interaction_id": "a", "follow_up": "Where is my card?"}])
    for model, reward in (
        (None, 0.25),
        (judge(None), 0.25),
        (judge(SimpleNamespace(text="complaint")), 0.1),
        (None, 0.1),
    ):
        desk.credit("[rewards]\njudge = true", model)
        assert desk.rewards() == {"a": reward}
    assert len(parts) == 3


def test_a_record_day_changes_the_rewards_of_a_rule_as_it_does_in_a_full_run(desk, new_run, partitioned):
    log = daily(14)
    desk.add(interactions=log["interactions"], kpis=log["kpis"][:-1]).credit(DECLARED + 'method = "equal"')
    desk.add(kpis=[log["kpis"][-1] | {"value": 20.0}]).credit()
    rewards = desk.rewards()
    assign_credit(new_run(), full=True)
    assert rewards == pytest.approx(desk.rewards(), abs=0.01)


def test_an_erased_step_is_no_longer_held_up_as_the_better_one(cli, workspace, tmp_path, partitioned):
    assert cli("ingest", write_jsonl(tmp_path / "shop.jsonl", shop.episodes(6, 4))).code == cli("credit").code == 0
    [(better,)] = select(workspace, "select min(better_interaction_id) from steps")
    assert cli("forget", "--interaction", better, "--yes").code == 0
    assert select(workspace, "from store.step_credits where better_id = ?", [better]) == []


def test_a_stored_model_runs_no_code(new_run, tmp_path):
    class Trap:
        def __reduce__(self):
            return (tmp_path / "sprung").touch, ()

    with new_run().warehouse() as db:
        stored.keep_models(db, {"trap": (Trap(), None), "plain": ({"a": 1}, None)})
        assert stored.read_models(db) == {"plain": {"a": 1}}
    assert not (tmp_path / "sprung").exists()
    pickle.loads(pickle.dumps(Trap()))
    assert (tmp_path / "sprung").exists()
