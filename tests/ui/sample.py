"""A model-written log with one of everything that the page shows, learned into two versions."""

from tests.support.app import corrected, rated

MARKUP = "</textarea></td><img src=x onerror=\"document.title='ran'\"><script>document.title='ran'</script>{{ 7 * 7 }}"
BALANCE, FEE, ORDER, CHEQUE = "What is my balance?", "What was the fee?", "Is my order paid?", "Can I pay by cheque?"
LONG_ANSWER = "Your balance is $812.40. " + "It was updated this morning. " * 30
CALL = {"id": "c1", "type": "function", "function": {"name": "find_order", "arguments": '{"number": 88231}'}}


def learn_sample(app):
    app.configure('[gate]\nmin_sessions = 5\n[kpis.resolved]\ndirection = "up"\nkind = "rate"\nmethod = "equal"\n')
    app.log(rated(2, topics=["cards", "pin"]) + corrected("rates", 1, "exchange", task="route"))
    app.log([{"id": "cheque", "query": CHEQUE, "response": "Yes, by post.", "score": 1, "user_id": "u3"}])
    app.optimize()
    maria = {"user_id": "maria-1", "session_id": "s1"}
    app.log(
        [
            {"id": "fee", "query": FEE, "response": "The fee on account 99120 was $14.75.", "score": 1},
            *[{"query": BALANCE, "response": LONG_ANSWER, "score": 1}] * 2,
            {
                "id": "call",
                "query": "Look up my order",
                "metadata": {"tool_calls": [CALL]},
                "tool_output": "paid",
                **maria,
            },
            {"id": "order", "query": ORDER, "response": "Hi Maria Okafor, order 88231 is paid.", "score": 1, **maria},
            {
                "id": MARKUP,
                "query": MARKUP,
                "response": MARKUP,
                "score": 1,
                "trusted": False,
                "user_id": MARKUP,
                "task": MARKUP,
            },
            {"id": "cheque", "query": "Another tenant's question", "response": "No.", "tenant": "acme"},
            *({**row, "session_id": f"s{n + 2}"} for n, row in enumerate(rated(12, topics=["loans"]))),
        ]
    )
    app.log([{"name": "resolved", "value": n % 2, "session_id": f"s{n}"} for n in range(1, 14)])
    app.optimize(budget=100)
    queries = {"balance": BALANCE, "fee": FEE, "order": ORDER, "cheque": CHEQUE, "markup": MARKUP}
    return {name: app.sql("select id from contexts where text = ?", text)[0][0] for name, text in queries.items()}
