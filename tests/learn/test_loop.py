import json

import pytest

import afterword
from afterword.core.errors import ModelError
from afterword.settings.models import EncoderSettings
from afterword.tasks.models.embedder import warn_of_language
from tests.support.app import corrected, queries, rated
from tests.support.fake_endpoint import Raw, copycat
from tests.support.servers import free_port


@pytest.mark.real_encoder
def test_a_correction_reaches_the_next_prompt_for_a_paraphrase_through_the_artifact(app):
    with afterword.load(app.workspace.root) as aw:
        asked = aw.record(aw.compose("How long does a refund take?", user_id="u1"), "Refunds are instant.")
        aw.feedback(asked, score=0, correction="Refunds take five working days.", trusted=True)
    summary = app.optimize()
    (app.workspace.root / "overlay" / "notes.jsonl").unlink()

    with afterword.load(app.workspace.root) as aw:
        prompt = aw.compose("When will I get my money back?", user_id="u2")

    assert (summary.status, prompt.version) == ("published", "v0001")
    assert [(c.response, c.sources) for c in prompt.contexts] == [("Refunds take five working days.", (asked,))]
    assert {"role": "assistant", "content": "Refunds take five working days."} in prompt.messages


@pytest.mark.fast
def test_budget_zero_makes_no_call_and_labels_the_version_unverified(app):
    app.log(rated(30))
    summary = app.optimize(budget=0)
    assert app.endpoint.requests == []
    assert (summary.status, summary.gate.verdict, summary.gate.method) == (
        "published",
        "unverified",
        "retrieval agreement",
    )


@pytest.mark.parametrize("budget", [1, 7, 60, 150])
def test_a_run_never_makes_more_calls_than_its_budget(app, budget):
    app.log(rated(25) + corrected("pin", 12, "security", skip=25))
    summary = app.optimize(budget=budget)
    assert summary.status == "published"
    assert len(app.endpoint.requests) == summary.calls <= budget


@pytest.mark.fast
def test_a_run_with_nothing_new_makes_no_call_and_publishes_nothing(app):
    app.log(rated(30))
    app.optimize(budget=100)
    app.endpoint.requests.clear()
    summary = app.optimize(budget=100)
    assert (summary.status, summary.serving, app.endpoint.requests) == ("unchanged", "v0001", [])


def test_a_larger_budget_takes_up_the_same_log_again(app):
    app.log(rated(10))
    app.optimize(budget=0)
    assert app.optimize(budget=60).measured > 0


def test_an_outage_keeps_the_serving_version_and_no_call_is_paid_twice(app):
    app.log(rated(5))
    app.optimize()
    app.log(rated(25, skip=5))
    app.endpoint.reply = lambda request: copycat(request) if len(app.endpoint.requests) <= 30 else Raw(503, {})
    with pytest.raises(ModelError, match="HTTP 503"):
        app.optimize(budget=150)
    answered = {json.dumps(r) for r in app.endpoint.requests[:25] if "prompt_logprobs" not in r}
    assert app.contexts("I forgot my PIN")
    assert (app.workspace.artifacts / "CURRENT").read_text().strip() == "v0001"

    app.endpoint.requests.clear()
    app.endpoint.reply = copycat
    assert app.optimize(budget=150).version == "v0002"
    assert answered and not answered & {json.dumps(request) for request in app.endpoint.requests}


def test_an_unreachable_endpoint_names_cause_and_remedy(app):
    app.log(rated(10))
    app.endpoint.url = f"http://127.0.0.1:{free_port()}/v1"
    app.configure()
    with pytest.raises(ModelError, match=r"(?s)Cannot reach .*base_url"):
        app.optimize(budget=50)
    assert app.sql("select status from runs where command = 'optimize'") == [("failed",)]


def test_the_daily_cap_stops_calls_and_says_so(app):
    app.configure("[optimize]\ndaily_calls = 20\n")
    app.log(rated(30))
    summary = app.optimize(budget=200)
    assert len(app.endpoint.requests) == 20
    assert summary.status == "published"
    assert "daily cap" in "\n".join(summary.lines())


def test_a_damaged_serving_artifact_is_replaced_by_the_next_run(app):
    app.log(rated(3))
    app.optimize()
    (app.workspace.artifacts / "v0001" / "examples" / "vectors.faiss").write_bytes(b"broken")
    assert app.optimize().serving == "v0002"
    assert app.answer("I forgot my PIN") == "pin"


def test_a_log_without_feedback_says_what_is_missing(app):
    app.log([{"query": query, "response": "cards"} for query in queries("cards", 5)])
    summary = app.optimize(budget=50)
    assert (summary.status, summary.serving) == ("nothing to learn", None)
    assert "no interaction has a score" in summary.message


def test_an_all_bad_log_gives_a_reason_for_publishing_nothing(app):
    app.log(rated(10, score=0))
    summary = app.optimize(budget=50)
    assert (summary.status, summary.serving) == ("nothing to learn", None)
    assert "no good response" in summary.message


def test_five_rows_give_a_sound_unverified_artifact(app):
    app.log(rated(2)[:5])
    summary = app.optimize(budget=50)
    assert (summary.status, summary.gate.verdict, summary.contexts) == ("published", "unverified", {"example": 5})


def test_a_dry_run_calls_nothing_and_bounds_the_real_run(app, cli):
    app.log(rated(30))
    estimate = cli("optimize", "--dry-run", "--budget", 120, "--json").json
    assert app.endpoint.requests == []
    assert 0 < app.optimize(budget=120).calls <= estimate["calls"] <= 120


@pytest.mark.real_encoder
def test_changing_the_encoder_rebuilds_the_artifact(app):
    app.log(rated(3))
    app.optimize()
    app.configure('[encoder]\nquery_prefix = "query: "\n')
    assert app.optimize().version == "v0002"
    assert app.answer("I forgot my PIN") == "pin"


@pytest.mark.parametrize(("query", "warned"), [("ฉันลืมรหัสผ่าน", True), ("J'ai oublié mon code", False)])
def test_a_script_that_the_default_encoder_cannot_read_is_pointed_out(caplog, query, warned):
    warn_of_language(EncoderSettings(), [query, "I forgot my PIN"])
    warn_of_language(EncoderSettings(model="another"), [query])
    assert caplog.text.count("multilingual") == warned
