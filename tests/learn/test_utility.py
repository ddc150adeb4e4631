import pytest

from tests.support.app import corrected, rated
from tests.support.fake_endpoint import copycat
from tests.support.servers import CHAT_MODEL

GAINS = """
    select c.response = i.response, avg(u.utility) from utilities as u
    join contexts as c on c.id = u.context_id join interactions as i on i.id = u.interaction_id
    where u.scorer = ? group by all
"""


@pytest.mark.real_encoder
def test_likelihood_with_a_real_model_favours_examples_with_the_right_answer(app):
    app.workspace.settings_file.write_text(f'[models.target]\nmodel = "{CHAT_MODEL}"\n[gate]\nmax_interactions = 1\n')
    app.log(rated(3))
    assert app.optimize(budget=40).scorer == "likelihood"
    gains = dict(app.sql(GAINS, "likelihood"))
    assert gains[True] > max(gains[False], 0)


@pytest.mark.real_encoder
def test_an_endpoint_that_cannot_score_is_measured_by_replay(app):
    app.endpoint.reply = lambda request: ["no idea", *(m["content"] for m in request["messages"][1::2])][-1]
    app.log(rated(3))
    assert app.optimize(budget=60).scorer == "replay"
    gains = dict(app.sql(GAINS, "replay"))
    assert gains[True] > 0 > gains[False]


def test_no_example_is_measured_on_its_own_interaction_or_a_duplicate(app):
    app.log(rated(3) + rated(3))
    app.optimize(budget=200)
    pairs = app.sql(
        "select c.text, i.query from utilities as u "
        "join contexts as c on c.id = u.context_id join interactions as i on i.id = u.interaction_id"
    )
    assert pairs and all(text != query for text, query in pairs)


@pytest.mark.real_encoder
def test_measurements_are_kept_until_the_target_changes(app):
    app.log(rated(1))
    assert app.optimize(budget=100).measured > 0
    assert app.optimize(budget=200).measured == 0
    settings = app.workspace.settings_file
    settings.write_text(settings.read_text().replace('"fake"', '"another"'))
    assert app.optimize(budget=200).measured > 0


@pytest.mark.real_encoder
def test_measurement_sinks_an_example_that_looks_right_but_derails_the_model(app):
    trap, asked = "I forgot my PIN #derail", "I forgot my PIN"
    app.endpoint.reply = lambda request: "cards" if "#derail" in str(request["messages"][:-1]) else copycat(request)
    app.log(
        [{"query": trap, "response": "pin", "score": 1}, *corrected("pin", 4, "pin", response="cards")], public=True
    )
    app.optimize(budget=0)
    assert trap in [context.text for context in app.contexts(asked)]
    app.optimize(budget=400)
    assert app.answer(asked) == "pin"
    assert trap not in [context.text for context in app.contexts(asked)]


def test_outcomes_of_served_prompts_are_credited_to_their_contexts(app):
    served = [{"id": "helpful", "kind": "example"}], [{"id": "harmful", "kind": "example"}]
    app.log(rated(2, contexts=served[0]) + rated(2, skip=2, score=0, response="oops", contexts=served[1]))
    app.optimize()
    utility = dict(app.sql("select context_id, avg(utility) from utilities where scorer = 'online' group by all"))
    assert utility["helpful"] > 0 > utility["harmful"]


def test_the_layout_that_answers_better_is_chosen_unless_the_settings_fix_it(app):
    app.endpoint.reply = lambda r: r["messages"][0]["content"].partition("<answer>")[2].partition("<")[0] or "no idea"
    app.configure('[composer]\nexamples_as = "turns"\n')
    app.log(rated(15))
    app.optimize(budget=700)
    app.configure()
    app.log(rated(15, skip=15))
    app.optimize(budget=900)
    assert app.sql("select tuning ->> '$.layout.examples_as' from versions") == [(None,), ("block",)]


def test_measuring_stops_where_retrieval_is_already_right(app):
    app.configure("[tuning]\nlayout = false\n[gate]\nmax_interactions = 20\n")
    app.log(rated(60), public=True)
    summary = app.optimize(budget=2000)
    assert summary.measured and summary.calls < 150
