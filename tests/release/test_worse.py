"""What the gate must not let out: a version that it measured as worse, or one that it could not measure for a fault."""

import json
import shutil

import pytest

import afterword
from afterword.core.errors import ModelError
from afterword.flows import tasks
from afterword.tasks.ops.review.decisions import decide
from afterword.tasks.ops.review.storing import review_run
from afterword.tasks.ops.review.waiting import open_review
from afterword.tasks.release import artifacts
from afterword.tasks.release.versions import stored_versions, version_contexts
from tests.support.app import TOPICS, corrected, rated
from tests.support.fake_endpoint import Raw, copycat

TOOLS = {"request": {"tools": [{"type": "function", "function": {"name": "lookup"}}]}}
REJECTION = Raw(400, {"error": {"message": "tools are not enabled on this deployment"}})


def examples_break(app, broken=lambda query: True):
    """A model that is right by itself."""

    def reply(request):
        query = request["messages"][-1]["content"]
        if len(request["messages"]) > 1 and broken(query):
            return "derailed"
        return next((topic for topic, asked in TOPICS.items() if any(text in query for text in asked)), "hello")

    app.endpoint.reply = reply


def test_examples_that_break_a_quarter_of_the_answers_of_a_small_log_are_never_published(app):
    app.log(rated(10))
    examples_break(app, lambda query: "PIN" in query)
    summary = app.optimize(budget=230)
    assert (summary.serving, summary.gate.verdict, summary.gate.gain.mean) == (None, "fail", -0.25)
    app.log(rated(1, skip=10, topics=["cards"]))
    assert [app.optimize(budget).serving for budget in (0, 40)] == [None, None]
    app.endpoint.url += "/"  # Another model, so that no reply is cached.
    app.endpoint.reply = copycat
    app.configure()
    assert app.optimize(budget=100).serving == "v0001"


@pytest.mark.parametrize(("rows", "budget"), [(20, 60), (20, 2), (1, 50), (120, 10)])
def test_examples_that_break_every_answer_are_noticed_however_small_the_log_or_the_budget(app, rows, budget):
    app.log(rated(30)[:rows])
    examples_break(app)
    summary = app.optimize(budget)
    assert (summary.serving, summary.gate.verdict, summary.gate.gain.mean) == (None, "fail", -1)


def test_examples_that_all_come_from_the_holdout_are_compared_too(app):
    app.log([{"query": f"something else {n}", "response": "no idea", "score": 0} for n in range(120)] + rated(6))
    examples_break(app)
    summary = app.optimize(budget=100)
    assert (summary.serving, summary.gate.verdict, summary.gate.held_out) == (None, "fail", False)


def test_a_loss_that_may_be_chance_is_not_published_and_does_not_hold_up_the_next_tie(app):
    rows = rated(30)
    app.log(rows)
    examples_break(app, lambda query: query == rows[-1]["query"])
    summary = app.optimize(budget=100)
    assert (summary.serving, summary.gate.gain.mean) == (None, -1 / 24)
    app.log(rated(8, skip=30))
    assert app.optimize(budget=100).serving == "v0001"


def test_a_few_new_rows_that_do_harm_do_not_join_a_large_log(app):
    app.log(rated(20, topics=["cards", "pin", "rates"]))
    app.optimize()
    app.log(rated(4, topics=["loans"]))
    app.endpoint.reply = lambda request: "derailed" if "loans" in str(request["messages"][:-1]) else "loans"
    assert app.optimize(budget=50).serving == "v0001"


def test_a_small_log_is_compared_without_a_cases_own_session_or_duplicates(app):
    rows = [{**row, "session_id": f"s{number // 2}"} for number, row in enumerate(rated(4))]
    app.log(rows + [{**row, "session_id": None, "query": row["query"].upper()} for row in rows[:2]])
    gate = app.optimize(budget=36).gate
    assert (gate.verdict, gate.method, gate.interactions, gate.held_out) == ("unverified", "replay", 18, False)
    session = {row["query"]: row["session_id"] for row in rows}
    shown = [[m["content"] for m in request["messages"] if m["role"] == "user"] for request in app.endpoint.requests]
    assert max(map(len, shown)) > 1
    for *examples, query in shown:
        assert query.lower() not in map(str.lower, examples)
        assert query not in session or session[query] not in map(session.get, examples)


def test_old_ratings_do_not_veto_a_correction(app):
    app.log(rated(5))
    app.optimize(budget=50)
    app.log(corrected("pin", 1, "security", skip=5))
    assert app.optimize(budget=50).serving == "v0002"


def test_a_forced_version_that_never_served_does_not_clear_its_failure(app):
    app.log(rated(30))
    examples_break(app)
    assert app.optimize(budget=100, force=True, publish=False).version == "v0001"
    app.log(rated(1, skip=30))
    assert app.optimize().serving is None


