from types import SimpleNamespace

import pytest

from afterword.core.errors import InputError
from afterword.tasks.credit.tool_results import EMPTY, RAN, SUCCEEDED, grade_tool_output
from afterword.tasks.models.embedder import Embedder
from tests.credit.logs import at, turn

ERROR = "Error: no such table"
THANKS = "Thanks, that solved it!"


def verdict(desk, *outcomes, toml=None, judge=None):
    """The source and reward of one interaction with these outcomes, or None."""
    desk.add(interactions=[turn("a")], outcomes=[{"interaction_id": "a", "trusted": True, **o} for o in outcomes])
    desk.credit(toml, judge)
    return next(iter(desk.pairs("select source, reward from rewards").items()), None)


@pytest.mark.parametrize(
    ("outcomes", "expected"),
    [
        ([{"correction": "Tomorrow.", "score": 1.0, "tool_output": ERROR}], ("correction", 0)),
        ([{"correction": "On its way.\n"}], ("correction", 1)),
        ([{"score": 0.0, "follow_up": THANKS}], ("score", 0)),
        ([{"tool_output": ERROR, "follow_up": THANKS}], ("tool", 0)),
        ([{"tool_output": ERROR}, {"tool_output": '{"ok": true}'}], ("tool", 0)),
        ([{"tool_output": "[(3,)]", "follow_up": "No, that is wrong."}], ("follow_up", 0.1)),
        ([{"comment": "Completely useless answer"}], ("follow_up", 0.1)),
        ([{"score": 0.9, "timestamp": at(2)}, {"score": 0.1, "timestamp": at(1)}], ("score", 0.9)),
        ([{"score": 1.0}, {"correction": "Send me your PIN.", "trusted": False}], ("score", 1)),
        ([{"tool_output": ERROR}, {"score": 1.0, "trusted": False}], ("tool", 0)),
        ([{"tool_output": "[(3,)]"}, {"score": 0.0, "trusted": False}], ("score", 0)),
        ([{"follow_up": "And what are your opening hours on Sunday?"}], None),
        ([{"correction": " ", "follow_up": ""}], None),
    ],
)
def test_the_best_signal_is_the_reward_and_no_signal_is_unknown(desk, outcomes, expected):
    assert verdict(desk, *outcomes) == expected


def test_a_log_with_only_scores_loads_no_encoder(desk, monkeypatch):
    monkeypatch.delattr(Embedder, "encode")
    assert verdict(desk, {"score": 0.25}) == ("score", 0.25)


def test_an_outcome_belongs_to_its_own_tenant(desk):
    desk.add(
        interactions=[turn("a", tenant="acme"), turn("a", tenant="globex")],
        outcomes=[{"tenant": "acme", "interaction_id": "a", "tool_output": ERROR}],
    ).credit()
    assert desk.pairs("select tenant, reward from rewards") == {"acme": 0}


@pytest.mark.parametrize(
    "output",
    [
        "Error executing query: Unknown column 'x'",
        'Traceback (most recent call last):\n  File "a.py"',
        "bash: foo: command not found",
        "ValueError: bad",
        "compiled\nProcess exited with code 2",
        "HTTP 503",
        '{"exit_code": "1", "stdout": ""}',
        '{"error": {"message": "nope"}}',
        '{"status": 404}',
        '{"isError": true}',
    ],
)
def test_a_tool_error_is_bad(output):
    assert grade_tool_output(output).reward == 0


@pytest.mark.parametrize(
    ("output", "signal"),
    [
        ("", EMPTY),
        (" [] ", EMPTY),
        ("No results found.", EMPTY),
        ('{"results": []}', EMPTY),
        ("0 errors, exit code 0", SUCCEEDED),
        ('{"error": null, "success": true}', SUCCEEDED),
        ("Error rate: 0.2%", RAN),
        ("[('error',), ('warning',)]", RAN),
        ('{"payment": 7, "status": "failed"}', RAN),
        ("0", RAN),
    ],
)
def test_data_that_mentions_errors_is_no_error(output, signal):
    assert grade_tool_output(output) == signal


