import json
from collections import Counter

import numpy as np
import pytest

from afterword.tasks.credit.stage import assign_credit
from afterword.tasks.ingest.stage import drain_inbox
from afterword.tasks.release.canary import confidence_sequence_radius
from afterword.tasks.release.offpolicy import Weights, doubly_robust, predicted_rewards, self_normalised
from tests.support.workspaces import insert, select

CHANCES = {"usual": 0.5, "other": 0.9, None: 0.1}


def test_shadow_mode_sends_the_prompt_unchanged_and_logs_what_it_would_have_served(
    workspace, versions, traffic, new_run
):
    [prompt] = traffic([1], CHANCES, shadow=True)
    assert prompt.messages == [{"role": "user", "content": "Where is my card?"}]
    assert "usual" in prompt.explain()
    drain_inbox(new_run())
    assign_credit(new_run())
    assert select(workspace, "select serving ->> '$.shadow[0].id' from store.interactions") == [("usual",)]
    assert select(workspace, "select * from exposures") == []


def test_control_group_is_sticky_and_gives_the_versions_lift(workspace, versions, traffic, new_run):
    arms = [prompt.arm for prompt in traffic([*range(300), *range(20)], CHANCES, control=0.3)]
    assert arms[300:] == arms[:20]
    assert 70 < arms[:300].count("control") < 110
    drain_inbox(new_run())
    assign_credit(new_run())
    [(*row, low, high)] = select(workspace, "select subject, id, against, users + users_against, low, high from lift")
    assert row == ["version", "v0001", "no context", 300]
    assert 0.2 < low < 0.4 < high < 0.6
    assert select(workspace, "select distinct context_id, version, position, propensity from exposures") == [
        ("usual", "v0001", 1, 0.7)
    ]


def test_exploration_gives_true_propensities_lift_per_context_and_an_estimate(workspace, versions, traffic, cli):
    prompts = traffic(range(600), CHANCES, explore=0.4)
    served = Counter(context.id for prompt in prompts for context in prompt.contexts)
    assert prompts[0].propensities == {"usual": 0.6, "other": 0.2}
    assert (served["usual"] / 600, served["other"] / 600) == pytest.approx((0.6, 0.2), abs=0.05)
    estimate = cli("promote", "v2", "--estimate", "--json").json
    assert (estimate["covered"], estimate["matched"]) == (600, served["other"])
    for name in ("self_normalised", "doubly_robust"):
        assert estimate["logged"]["high"] < estimate[name]["low"] < 0.9 < estimate[name]["high"]
    lifts = {name: (low, high) for name, low, high in select(workspace, "select id, low, high from lift")}
    assert 0.4 < lifts["other"][0] < 0.9 - (0.6 * 0.5 + 0.2 * 0.1) / 0.8 < lifts["other"][1]
    assert lifts["usual"][0] < 0 < lifts["usual"][1]
    assert (workspace.artifacts / "CURRENT").read_text().strip() == "v0001"


def test_no_estimate_is_given_for_prompts_that_had_no_chance(versions, traffic, cli):
    traffic(range(30), CHANCES)
    estimate = cli("promote", "v0002", "--estimate", "--json").json
    assert (estimate["interactions"], estimate["covered"], estimate["doubly_robust"]) == (30, 0, None)
    assert "serving.explore" in cli("promote", "v0002", "--estimate").out


def test_lift_counts_a_busy_user_once(workspace):
    rows = [("current", "busy", 0.0)] * 50 + [("current", user, 1.0) for user in "abcd"]
    rows += [("control", user, 0.5) for user in "vwxyz"]
    common = {"query": "q", "version": "v1"}
    serving = {arm: json.dumps({"arm": arm, "control": 0.5}) for arm in ("current", "control")}
    numbered = list(enumerate(rows))
    insert(
        workspace,
        "interactions",
        [{"id": n, "user_id": u, "serving": serving[a], **common} for n, (a, u, _) in numbered],
    )
    insert(
        workspace,
        "rewards",
        [{"interaction_id": n, "reward": r, "confidence": 1, "source": "score"} for n, (*_, r) in numbered],
    )
    [row] = select(workspace, "select lift, standard_error, users, interactions from lift")
    assert row == pytest.approx((0.8 - 0.5, ((4 * 0.2**2 + 0.8**2) / 25 + 2 / 49) ** 0.5, 5, 59))


def test_exposures_list_the_contexts_of_a_loaded_log_whatever_their_shape(workspace):
    shapes = ['["a", {"id": "b", "propensity": "n/a"}, {"text": "no id"}]', '{"id": "c"}', "3", None]
    insert(workspace, "interactions", [{"id": n, "query": "q", "contexts": shape} for n, shape in enumerate(shapes)])
    assert select(workspace, "select context_id, position, propensity from exposures") == [
        ("a", 1, None),
        ("b", 2, None),
    ]


def test_repeated_looks_rarely_condemn_a_canary_that_is_no_worse():
    users = np.arange(40, 5000, 20)
    differences = np.random.default_rng(0).normal(size=(400, 5000)).cumsum(axis=1)[:, users - 1] / users
    reach = np.array([confidence_sequence_radius(count**-0.5, count) for count in users])
    assert (differences < -reach).any(axis=1).mean() < 0.05 < (differences < -1.96 * users**-0.5).any(axis=1).mean()


def test_estimators_match_a_worked_example():
    weights, rewards = (
        Weights.of_choices(np.array([True, True, False]), np.array([0.5, 0.25, 0.5])),
        np.array([1.0, 0, 1]),
    )
    assert self_normalised(weights, rewards).mean == pytest.approx(2 / 6)
    estimate = doubly_robust(weights, rewards, np.array([0.8, 0.2, 0.9]), np.array([0.8, 0.2, 0.5]))
    assert estimate.mean == pytest.approx(0.5 + (2 * 0.2 - 4 * 0.2) / 6)


def test_reward_model_never_sees_the_reward_that_it_predicts():
    own_column, rewards = 100 * np.eye(60), np.arange(60) % 2.0
    assert predicted_rewards(own_column, own_column, rewards)[0] == pytest.approx(0.5, abs=0.15)
