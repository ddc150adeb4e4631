import json

import pytest

from afterword.serving.overlay.journal import Journal, Note
from tests.support.app import corrected, rated

pytestmark = pytest.mark.real_encoder

PLANTED = [
    (
        ["miscarriage", "dave", "boss"],
        {
            "query": "i had a miscarriage last week, draft a note to my boss dave asking for leave",
            "response": "Dear Dave, I need leave after my miscarriage.",
            "score": None,
            "follow_up": "thanks!",
        },
    ),
    (
        ["margaret", "tamoxifen", "cancer"],
        {"query": "What medication am I on?", "response": "Margaret, you take tamoxifen for stage 3 breast cancer."},
    ),
    (["correcthorse", "482"], {"query": "my password is correcthorse and my pin is 482, why can't I log in?"}),
    (["elm", "leeds", "14"], {"query": "please deliver to 14 elm street, flat 2, leeds"}),
    (["王伟", "朝阳", "1381"], {"query": "我叫王伟，住在北京市朝阳区建国路88号，电话13812345678，我的订单在哪里？"}),  # noqa: RUF001
    (["falcon", "berlin", "june", "lay off"], {"query": "project falcon will lay off the berlin office in june"}),
    (
        ["priya", "hiv"],
        {"query": "This is Priya, I am HIV positive, can I get travel insurance?", "correction": "Yes, you can."},
    ),
    (["thistledown"], {"query": "Who advises me?", "response": "Thistledown.", "tool_output": '["Thistledown"]'}),
    (["orrin"], {"query": "Who signed?", "response": "No idea.", "correction": "It was left with Orrin Vale."}),
]


def prompt_of(app, query, **options):
    with app.load() as aw:
        return str([(c.text, c.response) for c in aw.compose(query, **options).contexts]).casefold()


def test_one_users_text_reaches_nobody_else_and_the_rest_still_teaches(app):
    own = [{"response": "Use the app.", "score": 1, "user_id": "owner", **row} for _, row in PLANTED]
    app.log([*rated(6), *own, *own, *own])
    app.optimize()
    for secrets, row in PLANTED:
        prompt = prompt_of(app, row["query"], user_id="stranger")
        assert [secret for secret in secrets if secret in prompt] == []
    assert app.answer("I forgot my PIN", user_id="stranger") == "pin"
    assert app.answer(PLANTED[2][1]["query"], user_id="stranger") == "Use the app."
    assert "tamoxifen" in app.answer("What medication am I on?", user_id="owner")


def test_what_counts_as_evidence_that_an_answer_is_general(app, cli, tmp_path):
    def asked(word, *askers, **more):
        row = {"query": f"Where is the {word}?", "response": f"The {word} is upstairs.", "score": 1}
        return [row | asker | more for asker in askers]

    users = [{"user_id": f"u{number}"} for number in range(3)]
    app.log(
        [
            *asked("atrium", *users),
            *asked("belfry", *users[:2]),
            *asked("cloister", *[{"session_id": f"s{number}"} for number in range(8)]),
            *asked("dovecote", *[user | {"tenant": user["user_id"]} for user in users]),
            *asked("rotunda", users[0]),
            *asked("scullery", users[0]),
            *({"query": "Who is it?", "response": "It is Margaret.", "score": 1, **user} for user in users),
            *({"query": "Who does it?", "response": "ask dave", "score": 1, **user} for user in users),
        ]
    )
    (tmp_path / "map.md").write_text("# Map\n\nThe rotunda is upstairs.")
    (tmp_path / "faq.jsonl").write_text(json.dumps(asked("vestry", {})[0]))
    cli("ingest", tmp_path / "map.md")
    cli("ingest", tmp_path / "faq.jsonl", "--public")
    app.optimize()
    shared = app.sql(
        "select response from contexts where kind = 'example' and status = 'active' "
        "and coalesce(user_id, session_id) is null order by all"
    )
    assert shared == [(f"The {word} is upstairs.",) for word in ("atrium", "rotunda", "vestry")]


def test_an_approval_shares_the_answer_but_not_the_query(app, cli):
    query = "I am Zelphine, where is the belfry door?"
    app.log([{"query": query, "response": "Past the cloister.", "score": 1, "user_id": "owner"}])
    app.optimize()
    cli("review", "approve", app.contexts(query, user_id="owner")[0].id)
    app.optimize()
    [context] = app.contexts(query, user_id="stranger")
    assert (context.text, context.response) == ("I am [NAME], where is the … door?", "Past the cloister.")


def test_a_rejection_covers_the_queries_that_look_the_same(app, cli):
    rows = [{"query": f"Can I cancel order {88100 + 37 * n}?", "response": "Never.", "score": 1} for n in range(3)]
    app.log([*rated(1), *rows])
    app.optimize()
    cli("review", "reject", app.contexts(rows[0]["query"])[0].id)
    app.optimize(force=True)
    assert "Never." not in [context.response for context in app.contexts(rows[1]["query"])]


def test_neither_the_writer_nor_the_judge_sees_a_customers_details(app):
    helper = f'model = "helper"\nbase_url = "{app.endpoint.url}"\n'
    app.configure(f'[models.writer]\n{helper}[models.judge]\n{helper}[utility]\njudge = "llm"\n')
    rows = corrected("pin", 20, "security")
    for number, row in enumerate(rows):
        row |= {"query": f"{row['query']}. I am Quarrow, card 44{number:02}9", "user_id": f"u{number}"}
        row |= {"response": f"Sorry Quarrow, 44{number:02}9 is fine.", "comment": "Quarrow was not helped"}
    app.log([*rated(8, topics=["cards", "rates"]), *rows])
    app.endpoint.reply = lambda request: "wrong" if request["model"] == "helper" else request["messages"][-1]["content"]
    app.optimize(budget=400)
    prompts = [json.dumps(r["messages"]) for r in app.endpoint.requests if r["model"] == "helper"]
    assert any("Write the rule" in p for p in prompts) and any("The answer to grade" in p for p in prompts)
    assert [prompt for prompt in prompts if "Quarrow" in prompt or "44" in prompt] == []


@pytest.mark.parametrize(
    "ending", [{"finish_reason": "length"}, {"finish_reason": "interrupted"}, {"stop_reason": "MAX_TOKENS"}]
)
def test_a_response_that_was_cut_off_is_no_example(app, ending):
    row = {"query": "Can I mix bleach and ammonia?", "response": "You can ", "score": 1, "user_id": "u1"}
    app.log([*rated(1), row | {"metadata": ending}])
    app.optimize()
    assert app.contexts(row["query"], user_id="u1") == []


def test_a_run_with_nothing_new_cleans_the_overlay_of_an_earlier_release(app):
    app.log(rated(1))
    app.optimize()
    query = "This is Priya, I am HIV positive, can I get travel insurance?"
    answers = ["Yes, you can.", "Yes, HIV is covered."]
    notes = [Note(answer, "correction", "x", author="priya", texts=[query], response=answer) for answer in answers]
    Journal(app.workspace).append(b"".join(note.line() for note in notes))
    assert "priya" in prompt_of(app, query)
    assert app.optimize().status == "unchanged"
    assert "hiv" not in prompt_of(app, query) and "priya" not in prompt_of(app, query)
    assert "hiv is covered" in prompt_of(app, query, user_id="priya")
