import pytest

from afterword.tasks.grading.intervals import gain_interval
from tests.support.app import rated
from tests.support.fake_endpoint import Raw, copycat


def derail_on(app, marker):
    """From now on, a prompt with `marker` in an example is answered wrongly."""
    app.endpoint.reply = lambda request: "derailed" if marker in str(request["messages"][:-1]) else copycat(request)


def publish_then_spoil(app):
    app.log(rated(5))
    app.optimize()
    app.log([{**row, "query": f"{row['query']} #spoil"} for row in rated(30, skip=5)])
    derail_on(app, "#spoil")


@pytest.mark.fast
def test_a_candidate_that_answers_better_passes(app):
    app.log(rated(30))
    gate = app.optimize(budget=200).gate
    assert (gate.verdict, gate.method, gate.interactions, gate.gain.mean) == ("pass", "replay", 24, 1.0)
    assert app.sql("select version, verdict, gain, held_out from versions") == [("v0001", "pass", 1.0, 24)]


def test_the_gated_candidate_has_not_learned_from_the_holdout_but_the_artifact_has(app):
    rows = rated(30)
    app.log(rows)
    app.optimize(budget=200)
    shown = {message["content"] for request in app.endpoint.requests for message in request["messages"][:-1]}
    assert shown and not shown & {row["query"] for row in rows[-24:]}
    assert app.sql("select count(*) from contexts where text = ?", rows[-1]["query"]) == [(1,)]


def test_a_worse_candidate_fails_and_is_not_let_in_by_the_next_run(app):
    publish_then_spoil(app)
    summary = app.optimize(budget=200)
    assert (summary.status, summary.gate.verdict, summary.serving) == ("refused", "fail", "v0001")
    assert app.sql("select count(*) from contexts where text like '%#spoil' and status = 'active'") == [(0,)]

    app.log(rated(1, skip=50))
    assert (app.optimize(budget=200).status, app.optimize().serving) == ("refused", "v0001")


def test_force_publishes_against_the_gate_and_is_recorded(app):
    publish_then_spoil(app)
    assert app.optimize(budget=200, force=True).serving == "v0002"
    assert app.sql("select verdict, forced from versions where version = 'v0002'") == [("fail", True)]


def test_no_holdout_is_used_twice(app):
    app.log(rated(30))
    app.optimize()
    app.log(rated(3, skip=30))
    assert app.optimize().gate.interactions == 12


def test_require_pass_keeps_an_unverified_version_back(app):
    app.configure("[gate]\nrequire_pass = true\n")
    app.log(rated(2))
    summary = app.optimize(budget=50)
    assert (summary.status, summary.serving) == ("refused", None)


def test_breaking_a_pinned_example_fails_the_gate_until_it_is_shown_to_be_right_again(app, cli):
    app.log([{"query": "I forgot my PIN", "response": "pin", "score": 1}])
    app.optimize()
    cli("review", "pin", app.contexts("I forgot my PIN")[0].id)
    cli("review", "add", "--text", 'Always say "loans".')
    summary = app.optimize(budget=20)
    assert (summary.gate.verdict, summary.serving) == ("fail", "v0001")
    assert "pinned example" in summary.gate.reason

    cli("review", "add", "--text", "Can I pay in cash?", "--response", "branch")
    assert app.optimize(budget=0).serving == "v0001"
    cli("review", "reject", app.sql("select id from contexts where kind = 'instruction'")[0][0])
    assert app.optimize(budget=20).serving == "v0002"


def test_turns_that_cannot_be_replayed_are_counted(app):
    image = [
        {
            "role": "user",
            "content": [{"type": "image_url", "image_url": {"url": "x"}}, {"type": "text", "text": "This?"}],
        }
    ]
    app.log([*rated(10), {"query": "This?", "messages": image, "response": "cards", "score": 1}])
    assert app.optimize(budget=40).gate.unreplayable == 1


def test_replay_keeps_the_logged_system_prompt_and_response_format(app):
    asked = {"request": {"response_format": {"type": "json_object"}}}
    app.log(rated(10, answer='{"queue": "cards"}', system="Route it.", metadata=asked))
    app.optimize(budget=16)
    assert len(app.endpoint.requests) == 16
    for request in app.endpoint.requests:
        assert (request["messages"][0]["content"], request["response_format"]) == ("Route it.", {"type": "json_object"})


def test_after_a_failure_the_sessions_of_small_runs_add_up_to_a_verdict(app):
    publish_then_spoil(app)
    assert app.optimize(budget=200).gate.verdict == "fail"
    app.endpoint.reply = copycat
    statuses = []
    for skip in (40, 46):
        app.log(rated(3, skip=skip))
        statuses.append(app.optimize(budget=200).status)
    assert statuses == ["refused", "published"]


def test_a_version_that_lacked_the_calls_to_pass_can_pass_with_more(app):
    app.configure("[gate]\nrequire_pass = true\n")
    app.log(rated(30))
    assert [app.optimize(budget=budget).status for budget in (0, 100)] == ["refused", "published"]