def test_a_small_tenant_is_not_given_up_for_a_large_ones_gain(app):
    app.log(rated(7, tenant="large") + rated(8, skip=10, topics=["pin"], tenant="small", system="Small."))
    app.endpoint.reply = lambda request: (
        ("pin" if len(request["messages"]) == 2 else "derailed") if "Small." in str(request) else copycat(request)
    )
    summary = app.optimize(budget=200)
    assert (summary.gate.gain.mean > 0.5, summary.serving) == (True, None)


def test_an_endpoint_that_rejects_every_replay_stops_the_run_and_nothing_is_kept(app, cli):
    app.log(rated(8, metadata=TOOLS) + corrected("pin", 24, "security", skip=8, metadata=TOOLS))
    app.endpoint.reply = lambda request: REJECTION if "tools" in request else copycat(request)
    with pytest.raises(ModelError, match="tools are not enabled"):
        app.optimize(budget=100)
    for view in ("utilities", "failure_clusters", "versions", "contexts"):
        assert app.sql(f"from {view}") == [], view
    assert stored_versions(app.workspace) == []
    [failed] = (check for check in json.loads(cli("doctor", "--json").out)["checks"] if not check["ok"])
    assert (failed["name"], "tools are not enabled" in failed["message"]) == ("target", True)


def test_the_rejected_requests_of_one_task_leave_no_utility_and_no_tried_cluster(app):
    odd = app.log(
        rated(10, task="odd", metadata=TOOLS) + corrected("pin", 24, "x", skip=10, task="odd", metadata=TOOLS)
    )
    app.log(rated(30))
    app.endpoint.reply = lambda request: REJECTION if "tools" in request else copycat(request)
    summary = app.optimize(budget=150)
    measured = {name for (name,) in app.sql("select interaction_id from utilities")}
    assert (summary.status, summary.scorer, measured & set(odd)) == ("published", "replay", set())
    assert app.sql("from failure_clusters") == []


def test_what_is_rejected_while_a_version_is_written_is_not_in_it(app, monkeypatch, tmp_path):
    app.log(rated(1))
    app.optimize()
    [(name,)] = app.sql("select id from contexts where response = 'pin'")
    app.log(rated(1, skip=1, topics=["cards"]))
    store, write = tasks.store, artifacts.write_artifact

    def reject():
        with open_review(app.workspace) as session:
            decide(session, [name], "rejected")
        with review_run(app.workspace):
            pass

    def rejecting(run, *arguments, **options):
        monkeypatch.setattr(
            artifacts,
            "write_artifact",
            lambda *given, **options: (reject(), write(*given, **options))[1],
        )
        return store(run, *arguments, **options)

    monkeypatch.setattr(tasks, "store", rejecting)
    assert app.optimize().contexts == {"example": 4}
    with afterword.load(shutil.copytree(app.workspace.artifacts / "v0002", tmp_path / "copy"), strict=True) as aw:
        assert "pin" not in [context.response for context in aw.compose("I forgot my PIN").contexts]


def test_without_calls_agreement_is_set_beside_plain_similarity_and_is_no_gain(app):
    wrong = [{**row, "response": list(TOPICS)[number % 4]} for number, row in enumerate(rated(10, skip=30))]
    app.log(wrong + rated(30))
    summary = app.optimize(budget=0)
    [(gain, ours, plain)] = app.sql("select gain, agreement, similarity_agreement from versions")
    assert (summary.gate.gain, gain, ours, 0.5 < plain < 1) == (None, None, 1, True)
    assert "gain" not in "\n".join(line for line in summary.lines() if not line.startswith("Report"))
    assert f"{plain:.2f} by plain similarity" in summary.report.read_text()


@pytest.mark.parametrize("refused", [False, True])
def test_versions_of_earlier_sharing_rules_keep_only_what_was_reviewed(app, cli, refused):
    cli("review", "add", "--text", "Do you open on Sundays?", "--response", "Never.")
    for topic in ("cards", "pin"):
        app.log(rated(3, topics=[topic]))
        app.optimize()
    for path in app.workspace.artifacts.glob("v*/manifest.json"):
        path.write_text(json.dumps({k: v for k, v in json.loads(path.read_text()).items() if k != "sharing"}))
    if refused:
        app.endpoint.reply = lambda request: "no" if "pin" in str(request["messages"][:-1]) else "pin"
    summary = app.optimize(budget=50 * refused)
    assert (summary.cleaned, summary.serving) == (["v0001", "v0002"], "v0002" if refused else "v0003")
    for version in summary.cleaned:
        assert [context.response for context in version_contexts(app.workspace, version)[1].values()] == ["Never."]
    assert (app.answer("I forgot my PIN") == "pin") != refused
    assert (app.optimize().status, app.optimize().cleaned) == ("unchanged", [])
