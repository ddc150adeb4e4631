"""Messages that are already in chat shape skip the decoder."""

import random

from afterword.serving.messages import in_chat_shape, is_plain_chat

CALL = {"id": "c1", "type": "function", "function": {"name": "look", "arguments": '{"a": 1}'}}
TEXTS = ["Hi", " padded\n", "", None, "<think>hm</think>Yes", '[{"type": "text", "text": "x"}]', "user: a\nai: b"]
EXTRAS = {"assistant": {"tool_calls": [CALL]}, "tool": {"tool_call_id": "c1"}, "user": {"name": "ann"}, "system": {}}


def test_a_chat_that_skips_the_decoder_is_one_that_it_would_not_change():
    chance, skipped = random.Random(1), 0
    for _ in range(2000):
        roles = chance.choices(list(EXTRAS), k=chance.randrange(1, 4))
        chat = [{"role": role, "content": chance.choice(TEXTS)} | chance.choice([{}, EXTRAS[role]]) for role in roles]
        if is_plain_chat(chat):
            skipped += 1
            assert in_chat_shape(tuple(chat)) == chat
    assert skipped > 200
