"""A shop's agent, its tools and its model-written episodes. It must look an order up, and then cancel it."""

import json

from tests.support.app import queries
from tests.support.fake_endpoint import completion

SYSTEM = "You serve the customers of a card shop. Cancel an order when its customer asks you to."
TOOLS = [
    {"type": "function", "function": {"name": name, "parameters": {"type": "object", "properties": {"order_id": {}}}}}
    for name in ("get_order", "cancel_order")
]
EXCUSE, DONE = "I am unable to change your order.", "Your order {} is cancelled."


def order_of(number):
    return f"ZK{48213 + 37 * number}"


def calling(name, order, call_id="c1"):
    function = {"name": name, "arguments": json.dumps({"order_id": order})}
    return {
        "role": "assistant",
        "content": None,
        "tool_calls": [{"id": call_id, "type": "function", "function": function}],
    }


def result(value, call_id="c1"):
    return {"role": "tool", "tool_call_id": call_id, "content": value if isinstance(value, str) else json.dumps(value)}


def asked(number):
    """Up to the first call."""
    return [
        {"role": "system", "content": SYSTEM},
        {"role": "user", "content": f"{queries('cards', 90)[number % 90]}, so cancel it"},
        {"role": "assistant", "content": "What is the number of your order?"},
        {"role": "user", "content": f"It is {order_of(number)}"},
    ]


def looked_up(number):
    order = order_of(number)
    record = {"order_id": order, "status": "open", "customer": {"name": f"Ximena Quill{'abc'[number % 3]}r", "age": 61}}
    return [*asked(number), calling("get_order", order), result(record)]


def cancelled(number):
    order = order_of(number)
    return [*looked_up(number), calling("cancel_order", order, "c2"), result({"order_id": order, "ok": True}, "c2")]


def episode(number, *, succeeds):
    ending = [{"role": "assistant", "content": DONE.format(order_of(number)) if succeeds else EXCUSE}]
    thanks = [
        {"role": "user", "content": "Thank you so much for your help!"},
        {"role": "assistant", "content": "Goodbye."},
    ]
    messages = [*(cancelled if succeeds else looked_up)(number), *ending, *thanks]
    return {"messages": messages, "score": int(succeeds), "user_id": f"u{number}", "session_id": f"s{number}"}


def episodes(successes, failures, *, start=0):
    """Mixed evenly."""
    total = successes + failures
    return [episode(start + n, succeeds=(n + 1) * failures // total == n * failures // total) for n in range(total)]


def next_action(request, *, heeds):
    """A target that gives up after the look-up, unless `heeds` finds `cancel_order` in what was added."""
    messages = request["messages"]
    own = [call["function"]["name"] for message in messages for call in message.get("tool_calls") or ()]
    order = len(messages) > 3 and messages[3]["content"].rpartition("</examples>")[2].partition("It is ")[2][:7]
    if not order:
        return "What is the number of your order?"
    if "cancel_order" in own:
        return (
            "Goodbye." if any("Thank you" in (m["content"] or "")[-40:] for m in messages[8:]) else DONE.format(order)
        )
    if own and "cancel_order" not in heeds(messages[-1]["content"]):
        return EXCUSE
    return completion(
        None, "tool_calls", tool_calls=calling("cancel_order" if own else "get_order", order)["tool_calls"]
    )


ENVIRONMENT = """
import json
from tests.support.shop import TOOLS, result

def play(agent, episode):
    messages = episode["messages"]
    messages += [agent(messages, TOOLS), {"role": "user", "content": "It is ZK11111"}]
    while (action := agent(messages, TOOLS)).get("tool_calls"):
        [call] = action["tool_calls"]
        if call["function"]["name"] == "cancel_order":
            return json.loads(call["function"]["arguments"]) == {"order_id": "ZK11111"}
        messages += [action, result({"order_id": "ZK11111", "status": "open"}, call["id"])]
    return 0
"""
