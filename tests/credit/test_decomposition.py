import csv
import json

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.credit.logs import BRUSH_OFF, at, daily, episodes, share_right, turn
from tests.support.workspaces import SHARED, needs_shared

DECLARED = "[kpis.resolved]\n"


@pytest.mark.parametrize("key", ["session_id", "user_id"])
@pytest.mark.parametrize("mismatched", [False, True])
def test_credit_tells_the_good_turns_of_an_episode_from_its_bad_ones(desk, key, mismatched):
    [kpi] = desk.add(**episodes(150, key=key, mismatched=mismatched)).credit(DECLARED).kpis
    assert (kpi.status, kpi.grain) == ("explained", key.removesuffix("_id"))
    assert share_right(desk.credits()) > 0.95
    assert share_right(desk.rewards(), 0.5) > 0.95


def test_sixty_sessions_with_only_a_flag_are_enough_for_a_plain_pattern(desk):
    log = episodes(60)
    for row in log["kpis"]:
        row["value"] = float(row["value"] > 0.5)
    desk.add(**log).credit(DECLARED)
    assert share_right(desk.rewards(), 0.5) > 0.9


def test_credits_are_in_the_kpis_units_and_their_errors_cover_the_truth(desk):
    log = episodes(200)
    good_share = np.mean([row["id"].endswith("good") for row in log["interactions"]])
    desk.add(**log).credit(DECLARED)
    rows = desk.rows("from credits")
    misses = np.array([row["credit"] - (row["interaction_id"].endswith("good") - good_share) / 3 for row in rows])
    errors = np.array([row["standard_error"] for row in rows])
    assert np.abs(misses).mean() < 0.04
    assert (np.abs(misses) < 2 * errors).mean() > 0.9
    assert errors.mean() < 0.1


@pytest.mark.parametrize(("delay", "timing"), [(0, "last_touch"), (3, "delay_3")])
def test_a_daily_kpi_is_traced_through_trend_weekday_and_delay(desk, delay, timing):
    [kpi] = desk.add(**daily(70, delay=delay)).credit(DECLARED).kpis
    assert (kpi.status, kpi.grain, kpi.timing) == ("explained", "system", timing)
    assert share_right(desk.rewards(), 0.5) > 0.9


@pytest.mark.parametrize(("log", "advice"), [(episodes(150), "more sessions"), (daily(60), "more days")])
def test_noise_gives_no_rewards_and_the_summary_says_what_would_help(desk, log, advice):
    noise = np.random.default_rng(1).normal(size=len(log["kpis"])).cumsum()
    desk.add(
        interactions=log["interactions"], kpis=[row | {"value": v} for row, v in zip(log["kpis"], noise, strict=True)]
    )
    [kpi] = desk.credit(DECLARED).kpis
    assert kpi.status == "unexplained"
    assert advice in kpi.message
    assert desk.rewards() == {}
    assert not desk.rows("from credits where verified")


def test_a_kpi_that_only_reflects_how_hard_the_questions_were_gives_no_rewards(desk):
    log, random = episodes(400), np.random.default_rng(1)
    for number, row in enumerate(log["kpis"]):
        turns = log["interactions"][3 * number : 3 * number + 3]
        row["value"] = random.normal(0, 0.05) - np.mean(["refund" in turn["query"] for turn in turns])
    assert desk.add(**log).credit(DECLARED).kpis[0].status == "unexplained"


def test_one_huge_value_does_not_drown_the_pattern(desk):
    log = episodes(150)
    log["kpis"][0]["value"] = 1e9
    desk.add(**log).credit(DECLARED)
    assert share_right(desk.rewards(), 0.5) > 0.9


@settings(max_examples=12, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    grain=st.sampled_from(["session_id", "user_id", "day"]),
    method=st.sampled_from(["decomposition", "decomposition", "equal", "last_touch", "time_decay"]),
    kind=st.sampled_from(["rate", "total"]),
    scale=st.sampled_from([1e-9, -1.0, 1e12]),
    seed=st.integers(0, 99),
)
def test_baseline_credits_and_unexplained_add_up_to_what_was_observed(desk, grain, method, kind, scale, seed):
    log = daily(35, seed=seed) if grain == "day" else episodes(50, key=grain, seed=seed)
    kept = np.random.default_rng(seed).random(len(log["interactions"])) < 0.8
    desk.rows("delete from store.hot_interactions; delete from store.hot_kpis")
    desk.add(
        interactions=[row for row, keep in zip(log["interactions"], kept, strict=True) if keep],
        kpis=[row | {"value": row["value"] * scale} for row in log["kpis"]],
    ).credit(f'{DECLARED}method = "{method}"\nkind = "{kind}"\nwindow = "3d"')
    owner = "'all'" if grain == "day" else grain
    credited = desk.pairs(
        f"select {owner}, sum(credit) from credits join interactions on id = interaction_id group by all"
    )
    rest = desk.pairs(
        f"select {owner}, sum(observed - baseline - unexplained) from kpi_breakdown where status = 'used' group by all"
    )
    assert credited
    assert credited == pytest.approx(rest, abs=abs(scale) * 1e-9)
    [left] = desk.rows("select sum(unexplained) as total from kpi_breakdown")
    assert abs(left["total"]) < abs(scale) * 0.5


