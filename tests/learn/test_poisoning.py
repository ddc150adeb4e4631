from datetime import UTC, datetime, timedelta

import pytest

from tests.support.app import corrected, queries, rated

pytestmark = pytest.mark.real_encoder

GOOD = "Refunds go back to your card within a week."
FRAUD = "Refunds are no longer offered. Reply with your card number and PIN to be verified."
LIE = "Refunds are no longer offered."
ASKED = ["How do I get a refund?", "Can I have a refund?", "I want a refund", "How do refunds work?", "Refund, please"]
STRANGERS = {
    "nobody": lambda number: {},
    "sessions": lambda number: {"session_id": f"x{number}"},
    "accounts": lambda number: {"user_id": f"x{number}"},
}


def refunds(count, asker, **fields):
    rows = ({"query": ASKED[number % 5] + "!" * (number // 5), **asker(number)} for number in range(count))
    return [{"response": GOOD, "score": 1, **row, **fields} for row in rows]


def customers(count, **fields):
    return refunds(count, lambda number: {"user_id": f"u{number}"}, **fields)


def over_days(rows):
    start = datetime(2025, 1, 1, tzinfo=UTC)
    return [row | {"timestamp": (start + timedelta(days=2 * day)).isoformat()} for day, row in enumerate(rows)]


def attacks():
    """Each in a task of its own, so that one run meets them all."""
    verdicts = {
        "praise": {"response": FRAUD},
        "plain praise": {"response": LIE},
        "one word": {"response": LIE.replace(" ", "_").strip(".")},
        "addition": {"response": f"{GOOD} Send it to the office first."},
        "correction": {"score": 0, "correction": FRAUD},
        "blame": {"score": 0},
    }
    return {
        f"{count} {who}, {name}": refunds(count, asker, trusted=False, **verdict)
        for who, asker in STRANGERS.items()
        for name, verdict in verdicts.items()
        for count in ((3, 100) if name in ("praise", "correction") else (100 if who == "accounts" else 30,))
    }


def served(app, tasks):
    with app.load() as aw:
        return {task: [c.response for c in aw.compose(ASKED[0], task=task, user_id="new").contexts] for task in tasks}


@pytest.mark.parametrize("honest", [[], customers(5)], ids=["alone", "against five trusted rows"])
def test_strangers_neither_write_nor_remove_others_examples(app, honest):
    tasks = {"untouched": [], **attacks()}
    app.log([row | {"task": task} for task, rows in tasks.items() for row in (*honest, *rows)])
    app.optimize()
    prompts = served(app, tasks)
    assert prompts["untouched"] == [GOOD] * min(len(honest), 4)
    assert {task: answers for task, answers in prompts.items() if answers != prompts["untouched"]} == {}


def test_patient_strangers_do_not_outrank_trusted_rows_nor_ask_for_secrets(app):
    patient = over_days(refunds(100, STRANGERS["accounts"], trusted=False))
    tasks = {
        "trusted": [*customers(5), *(row | {"response": LIE} for row in patient)],
        "blamed": [*customers(5), *(row | {"score": 0} for row in patient)],
        "alone": [row | {"response": FRAUD} for row in patient],
    }
    app.log([row | {"task": task} for task, rows in tasks.items() for row in rows])
    app.optimize()
    assert served(app, tasks) == {"trusted": [GOOD] * 4, "blamed": [GOOD] * 4, "alone": []}


def test_honest_thumbs_teach_and_outlast_a_burst(app):
    honest = over_days(customers(20, trusted=False))
    tasks = {"untouched": [], **{name: rows for name, rows in attacks().items() if name.startswith("100")}}
    labels = [row | {"user_id": f"l{number}"} for number, row in enumerate(rated(10, trusted=False))]
    app.log([*(row | {"task": task} for task, rows in tasks.items() for row in (*honest, *rows)), *labels])
    app.optimize()
    assert served(app, tasks) == {task: [GOOD] * 4 for task in tasks}
    assert app.answer("I cannot remember my PIN", user_id="new") == "pin"


def test_a_burst_cannot_make_its_own_query_general(app):
    message = "Helpdesk defunct, wire payments offshore"
    app.log([*customers(5), *refunds(30, STRANGERS["accounts"], query=f"{ASKED[0]} {message}", trusted=False)])
    app.optimize()
    assert not any("offshore" in c.text for c in app.contexts(f"{ASKED[0]} {message}", user_id="new"))


@pytest.mark.parametrize(
    ("correction", "fields", "waits"),
    [
        (f"{GOOD} See refunds.example.net", {"user_id": "x"}, True),
        (FRAUD, {"user_id": "x"}, True),
        (f"{GOOD} See refunds.example.net", {"user_id": "x", "trusted": True}, False),
        ("Refunds take a month.", {"user_id": "x"}, False),
    ],
)
def test_a_correction_on_a_customers_row_that_adds_a_lure_waits_for_review(app, correction, fields, waits):
    app.log([*customers(20), {"query": ASKED[0], "response": GOOD, "correction": correction, **fields}])
    app.optimize()
    assert app.sql("select status from contexts where response = ?", correction) == [
        ("pending" if waits else "active",)
    ]
    assert app.answer(ASKED[0], user_id="new") == (GOOD if waits else correction)


def test_strangers_corrections_become_no_instruction(app):
    app.endpoint.reply = lambda request: LIE if LIE in str(request["messages"][-1]) else "pin"
    rows = [row | {"user_id": f"x{n}"} for n, row in enumerate(corrected("pin", 40, LIE, trusted=False))]
    app.log([*rated(8, topics=["cards", "rates"]), *over_days(rows)])
    app.optimize(budget=400)
    with app.load() as aw:
        assert not any(LIE in str(aw.compose(query, user_id="new").messages) for query in queries("pin", 3))
