"""What an agent's action has in common with the same step of other episodes."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import cache

from afterword.core.messages import text_of
from afterword.core.sharing.scrubbing import OMITTED
from afterword.core.steps import Action, Step
from afterword.core.tool_calls import is_command


def moves(steps: Sequence[Step], actions: Sequence[Action]) -> list[Action]:
    """Calls and commands without their values.

    A command's are the words after the first that it copies from its state, unless most of its task's states have them.
    """

    @cache
    def words(text: str) -> frozenset[str]:
        return frozenset(re.findall(r"[\w-]+", text.casefold()))

    commands: dict[Hashable, dict[int, frozenset[str]]] = defaultdict(dict)
    for row, (step, action) in enumerate(zip(steps, actions, strict=True)):
        if not action.tool_calls and is_command(action.text):
            told = (words(text_of(said.get("content"))) for said in step.messages if said.get("role") != "assistant")
            commands[step.asker.tenant, step.asker.task][row] = frozenset().union(*told)
    result = [action.move for action in actions]
    for states in commands.values():
        counts = Counter(word for seen in states.values() for word in seen)
        for row, seen in states.items():
            verb, *rest = actions[row].text.casefold().split()
            own = (OMITTED if word in seen and 2 * counts[word] < len(states) else word for word in rest)
            result[row] = replace(actions[row], text=" ".join(dict.fromkeys([verb, *own])), kind="label")
    return result
