import pytest

from afterword.core.contexts import Scope
from afterword.core.steps import Action, Step
from afterword.core.tool_calls import tool_call
from afterword.tasks.grading.kinds import kinds_by_task, with_kinds
from afterword.tasks.grading.match import MatchGrader

GRADER = MatchGrader(embedder=None)
SHELL = ["ls -r", "git status", "grep -i x notes"]
PROSE = ["Your card is on its way.", "We will call you back today.", "Fees: $5 (cards); $9 (loans); $0 (savings)"]


def steps(answers, **asker):
    return [Step(f"{asker}{n}", "?", Action(text), asker=Scope(**asker)) for n, text in enumerate(answers)]


def kinds(log, chosen=None):
    return [step.good.kind for step in with_kinds(log, GRADER, chosen or {})]


@pytest.mark.parametrize(
    ("good", "answer", "value"),
    [
        ('{"intent": "refund"}', '{"intent":"refund"}', 1),
        ('{"intent": "refund"}', '{"intent": "cancel"}', 0.25),
        ('{"intent": "refund"}', '{"intent": "refund"', 0),
        ('{"intent": "refund"}', "refund", 0),
        ('{"a": [1, 2]}', '{"a": [2, 1]}', 0.5),
        ("ls -r", "```sh\nls -r\n```", 1),
        ("ls -r", "ls -R", 1 / 7),
    ],
)
def test_json_and_code_are_right_only_as_a_whole(good, answer, value):
    assert GRADER.grade([(Step("1", "?", Action(good)), Action(answer))])[0].value == pytest.approx(value)


def test_feedback_on_json_names_keys_and_no_value():
    step = Step("1", "?", Action('{"to": "Maria", "day": "Monday"}'))
    [grade] = GRADER.grade([(step, Action('{"to": "Mario", "date": "Monday"}'))])
    assert all(f'"{key}"' in grade.feedback for key in ("to", "day", "date")) and "Mari" not in grade.feedback


@pytest.mark.parametrize("known", [{"good": Action('{"n": 1, "m": 1}')}, {"bad": Action('{"n": 2}')}])
def test_an_answer_that_breaks_the_requests_schema_earns_nothing(known):
    wanted = {"type": "json_schema", "json_schema": {"schema": {"required": ["n"]}}}
    step = Step("1", "?", metadata={"request": {"response_format": wanted}}, **known)
    assert [grade.value > 0 for grade in GRADER.grade([(step, Action('{"m": 1}')), (step, Action('{"n": 1}'))])] == [
        False,
        True,
    ]


def test_the_task_settles_an_answer_that_could_be_of_two_kinds():
    log = steps(SHELL, task="shell") + steps(PROSE, task="help") + steps(["git status"], task="shell", tenant="t")
    assert kinds(log) == ["code"] * 3 + ["prose"] * 3 + ["label"]
    assert kinds_by_task(with_kinds(log, GRADER, {}), GRADER) == {"help": "prose", "shell": "code"}


def test_the_settings_overrule_what_is_inferred():
    log = steps(["pwd"], task="shell") + steps(["pwd"], task="route")
    assert (kinds(log, {"shell": "code"}), kinds(log, "prose")) == (["code", "label"], ["prose", "prose"])


def paying(arguments):
    return Action("", (tool_call("pay", arguments),))


def test_a_call_is_graded_by_the_values_of_its_arguments():
    step = Step("1", "?", paying('{"amount": 100}'))
    grades = GRADER.grade([(step, paying('{"amount":100.0}')), (step, paying('{"amount": 100.5}'))])
    assert [grade.right for grade in grades] == [True, False]


def test_a_call_is_not_held_to_the_format_of_a_reply():
    step = Step("1", "?", bad=Action('{"n": 2}'), metadata={"response_format": {"type": "json_object"}})
    assert [grade.value for grade in GRADER.grade([(step, paying("{}")), (step, Action("Paid."))])] == [0.5, 0]
