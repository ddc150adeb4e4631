import sqlite3
from contextlib import closing

import pytest

from afterword.checks import sql
from afterword.checks.checker import Checker
from afterword.core.errors import InputError
from afterword.core.steps import Action, Step
from afterword.settings.models import EncoderSettings
from afterword.tasks.grading.custom import CustomGrader, SqlGrader
from afterword.tasks.grading.match import MatchGrader
from afterword.tasks.models.embedder import Embedder
from tests.support.app import rated


@pytest.mark.parametrize(
    ("good", "bad", "answer", "right"),
    [
        ("card_arrival", None, " Card_Arrival.", True),
        ("card_arrival", None, "card_arrival_delay", False),
        ("card_arrival", None, "It might be card_arrival, or not", False),
        ("Refunds take 5 working days.", None, "A refund takes 5 working days.", True),
        ("Refunds take 5 working days.", None, "Refunds take 30 working days.", False),
        ("Yes, you can cancel online. Ref: CX", "Yes, you can cancel online.", "Yes, you can cancel online!", False),
        (None, "We do not know that.", "We do not know that.", False),
        ("Refunds take 5 working days.", None, "", False),
        ("退款需要5天。", "退款需要3天。", "您的退款需要5天。", True),
        ("退款需要5天。", None, "退款需要30天。", False),
        ("Refunds take 5 working days.", None, "Refunds take 5 days.", True),
        ("Refunds take 2 days at most.", None, "Refunds take 2 weeks at most.", False),
        ("The helpline opens at 9am daily.", None, "The helpline opens at 9 a.m. daily.", True),
        ("The plan includes 128GB of data.", None, "The plan includes 8GB of data.", False),
        ("The plan includes 10GB of data.", None, "The plan includes 10 GB of data.", True),
        ("A bag may weigh 23kg at most.", None, "A bag may weigh 32kg at most.", False),
        ("The helpline opens at 9am daily.", None, "The helpline opens at 11am daily.", False),
        ("The helpline opens at 9am daily.", None, "The helpline opens at 9pm daily.", False),
        ("The helpline is open from 9am to 5pm.", None, "The helpline is open from 9 to 5.", True),
        ("A transfer takes 15 mins and costs 2%.", None, "A transfer takes 15 minutes and costs 2 percent.", True),
        ('{"queue": "cards", "rank": 1}', None, '```json\n{"queue": "cards", "rank": 1}\n```', True),
        ('```json\n{"queue": "cards", "a": 1}\n```', None, '```json\n{"queue": "loans", "a": 1}\n```', False),
        ("You can change your PIN in the app.", None, "You can't change your PIN in the app.", False),
        ("You cannot change your PIN in the app.", None, "No, you can't change your PIN in the app.", True),
        ("Yes, the app lets you change a PIN.", None, "No, a PIN is never changed in the app.", False),
        ('{"queue": "billing", "urgent": true}', None, '{"urgent": true, "queue": "billing"}', True),
        ('{"queue": "billing", "urgent": true}', None, '{"queue": "billing", "urgent": false}', False),
    ],
)
def test_match_grades(workspace, good, bad, answer, right):
    [grade] = MatchGrader(Embedder(workspace, EncoderSettings())).grade(
        [(Step("1", "?", Action(good or ""), Action(bad or "")), Action(answer))]
    )
    assert grade.right is right


def test_a_checker_that_hangs_crashes_or_prints_costs_only_that_answer(workspace):
    (workspace.root / "check.py").write_text(
        "import os, time\n"
        "def check(answer, interaction):\n"
        "    print('noise')\n"
        "    faults = {'hang': lambda: time.sleep(60), 'exit': lambda: os._exit(1), 'raise': lambda: 1 / 0}\n"
        "    return faults.get(answer, lambda: True)()\n"
    )
    with closing(Checker("check.py:check", workspace, timeout=1)) as checker:
        grades = CustomGrader(None, checker).grade(
            [(Step("1", "?"), Action(answer)) for answer in ("hang", "exit", "raise", "fine")]
        )
    assert [grade.value for grade in grades] == [0, 0, 0, 1]
    assert "ZeroDivisionError" in grades[2].feedback


@pytest.mark.slow
def test_a_missing_checker_stops_the_run_before_any_call(app):
    app.configure('[utility]\njudge = "absent.py:check"\n')
    app.log(rated(5))
    with pytest.raises(InputError, match=r"absent\.py"):
        app.optimize(budget=50)
    assert app.endpoint.requests == []


@pytest.mark.parametrize(
    ("answer", "right"),
    [
        ("```sql\nSELECT n FROM t ORDER BY n DESC;\n```", True),
        ("SELECT n + 1 FROM t", False),
        ("DELETE FROM t", False),
        ("ATTACH '{folder}/new.db' AS other", False),
        ("", False),
    ],
)
def test_the_sql_checker_compares_rows_and_cannot_write(tmp_path, answer, right):
    path = tmp_path / "shop #1.db"
    with closing(sqlite3.connect(path)) as db:
        db.executescript("create table t (n); insert into t values (1), (2)")
    before = path.read_bytes()
    interaction = {"id": "1", "expected": "select n from t", "metadata": {"database": str(path)}}
    assert sql.check(answer.format(folder=tmp_path), interaction)[0] is right
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (before, [path])


def test_the_sql_judge_matches_the_turns_without_a_database_and_stops_at_a_missing_file(workspace, tmp_path, caplog):
    path = tmp_path / "shop.db"
    with closing(sqlite3.connect(path)) as db:
        db.executescript("create table t (n); insert into t values (1)")
    query, talk = (
        Step("q", "?", Action("select n from t"), metadata={"database": str(path)}),
        Step("talk", "Hi", Action("hello")),
    )
    with closing(Checker("sql", workspace, 30)) as checker:
        judge = SqlGrader(None, checker)
        grades = judge.grade(
            [(talk, Action("Hello")), (query, Action("select 1")), (talk, Action("bye")), (query, Action("select 2"))]
        )
        assert [grade.right for grade in grades] == [True, True, False, False]
        assert "such as talk" in caplog.text
        path.unlink()
        with pytest.raises(InputError, match=r"shop\.db"):
            judge.grade([(query, Action("select 1"))])