def test_long_sessions_share_the_gates_calls(app):
    app.log([{**row, "session_id": f"s{n // 3}"} for n, row in enumerate(rated(78))])
    gate = app.optimize(budget=40).gate
    assert (gate.verdict, gate.method, gate.sessions) == ("pass", "replay", 20)


def test_a_logged_request_that_the_endpoint_calls_invalid_does_not_stop_the_run(app):
    invalid = Raw(400, {"error": {"message": "Invalid schema for function 'lookup'"}})
    app.endpoint.reply = lambda request: invalid if "tools" in request else copycat(request)
    app.log([*rated(30), *rated(1, skip=30, metadata={"request": {"tools": [{"name": "lookup"}]}})])
    assert app.optimize(budget=100).status == "published"


def test_an_untrusted_user_has_one_session_in_the_gate(app):
    app.log(rated(3) + rated(2, skip=20, trusted=False, user_id="u1"))
    assert app.optimize().gate.interactions == 12 + 1


def test_a_failure_of_the_answers_is_not_cleared_by_comparing_examples_alone(app):
    publish_then_spoil(app)
    assert app.optimize(budget=200).gate.verdict == "fail"
    app.log(rated(12, skip=40))
    summary = app.optimize(budget=0)
    assert (summary.gate.method, summary.gate.no_worse, summary.status) == ("retrieval agreement", True, "refused")


def test_a_tie_on_few_sessions_does_not_rule_out_a_loss(app):
    app.log(rated(20))
    app.optimize()
    app.log(rated(10, skip=20))
    summary = app.optimize(budget=200)
    gate = summary.gate
    assert (summary.status, gate.verdict, gate.sessions) == ("published", "unverified", 20)
    assert (gate.gain.low, gate.gain.high) == pytest.approx((-0.161, 0.161), abs=0.001)


@pytest.mark.parametrize(("trusted", "doubted"), [(False, 4), (True, 0)])
def test_untrusted_praise_that_its_neighbours_contradict_has_no_say_in_the_gate(app, trusted, doubted):
    mistaken = [{**row, "response": f"not {row['response']}"} for row in rated(1, skip=30)]
    newest = [{**row, "user_id": f"u{n}", "trusted": trusted} for n, row in enumerate(rated(5, skip=31) + mistaken)]
    app.log(rated(24) + newest)
    gate = app.optimize().gate
    assert (gate.doubted, gate.agreement.candidate) == (doubted, pytest.approx(20 / 24 if trusted else 1))


def test_a_wrong_majority_cannot_silence_the_held_out_users_who_agree_against_it(app):
    wrong = [row for _ in range(3) for row in rated(60, topics=["loans"], answer="wrong")]
    later = rated(20, skip=30, topics=["loans"]) + rated(12, skip=10, topics=["cards", "pin", "rates"])
    for rows in (rated(10), wrong + later):
        app.log([{**row, "trusted": False, "user_id": f"u{len(rows)}-{n}"} for n, row in enumerate(rows)])
        summary = app.optimize()
    assert (summary.gate.verdict, summary.serving) == ("fail", "v0001")


@pytest.mark.parametrize("budget", [0, 300])
def test_a_fault_that_failed_the_gate_is_not_let_in_by_traffic_on_other_topics(app, budget):
    app.log(rated(10))
    app.optimize()
    app.log([*rated(60, topics=["loans"], answer="wrong") * 2, *rated(30, skip=60, topics=["loans"])])
    assert app.optimize(budget).gate.verdict == "fail"
    app.log(rated(20, skip=10, topics=["cards", "pin", "rates"]))
    summary = app.optimize(budget)
    assert (summary.gate.no_worse, summary.serving) == (True, "v0001")
    assert "loses the same cases" in summary.message


def test_a_near_tie_on_few_sessions_does_not_rule_out_a_loss_either():
    assert gain_interval([0] * 19 + [-0.01]).low == pytest.approx(-0.161, abs=0.001)


def test_a_pinned_example_that_the_endpoint_rejects_does_not_excuse_breaking_another(app, cli):
    app.log([{"query": query, "response": "pin", "score": 1} for query in ("I forgot my PIN", "An odd one")])
    app.optimize()
    cli("review", "pin", *(name for (name,) in app.sql("select id from contexts")))
    cli("review", "add", "--text", 'Always say "loans".')
    rejected = Raw(400, {"error": {"message": "No."}})
    app.endpoint.reply = lambda request: rejected if "odd" in request["messages"][-1]["content"] else copycat(request)
    assert app.optimize(budget=50).gate.verdict == "fail"


def test_a_run_that_cannot_pay_to_try_the_lost_cases_again_does_not_publish(app, cli):
    app.log(rated(10))
    app.optimize()
    cli("review", "add", "--text", 'Always say "wrong".', "--for", "how do I apply for a mortgage")
    app.log(rated(60, skip=10, topics=["loans"]))
    assert app.optimize(budget=300).gate.verdict == "fail"
    app.log(rated(20, skip=10, topics=["cards", "pin", "rates"]))
    assert "too few calls" in app.optimize(budget=42).message
    assert "loses the same cases" in app.optimize(budget=60).message
