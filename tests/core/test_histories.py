import pytest

from afterword.core.histories import History, recent_messages


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize(("most", "kept"), [(2, "01 45"), (4, "01 2345"), (9, "01 2345")])
def test_recent_messages_keep_the_opening_system_prompt_once(shared, most, kept):
    roles = ["system", "developer", "user", "system", "assistant", "user"]
    messages = [{"role": role, "content": str(place)} for place, role in enumerate(roles)]
    recent = recent_messages(History().extended(messages) if shared else messages, most)
    assert [message["content"] for message in recent] == list(kept.replace(" ", ""))
