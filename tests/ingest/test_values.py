from datetime import UTC, datetime

import pytest

from afterword.settings.ingest import Conventions
from afterword.tasks.ingest.rows import RowError
from afterword.tasks.ingest.values import AmbiguousError, Values

MOMENT = datetime(2025, 3, 14, 15, 30, tzinfo=UTC).timestamp() * 1e6


def values(delimiter=None, **conventions):
    return Values(Conventions(**conventions), lambda note: None, delimiter=delimiter)


@pytest.mark.parametrize(
    "spelling",
    [
        *("2025-03-14T15:30:00Z", "2025-03-14 15:30", "2025-03-14T17:30:00+02:00", "2025-03-14 15:30:00 UTC"),
        *("2025/03/14 15:30", "14/03/2025 15:30", "3/14/2025 3:30 PM", "14.03.25 15:30", "March 14, 2025 3:30pm"),
        *("14-Mar-2025 15:30", "Fri, 14 Mar 2025 10:30:00 EST", "Fri Mar 14 2025 16:30:00 GMT+0100 (CET)"),
        *("20250314153000", "14/Mar/2025:15:30:00 +0000", "45730.6458333333"),
        *(1741966200, 1741966200.0, "1741966200000", 1741966200000000, "1741966200000000000"),
    ],
)
def test_every_usual_spelling_of_a_moment_reads_the_same(spelling):
    assert values().time(spelling) == MOMENT


@pytest.mark.parametrize("spelling", ["yesterday", "March 14", "31/02/2025", "15:30", "2025-03-14 15:30 XYZ", True])
def test_what_is_not_a_whole_date_is_refused(spelling):
    with pytest.raises(RowError, match="not a date"):
        values().time(spelling)


def test_the_declared_zone_applies_only_to_times_without_one():
    berlin = values(timezone="Europe/Berlin")
    assert berlin.time("2025-03-14 16:30") == berlin.time("2025-03-14T15:30Z") == MOMENT


@pytest.mark.parametrize(
    ("spelling", "number"),
    [
        *[("45%", 0.45), ("1,234.50", 1234.5), ("1.234,50", 1234.5), ("1 234,5", 1234.5), ("0,125", 0.125)],
        *[("$1,234,567", 1234567), ("12,5 €", 12.5), ("(20)", -20), ("\u22123", -3), ("1'000", 1000), ("1e3", 1000)],
        *[(" 7 ", 7), ("\uff11\uff12", 12), ("yes", 1), (False, 0), ("N/A", None), (float("nan"), None)],
    ],
)
def test_numbers_are_read_as_people_write_them(spelling, number):
    assert values().number("value", spelling) == number


@pytest.mark.parametrize("spelling", ["12abc", "1,2,3", "inf", "%", ".", [1], 10**400])
def test_what_is_not_a_number_is_refused(spelling):
    with pytest.raises(RowError, match="not a number"):
        values().number("value", spelling)


def test_a_mark_that_could_be_either_asks_for_the_flag():
    with pytest.raises(AmbiguousError, match="--decimal"):
        values(";").number("value", "1.234")
    assert values(";", decimal="comma").number("value", "1.234") == 1234
    assert values(",").number("value", "1.234") == 1.234


def test_thumbs_and_percentages_keep_their_meaning_on_a_declared_scale():
    given = ["👍🏽", "Thumbs down", True, "FALSE", "80%", 1, "4"]
    assert [values(score_scale=(1, 5)).score(value) for value in given] == [1, 0, 1, 0, 0.8, 0, 0.75]
