import pytest

from afterword.core.steps import Step

SYSTEM = {"role": "system", "content": "Be brief."}
EARLIER = [SYSTEM, {"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Hi"}]
QUERY, RESPONSE = {"role": "user", "content": "Where is my card?"}, {"role": "assistant", "content": "Posted."}


@pytest.mark.parametrize("logged", [EARLIER, [*EARLIER, QUERY], [*EARLIER, QUERY, RESPONSE]])
def test_a_replay_ends_with_the_query_wherever_the_logged_messages_end(logged):
    assert Step("1", QUERY["content"], history=logged).messages == [*EARLIER, QUERY]


def test_logged_messages_that_hold_only_the_system_prompt_keep_it():
    assert Step("1", QUERY["content"], history=[SYSTEM]).messages == [SYSTEM, QUERY]
