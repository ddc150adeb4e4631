"""A KPI is decomposed again only when something that it rests on has changed."""

import shutil

import pytest

from afterword.tasks.credit.kpi import fits
from tests.credit.logs import at, daily, episodes, turn

DECLARED = "[kpis.resolved]\n"
RESULTS = "select * from credits join rewards using (interaction_id) order by interaction_id"


@pytest.fixture
def fitted(workspace, desk, monkeypatch):
    """The panels that have been decomposed."""
    shutil.rmtree(workspace.cache / "fits", ignore_errors=True)
    panels, build = [], fits.decompose
    monkeypatch.setattr(fits, "decompose", lambda panel, *rest: panels.append(panel) or build(panel, *rest))
    return panels


@pytest.mark.parametrize("log", [episodes(60), episodes(60, key="user_id"), daily(60)], ids=["session", "user", "day"])
def test_a_fit_is_kept_while_only_interactions_that_no_row_covers_arrive(desk, fitted, log):
    summary = desk.add(**log).credit(DECLARED).kpis
    results = desk.rows(RESULTS)
    assert desk.credit().kpis == summary
    desk.add(interactions=[turn("!first in order", timestamp=at(200))]).credit()
    assert (len(fitted), len(results) > 100, desk.rows(RESULTS)) == (1, True, results)


def test_a_new_direction_turns_the_rewards_without_a_new_fit(desk, fitted):
    desk.add(**episodes(60)).credit(DECLARED)
    before = desk.rewards()
    desk.credit(DECLARED + 'direction = "down"')
    assert len(fitted) == 1
    assert all((reward > 0.5) != (before[name] > 0.5) for name, reward in desk.rewards().items())


def test_whatever_a_fit_rests_on_brings_a_new_one(workspace, desk, fitted):
    log = episodes(45)
    changes = [
        lambda: desk.add(**log).credit(DECLARED),
        lambda: desk.add(kpis=[{**log["kpis"][0], "value": 0.123, "timestamp": at(50)}]),
        lambda: desk.add(outcomes=[{"interaction_id": log["interactions"][0]["id"], "score": 0.0, "trusted": True}]),
        lambda: desk.add(interactions=[turn("late", session_id="e0", timestamp=at(0, 4))]),
        lambda: desk.rows("update store.hot_interactions set response = 'No.' where id = 'late'"),
        lambda: desk.credit(DECLARED + 'kind = "total"'),
        lambda: desk.credit(DECLARED + 'kind = "total"\n[encoder]\nquery_prefix = "query: "'),
        lambda: next((workspace.cache / "fits").iterdir()).write_bytes(b"PK\x03\x04 cut short"),
    ]
    for count, change in enumerate(changes, start=1):
        change()
        desk.credit()
        assert len(fitted) == count
    desk.credit("")
    assert list((workspace.cache / "fits").iterdir()) == []