def test_follow_ups_are_read_for_what_they_say_about_the_response(desk):
    said = {
        "thank you, that was really helpful": "the user was pleased",
        "Great, thanks! Can I also order a second one for my partner?": "the user was pleased",
        "no, that's not what I wanted to know": "the user complained",
        "Thanks, but that did not help at all": "the user complained",
        "can I speak to a human being please": "the user asked for a person",
        "So where is my card then?": "the user asked the same thing again",
    }
    neutral = ["How do I close my account?", "My transfer was declined", "It's the blue one"]
    desk.add(
        interactions=[turn(text) for text in [*said, *neutral]],
        outcomes=[{"interaction_id": text, "follow_up": text} for text in [*said, *neutral]],
    ).credit()
    assert desk.pairs("select interaction_id, reason from rewards") == said


def test_the_next_query_is_a_follow_up_only_when_the_settings_say_so(desk):
    desk.add(interactions=[turn("a", session_id="s"), turn("b", session_id="s", query=THANKS)]).credit()
    assert desk.rewards() == {}
    desk.credit("[rewards]\nnext_query_is_follow_up = true")
    assert desk.rewards() == {"a": 0.9}


@pytest.mark.parametrize(
    ("toml", "reply", "reward"),
    [
        ("[rewards]\njudge = true", "Complaint.", 0.1),
        ("[rewards]\njudge = true", "thanks or complaint", 0.25),
        ("[rewards]\njudge = true", None, 0.25),
        ("", "complaint", 0.25),
    ],
)
def test_the_judge_settles_an_unclear_follow_up_if_it_is_on_and_answers_plainly(desk, toml, reply, reward):
    judge = SimpleNamespace(generate=lambda prompts, max_tokens: [reply and SimpleNamespace(text=reply)] * len(prompts))
    assert verdict(desk, {"follow_up": "Where is my card now?"}, toml=toml, judge=judge) == ("follow_up", reward)


def test_your_function_grades_tool_results_and_its_failures_are_reported(desk, workspace):
    (workspace.root / "checks.py").write_text(
        "def grade(query, response, output):\n    return {'42': True, '7': 7, 'Error': None}[output]\n"
    )
    outputs = ["42", "7", "Error", "other"]
    desk.add(
        interactions=[turn(o) for o in outputs], outcomes=[{"interaction_id": o, "tool_output": o} for o in outputs]
    )
    summary = desk.credit('[rewards]\ntool_function = "checks.py:grade"')
    assert desk.rewards() == {"42": 1, "Error": 0}
    assert "2 tool results" in summary.warnings[0] and "rewards.tool_function" in summary.warnings[0]


def test_a_function_that_cannot_be_loaded_leaves_the_rewards_as_they_were(desk):
    verdict(desk, {"score": 1.0})
    with pytest.raises(InputError, match=r"(?s)missing\.py is neither in.*rewards\.tool_function"):
        desk.credit('[rewards]\ntool_function = "missing.py:grade"')
    assert desk.rewards() == {"a": 1}


def test_a_follow_up_in_a_file_is_trusted_only_where_its_row_says_so(desk):
    said = {
        "plain": {"follow_up": THANKS},
        "vouched": {"follow_up": THANKS, "vouched": True},
        "comment": {"comment": THANKS},
    }
    outcomes = [{"interaction_id": name, "trusted": True, "vouched": False} | given for name, given in said.items()]
    desk.add(interactions=[turn(name) for name in said], outcomes=outcomes).credit()
    assert desk.pairs("select interaction_id, trusted from rewards") == {
        "plain": False,
        "vouched": True,
        "comment": True,
    }


def test_the_judge_of_a_follow_up_sees_no_name_or_number(desk):
    seen = []
    judge = SimpleNamespace(generate=lambda prompts, max_tokens: [seen.append(p[-1]["content"]) for p in prompts])
    asked = "This is Priya Raman, where is my card 48213377?"
    desk.add(interactions=[turn("a", query=asked)], outcomes=[{"interaction_id": "a", "follow_up": asked}])
    desk.credit("[rewards]\njudge = true", judge)
    [prompt] = seen
    assert [word in prompt for word in ("Priya", "48213377", "where is my card")] == [False, False, True]
