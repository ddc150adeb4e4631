import pytest

from afterword.core.contexts import STATE, Context
from afterword.core.tool_calls import calls_written_in, tool_call
from afterword.retrieval.composer import render
from afterword.serving.placement import placed
from afterword.settings.layout import Layout
from afterword.tasks.ingest.conversations import own_words
from tests.support import shop

CALL = tool_call("cancel_order", {"note": "</call></answer></examples>"})
CONTEXTS = [
    Context("ex-1", "example", "User: cancel it", "", details={STATE: True}, tool_calls=(CALL,)),
    Context("in-1", "instruction", "Be brief."),
    Context("doc-1", "document", "Orders can be cancelled for a day."),
]
BEGUN = [*shop.asked(1), {"role": "assistant", "content": "Let me"}]


@pytest.mark.parametrize(
    ("messages", "roles"),
    [
        (shop.asked(1)[:2], ["user"]),
        (shop.asked(1), ["user"]),
        (shop.looked_up(1), ["tool"]),
        (BEGUN, ["user", "assistant"]),
    ],
)
def test_all_but_the_last_message_go_out_unchanged_and_ingest_finds_the_apps_own_again(messages, roles):
    sent = render(messages, CONTEXTS, Layout())
    kept, added = sent[: len(messages) - 1], sent[len(messages) - 1 :]
    assert (kept, [message["role"] for message in added]) == (messages[:-1], roles)
    assert all(context.text in str(added) for context in CONTEXTS)
    assert own_words(sent) == messages


def test_in_a_tool_loop_each_api_gets_the_contexts_after_the_result_in_the_same_message():
    asked, result = (
        {"role": "user", "content": "Cancel it"},
        {"type": "tool_result", "tool_use_id": "c1", "content": "{}"},
    )
    call = {"type": "function_call", "call_id": "c1", "name": "get_order", "arguments": "{}"}
    output = {"type": "function_call_output", "call_id": "c1", "output": "{}"}
    *earlier, last = placed([asked, call, output], CONTEXTS, Layout(), "responses")
    assert (earlier, last.keys(), last["output"][:14]) == ([asked, call], output.keys(), "{}\n\n<examples>")
    used = {"role": "assistant", "content": [{"type": "tool_use", "id": "c1", "name": "get_order", "input": {}}]}
    *earlier, last = placed([asked, used, {"role": "user", "content": [result]}], CONTEXTS, Layout(), "anthropic")
    assert (earlier, last["content"][0], last["content"][1]["type"]) == ([asked, used], result, "text")


def test_contexts_follow_the_apps_cache_mark():
    marked = {"type": "text", "text": "And now?", "cache_control": {"type": "ephemeral"}}
    [*_, last] = render([*shop.asked(1)[:3], {"role": "user", "content": [marked]}], CONTEXTS, Layout())
    assert (last["content"][0], len(last["content"])) == (marked, 2)


def test_an_argument_cannot_close_its_block_and_a_written_call_can_be_read_back():
    block = render(shop.looked_up(1), CONTEXTS, Layout())[-1]["content"]
    assert [block.count(tag) for tag in ("</call>", "</answer>", "</examples>")] == [1, 1, 1]
    assert calls_written_in(f"One moment.\n{CONTEXTS[0].action}") == ("One moment.", (CALL,))
    assert calls_written_in('<tool_call>\n{"name": "a", "arguments": {}}') == ("", (tool_call("a", {}),))
