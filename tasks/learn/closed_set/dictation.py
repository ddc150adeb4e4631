"""Instructions that dictate the one answer which a cluster of failures shares."""

from collections import Counter
from collections.abc import Sequence

from afterword.core.steps import Step

_MOST_CHARACTERS = 500
_SHARED_BY = 0.6


def shared_answer(failures: Sequence[Step]) -> str | None:
    """The one right answer that most of the failures have, if there is one."""
    answers = Counter(
        step.good.text.strip() for step in failures if step.good.text and not step.good.tool_calls
    ).most_common(1)
    return answers[0][0] if answers and answers[0][1] >= max(2, _SHARED_BY * len(failures)) else None


def dictations(answer: str) -> list[tuple[str, bool]]:
    """The plainest rules for a shared answer, each with whether it is to keep contradicting examples out.

    Retrieval, not their wording, keeps them to the right queries. Some models follow examples before any rule, and
    with no example before them, repeat the first wording whole.
    """
    wordings = [(f'Reply with exactly: "{answer}"', False), (f'Answer with only these words: "{answer}"', True)]
    return wordings if len(answer) <= _MOST_CHARACTERS else []
