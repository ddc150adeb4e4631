"""A new kind of answer needs only what docs/architecture.md says."""

import re

import pytest

from afterword.core.steps import Action, Step
from afterword.tasks.grading.grader import Grader
from afterword.tasks.grading.match import MatchGrader
from tests.support.app import rated


class DateGrader(Grader):
    name = "date"

    def recognises(self, action):
        return bool(re.fullmatch(r"\d{4}-\d\d-\d\d", action.text))

    def parts(self, action):
        return frozenset(f"{unit}={value}" for unit, value in zip("ymd", action.text.split("-"), strict=False))


@pytest.fixture(autouse=True)
def listed(monkeypatch):
    build = MatchGrader.__init__

    def with_dates(self, embedder):
        build(self, embedder)
        self._kinds.insert(0, DateGrader())

    monkeypatch.setattr(MatchGrader, "__init__", with_dates)


def test_its_grades_follow_from_its_parts():
    step = Step("1", "?", Action("2026-03-01"))
    grades = MatchGrader(None).grade([(step, Action(text)) for text in ("2026-03-01", "2026-03-02", "Soon.")])
    assert [grade.value for grade in grades] == pytest.approx([1, 1 / 3, 0])


@pytest.mark.fast
def test_a_run_learns_it(app):
    app.log(rated(6, topics=["pin"], answer="2026-03-01", task="due") + rated(6, task="route"), public=True)
    assert app.optimize().answer_kinds == {"due": "date", "route": "label"}
    assert app.answer("I forgot my PIN", task="due") == "2026-03-01"
