"""The amounts of a total are added up, and none is counted twice however its files are loaded."""

import pytest

from afterword.settings.batch import KpiSettings
from afterword.tasks.credit.kpi.linking import link_kpis
from tests.credit.logs import at, turn


@pytest.fixture
def observed(desk, new_run):
    desk.add(interactions=[turn(f"i{day}", session_id="s", user_id="u", timestamp=at(day, 9)) for day in (0, 7)])

    def values(**settings):
        with new_run().warehouse() as db:
            [kpi] = link_kpis(db, {"spend": KpiSettings(kind="total", **settings)})
        return kpi.rows.filter(status="used")["value"].to_list()

    return values


@pytest.fixture
def load(cli, tmp_path):
    def file(name, header, *lines):
        (tmp_path / name).write_text(f"name,{header}\n" + "".join(f"spend,{line}\n" for line in lines))
        assert cli("ingest", tmp_path / name, "--kind", "kpis", "--allow", "all").code == 0

    return file


@pytest.mark.parametrize(("column", "subject"), [("session_id", "s"), ("user_id", "u"), ("shop", "web")])
def test_amounts_add_up_and_one_that_is_sent_again_replaces_itself(observed, load, column, subject):
    header = f"id,value,timestamp,{column}"
    load("a.csv", header, f"p1,100,2025-03-03,{subject}", f"p2,5,2025-03-03,{subject}")
    assert observed() == [105]
    load("b.csv", header, f"p2,7,2025-03-03,{subject}", f"p3,7,2025-03-03,{subject}")
    assert observed() == [114]


def test_amounts_without_ids_count_once_in_grown_overlapping_and_corrected_files(observed, load):
    header, first = "session_id,timestamp,value", ["s,2025-03-03,100", "s,2025-03-03,100"]
    load("a.csv", header, *first)
    load("a.csv", header, *first, "s,2025-03-03,5")
    assert observed() == [205]
    load("overlap.csv", header, *first, "s,2025-03-03,5", "s,2025-03-03,1", "s,2025-03-04,20")
    assert observed() == [226]
    load("corrected.csv", header, first[0], "s,2025-03-03,6")
    assert observed() == [126]


def test_an_export_that_stamps_its_rows_anew_doubles_nothing(observed, load):
    for night in ("mon", "tue"):
        load("a.csv", "session_id,value,exported", f"s,100,{night}", f"s,5,{night}")
    assert observed() == [105]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [({}, [105, 20]), ({"window": "3d"}, [105, 20]), ({"window": "3d", "period": "day"}, [100, 5, 20])],
)
def test_a_users_amounts_after_one_interaction_are_one_row(desk, observed, settings, expected):
    amounts = [(at(0, 10), 100.0), (at(1, 10), 5.0), (at(7, 10), 20.0)]
    desk.add(kpis=[{"name": "spend", "user_id": "u", "timestamp": time, "value": value} for time, value in amounts])
    assert observed(**settings) == expected