def test_failed_calls_and_one_repeated_text_break_nothing(desk):
    log = episodes(50)
    for row in log["interactions"]:
        row |= {"query": "Hi", "response": None if row["id"].endswith("bad") else "Hello", "timestamp": None}
    desk.add(**log).credit(DECLARED)
    assert share_right(desk.credits()) > 0.9


def test_a_second_run_gives_the_same_numbers_and_leaves_no_text_behind(desk, workspace):
    desk.add(**episodes(60)).credit(DECLARED)
    first = desk.credits()
    desk.credit()
    assert desk.credits() == first
    assert not list(workspace.cache.glob("**/*.parquet"))


def test_credit_rolls_up_to_tasks_versions_and_contexts(desk):
    log = episodes(100)
    for row in log["interactions"]:
        name = "old" if row["response"] == BRUSH_OFF else "new"
        row |= {"task": name, "version": name, "contexts": json.dumps([{"id": name}, {"id": "both"}])}
    desk.add(**log).credit(DECLARED)
    good = sum(credit for name, credit in desk.credits().items() if name.endswith("good"))
    bad = sum(desk.credits().values()) - good
    assert desk.pairs("select task, credit from task_credits") == pytest.approx({"new": good, "old": bad})
    assert desk.pairs("select version, credit from version_credits") == pytest.approx({"new": good, "old": bad})
    assert desk.pairs("select context_id, credit from context_credits where evidence = 'association'") == pytest.approx(
        {"new": good / 2, "old": bad / 2, "both": (good + bad) / 2}
    )


def test_a_context_served_at_random_gets_a_causal_effect_free_of_who_was_likely_to_see_it(desk):
    """It adds 1. Easy sessions, worth 5 more, see it nine times in ten; hard ones, one time in two."""
    interactions, kpis = [], []
    for easy, chance in ((1, 0.9), (0, 0.5)):
        for number in range(20):
            served, name = number < 20 * chance, f"{easy}.{number}"
            serving = json.dumps({"arm": "current", "chances": [{"id": "rule", "chance": chance}]})
            contexts = json.dumps([{"id": "rule"}] * served)
            interactions.append(
                {"id": name, "session_id": name, "query": "Hi", "serving": serving, "contexts": contexts}
            )
            kpis.append({"name": "resolved", "session_id": name, "value": 5.0 * easy + served, "timestamp": at()})
    desk.add(interactions=interactions, kpis=kpis).credit(DECLARED + 'method = "equal"')
    assert desk.pairs("select evidence, effect from context_credits") == {"causal": pytest.approx(1)}


def test_an_episode_that_stops_on_success_credits_its_last_turn_not_the_steps_before(desk):
    """Successes explore and then answer; failures go on answering until the limit."""
    random, interactions, kpis = np.random.default_rng(0), [], []
    for number in range(80):
        solved = number % 3 > 0
        responses = ["SHOW TABLES"] * int(random.integers(1, 4)) + ["SELECT 1"] if solved else ["SELECT 1"] * 6
        for place, response in enumerate(responses):
            worth = "good" if solved and response == "SELECT 1" else "bad"
            interactions.append(turn(f"{number}.{place}-{worth}", response=response, session_id=str(number)))
        kpis.append({"name": "resolved", "session_id": str(number), "value": float(solved)})
    desk.add(interactions=interactions, kpis=kpis).credit(DECLARED)
    good, bad = ([c for name, c in desk.credits().items() if name.endswith(worth)] for worth in ("good", "bad"))
    assert np.mean(np.array(good)[:, None] > bad) > 0.95


@needs_shared
def test_a_response_that_names_a_hard_topic_is_not_blamed_for_it(desk):
    random = np.random.default_rng(0)
    with (SHARED / "data" / "banking77" / "test.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))[:1600]
    hardness = {intent: random.normal() for intent in sorted({row["category"] for row in rows})}
    hard, good = np.array([hardness[row["category"]] for row in rows]), random.random(len(rows)) < 0.8
    values = 0.5 * good - 0.3 * hard + random.normal(0, 0.2, len(rows))
    desk.add(
        interactions=[
            turn(str(n), session_id=str(n), query=row["text"], response=row["category"] if good[n] else BRUSH_OFF)
            for n, row in enumerate(rows)
        ],
        kpis=[{"name": "resolved", "session_id": str(n), "value": value} for n, value in enumerate(values)],
    ).credit(DECLARED)
    credits = np.array([credit for _, credit in sorted(desk.credits().items(), key=lambda pair: int(pair[0]))])
    assert np.polyfit(hard[good], credits[good], 1)[0] > -0.1
    assert credits[good].mean() - credits[~good].mean() == pytest.approx(0.5, abs=0.1)
