"""A small support desk, for the serving tests."""

import json

from afterword.core.contexts import Context

CARD = Context("card", "example", "Where is my card?", "It is in the post.", ("i1",))
PIN = Context("pin", "example", "How do I change my PIN?", "At any cash machine.", ("i2",))
RULE = Context("rule", "instruction", "For a late card, give the delivery time.", sources=("i3",))
FEES = Context("fees", "document", "Cards are delivered within five working days.", sources=("handbook",))
DESK = [CARD, PIN, RULE, FEES]


def events(workspace, kind=None):
    lines = [line for path in sorted(workspace.inbox.glob("*.jsonl")) for line in path.read_bytes().splitlines()]
    return [event for event in map(json.loads, lines) if kind in (None, event["event"])]


def answers(prompt):
    return [context.response for context in prompt.contexts if context.kind == "example"]


def correct(aw, query, correction, *, trusted=True, **asker):
    interaction = aw.record(aw.compose(query, **asker), "A wrong answer.")
    aw.feedback(interaction, score=0, correction=correction, trusted=trusted)
    return interaction
