"""Which interactions a KPI row is tied to, shown with the fixed rules, whose credits can be worked out by hand."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from tests.credit.logs import at, turn

EQUAL = '[kpis.resolved]\nmethod = "equal"\n'


def row(value, **fields):
    return {"name": "resolved", "value": float(value), **fields}


@pytest.fixture
def six(desk):
    """Six sessions of one interaction; the odd ones were resolved."""
    return desk.add(
        interactions=[turn(f"i{n}", session_id=f"s{n}", timestamp=at(n, 9)) for n in range(6)],
        kpis=[row(n % 2, session_id=f"s{n}", timestamp=at(n, 10)) for n in range(6)],
    )


def six_days(desk, **fields):
    return desk.add(kpis=[row(day, timestamp=at(day), **fields) for day in range(6)])


def sizes(desk):
    return [found["interactions"] for found in desk.rows("from kpi_breakdown order by timestamp, part")]


@pytest.mark.fast
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ('method = "equal"', [3 / 7 / 2, 3 / 7 / 2]),
        ('method = "last_touch"', [0, 3 / 7]),
        ('method = "time_decay"', [3 / 7 / (1 + 2**0.5), 3 / 7 / (1 + 2**-0.5)]),
        ('method = "equal"\nkind = "total"', [0, 0]),
    ],
)
def test_a_rule_shares_out_the_distance_from_the_average(six, options, expected):
    six.add(
        interactions=[
            turn("late", session_id="x", timestamp=at(0, 25)),
            turn("early", session_id="x", timestamp=at(0, 23)),
        ],
        kpis=[row(1, session_id="x")],
    ).credit(f"[kpis.resolved]\n{options}")
    assert [six.credits()["early"], six.credits()["late"]] == pytest.approx(expected)


def test_direction_down_turns_the_rewards_and_leaves_the_credits_in_the_kpis_own_sign(six):
    six.credit(EQUAL + 'direction = "down"')
    assert six.credits()["i1"] == pytest.approx(0.5)
    assert six.rewards()["i1"] < 0.5 < six.rewards()["i0"]


@pytest.mark.parametrize(("weight", "is_good"), [(3, False), (0.3, True), (0, True)])
def test_kpis_that_disagree_are_settled_by_weight(six, weight, is_good):
    six.add(kpis=[row(1 - n % 2, name="rating", session_id=f"s{n}") for n in range(6)])
    six.credit(f'{EQUAL}[kpis.rating]\nmethod = "equal"\nweight = {weight}')
    assert (six.rewards()["i1"] > 0.5) == is_good


@pytest.mark.fast
def test_any_feedback_outranks_a_kpi_which_outranks_a_tool_that_merely_ran(six):
    six.add(
        outcomes=[
            {"interaction_id": "i1", "score": 0.0, "trusted": False},
            {"interaction_id": "i2", "tool_output": "[(3,)]", "trusted": True},
        ]
    ).credit(EQUAL)
    sources = six.pairs("select interaction_id, source from rewards")
    assert (sources["i1"], sources["i2"]) == ("score", "kpi")


@pytest.mark.parametrize("stamp", [at(0, 10), at(30)])
def test_a_restated_row_revises_the_credit(six, stamp):
    six.credit(EQUAL)
    assert six.credits()["i0"] == pytest.approx(-1 / 2)
    six.add(kpis=[row(1, session_id="s0", timestamp=stamp)]).credit()
    assert six.credits()["i0"] == pytest.approx(1 / 3)


def test_a_session_has_no_credit_until_its_late_row_arrives(six):
    six.add(interactions=[turn("x", session_id="x", timestamp=at())]).credit(EQUAL)
    assert "x" not in six.credits() | six.rewards()
    six.add(kpis=[row(1, session_id="x")]).credit()
    assert six.rewards()["x"] > 0.5


def test_an_open_window_is_pending_not_failed(six):
    yesterday = datetime.now(UTC) - timedelta(days=1)
    six.add(interactions=[turn(s, session_id=s, timestamp=yesterday) for s in "xy"], kpis=[row(0, session_id="x")])
    [kpi] = six.credit(EQUAL + 'window = "7d"\nwhen_absent = 0').kpis
    assert (kpi.used, kpi.pending) == (6, 2)
    assert not {"x", "y"} & {*six.credits(), *six.rewards()}


@pytest.mark.parametrize("key", ["session_id", "user_id"])
def test_a_missing_row_has_its_declared_value_only_once_the_export_covers_its_window(desk, key):
    days = {"a": 0, "b": 0, "c": 0, "d": 9, "lost": 1, "recent": 8}
    desk.add(
        interactions=[turn(name, timestamp=at(day, 1), **{key: name}) for name, day in days.items()],
        kpis=[row(1, timestamp=at(days[name], 2), **{key: name}) for name in "abcd"],
    )
    [kpi] = desk.credit(EQUAL + 'window = "3d"\nwhen_absent = 0').kpis
    assert desk.credits() == pytest.approx({"a": 0.2, "b": 0.2, "c": 0.2, "d": 0.2, "lost": -0.8})
    assert kpi.pending == 1


def test_rows_that_match_no_interaction_are_counted_and_shown(six):
    six.add(kpis=[row(1, session_id="ghost", tenant=""), row(1, session_id="s1", tenant="acme")])
    summary = six.credit(EQUAL)
    assert summary.kpis[0].unmatched == 2
    assert "ghost" in "\n".join(summary.lines())
    assert six.pairs("select session_id, tenant from kpi_breakdown where status = 'unmatched'") == {
        "ghost": None,
        "s1": "acme",
    }


def test_rows_of_another_grain_are_left_out_and_said_to_be(six):
    [kpi] = six.add(kpis=[row(1, timestamp=at())]).credit(EQUAL).kpis
    assert (kpi.grain, kpi.used) == ("session", 6)
    assert "1 row not at session grain" in kpi.notes[0]


def test_sessions_on_an_incident_day_get_no_credit(six):
    assert six.credit(EQUAL + "exclude_days = [2025-03-03]").kpis[0].excluded == 1
    assert set(six.credits()) == {"i1", "i2", "i3", "i4", "i5"}


@pytest.mark.parametrize(("options", "covered"), [("", {"old", "new"}), ('window = "7d"', {"new"})])
def test_a_users_row_covers_its_window_and_nothing_after_its_day(desk, options, covered):
    times = {"old": at(0), "new": at(20, 15), "after": at(21, 1)}
    desk.add(
        interactions=[turn(f"{name} {n}", user_id=f"u{n}", timestamp=t) for n in range(5) for name, t in times.items()],
        kpis=[row(n, user_id=f"u{n}", timestamp=at(20)) for n in range(5)],
    ).credit(EQUAL + options)
    assert {name.split()[0] for name in desk.credits()} == covered


def test_each_of_a_users_rows_covers_the_time_since_the_one_before(desk):
    desk.add(
        interactions=[turn(f"i{n}", user_id="u", timestamp=at(10 * n)) for n in range(5)],
        kpis=[row(n, user_id="u", timestamp=at(10 * n + 5)) for n in range(5)],
    ).credit(EQUAL)
    assert desk.credits() == pytest.approx({f"i{n}": n - 2 for n in range(5)})


@pytest.mark.parametrize(("zone", "expected"), [("UTC", [0, 1, 0]), ("America/New_York", [1, 0, 0])])
def test_a_date_means_that_day_in_the_kpis_time_zone(desk, zone, expected):
    six_days(desk).add(interactions=[turn("a", timestamp=at(1, 2))]).credit(f'{EQUAL}timezone = "{zone}"')
    assert sizes(desk)[:3] == expected


def test_days_follow_the_clock_change(desk):
    """New York moved from UTC-5 to UTC-4 on 9 March 2025."""
    desk.add(
        interactions=[turn("before", timestamp=at(5, 4.5)), turn("after", timestamp=at(7, 4.5))],
        kpis=[row(day, timestamp=at(day, 5 if day < 7 else 4)) for day in range(4, 9)],
    ).credit(EQUAL + 'timezone = "America/New_York"')
    assert sizes(desk) == [1, 0, 0, 1, 0]


def test_a_session_over_midnight_counts_on_the_day_that_it_ends(desk):
    times = {"a": at(0, 23.9), "b": at(1, 0.1)}
    six_days(desk).add(interactions=[turn(name, session_id="s", timestamp=time) for name, time in times.items()])
    desk.credit(EQUAL)
    assert sizes(desk)[:2] == [0, 2]


def test_today_and_incident_days_are_left_out_of_a_daily_kpi(desk):
    today = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
    six_days(desk).add(
        interactions=[turn(f"i{day}", timestamp=at(day, 9)) for day in range(6)] + [turn("now", timestamp=today)],
        kpis=[row(0, timestamp=today), row(0)],
    )
    [kpi] = desk.credit(EQUAL + 'exclude_days = ["2025-03-08"]').kpis
    assert (kpi.used, kpi.pending, kpi.excluded, kpi.unmatched) == (5, 1, 1, 1)
    assert desk.credits() == pytest.approx({f"i{day}": day - 2 for day in range(5)})


@pytest.mark.parametrize(
    ("stamps", "expected"), [((0, 7, 14), [7, 7, 7]), ((-2, 29, 59), [29, 30, 1]), ((0, 1, 4), [1, 1, 1])]
)
def test_the_period_is_read_from_the_stamps(desk, stamps, expected):
    desk.add(
        interactions=[turn(f"i{day}", timestamp=at(day, 9)) for day in range(60)],
        kpis=[row(day, timestamp=at(day)) for day in stamps],
    ).credit(EQUAL)
    assert sizes(desk) == expected


def test_a_breakdown_credits_each_part_with_its_own_rows(desk):
    parts = {part: json.dumps({"help.queue": part}) for part in ("cards", "loans")}
    desk.add(
        interactions=[turn(f"{p}{d}", timestamp=at(d, 9), metadata=m) for p, m in parts.items() for d in range(6)],
        kpis=[row(p == "cards", timestamp=at(d), metadata=m) for p, m in parts.items() for d in range(6)],
    )
    assert "Set `by`" in desk.credit(EQUAL).kpis[0].notes[0]
    desk.credit(EQUAL + 'by = "help.queue"')
    assert (desk.credits()["cards0"], desk.credits()["loans0"]) == pytest.approx((0.5, -0.5))


@pytest.mark.parametrize(("tenant", "expected"), [("", 2), ("acme", 1)])
def test_a_system_wide_row_covers_every_tenant_unless_it_names_one(desk, tenant, expected):
    six_days(desk, tenant=tenant).add(
        interactions=[turn("a", tenant=t, timestamp=at(0, 9)) for t in ("acme", "globex")]
    )
    desk.credit(EQUAL)
    assert sizes(desk)[0] == expected


def test_rows_that_give_way_to_a_later_one_are_counted(six):
    [kpi] = six.add(kpis=[row(5, session_id="s0", timestamp=at(9))]).credit(EQUAL).kpis
    assert kpi.notes == ["Restated by a later row for the same session: 1 row."]
