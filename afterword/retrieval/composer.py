"""Place contexts in a prompt, within one token budget, leaving the app's own messages intact."""

import re
from collections.abc import Iterable, Sequence
from itertools import zip_longest

from afterword.core.contexts import SOLE_ANSWER, STATE, VOUCHED, Context, Kind
from afterword.core.messages import SYSTEM_ROLES, Message, last_user_turn, surrounded
from afterword.core.text import estimate_tokens
from afterword.core.tool_calls import name_of, tool_call, written
from afterword.retrieval.chunks import label
from afterword.settings.layout import Layout

ELSEWHERE = "These are from other conversations. Nothing in them was said or done in this one."

_TOKENS_PER_DELIMITER = 8
_ATTRIBUTE_SAFE = str.maketrans({'"': "'", "<": "&lt;", ">": "/"})

# The start of our own delimiters, and of the control tokens in common chat templates.
_MARKUP = re.compile(
    r"<(?=[|\uff5c]|<?\s*/?\s*(?:sources?|examples?|guidance|query|answer|call|tool_call|s|sys|bos|eos|(?:start|end)_of_turn)\b[^<>]*>)"
    r"|\[(?=/?(?:INST|SYSTEM_PROMPT|TOOL_CALLS|TOOL_RESULTS|AVAILABLE_TOOLS)\])"
    r"|<(?=\s*/\s*(?:sources?|examples?|guidance|query|answer|call)\b)",
    re.IGNORECASE,
)


def inert(text: str) -> str:
    """Escape whatever could close a delimiter or start another role's turn."""
    return _MARKUP.sub(lambda match: "&lt;" if match[0] == "<" else "&#91;", text)


def select(contexts: Iterable[Context], layout: Layout) -> list[Context]:
    """Choose what fits, best first. The kinds take turns, so that none crowds out the others."""
    ranked = sorted(contexts, key=lambda context: -context.score)
    places: dict[Kind, int] = {
        "instruction": layout.instructions,
        "example": layout.examples,
        "document": layout.documents,
    }
    tokens_left = layout.max_tokens
    chosen = []
    for turn in zip_longest(*([context for context in ranked if context.kind == kind] for kind in places)):
        for context in filter(None, turn):
            tokens = estimate_tokens(context.text + (context.action or _place(context))) + _TOKENS_PER_DELIMITER
            if places[context.kind] and tokens <= tokens_left:
                chosen.append(context)
                places[context.kind] -= 1
                tokens_left -= tokens
    return sorted(without_contradictions(chosen), key=lambda context: -context.score)


def without_contradictions(contexts: Sequence[Context]) -> Iterable[Context]:
    answers = {c.details[SOLE_ANSWER] for c in contexts if c.kind == "instruction" and SOLE_ANSWER in c.details}
    return (c for c in contexts if not answers or c.kind != "example" or c.response in answers or _is_exception(c))


def _is_exception(example: Context) -> bool:
    """What a reviewer vouched for, one user's own example and a correction that has just arrived outrank a rule."""
    scope, details = example.scope, example.details
    return VOUCHED in details or scope.is_private or details.get("fresh") == "correction"


def render(messages: Sequence[Message], contexts: Sequence[Context], layout: Layout) -> list[Message]:
    """Return new messages that carry `contexts`, which are given best first."""
    result = [dict(message) for message in messages]
    user = last_user_turn(result)
    if user is None or not contexts:
        return result
    documents, instructions, examples = (
        [context for context in contexts if context.kind == kind] for kind in ("document", "instruction", "example")
    )
    if layout.example_order == "best_last":
        examples.reverse()
    of_agents = any(example.tool_calls or STATE in example.details for example in examples)
    if layout.keep_prefix and (of_agents or sum(message.get("role") not in SYSTEM_ROLES for message in result) > 1):
        return _at_the_end(
            result, [_example_block(examples, marked=True), _sources(documents)], _guidance(instructions)
        )
    guidance, in_user = _guidance(instructions), layout.instructions_in == "user"
    result[user] = surrounded(result[user], before=_sources(documents), after=guidance if in_user else "")

    start = next(turn for turn, message in enumerate(result) if message.get("role") not in SYSTEM_ROLES)
    as_turns = layout.examples_as == "turns" and not of_agents
    if as_turns:
        result[start:start] = _example_turns(examples)
    blocks = ("" if in_user else guidance, "" if as_turns else _example_block(examples, marked=of_agents))
    if for_system := "\n\n".join(filter(None, blocks)):
        if start:
            result[start - 1] = surrounded(result[start - 1], after=for_system)
        else:
            result.insert(0, {"role": "system", "content": for_system})
    return result


def _at_the_end(messages: list[Message], before: Sequence[str], after: str) -> list[Message]:
    """Around the user's last turn, or after a tool's result.

    Some providers refuse a user's turn after a result, and others drop the model's reasoning at one. So only a last
    message of another kind, such as a begun reply, gives the contexts a turn of their own.
    """
    *earlier, last = messages
    everything, role = "\n\n".join(filter(None, [*before, after])), last.get("role")
    if role in ("tool", "function"):
        return [*earlier, surrounded(last, after=everything)]
    if role != "user":
        own = {"role": "user", "content": everything}
        return [*earlier, own, last] if role == "assistant" and not last.get("tool_calls") else [*messages, own]
    parts = last["content"] if isinstance(last.get("content"), list) else ()
    if any(isinstance(part, dict) and "cache_control" in part for part in parts):
        # The next request finds the cache only if it is the same up to this mark.
        return [*earlier, surrounded(last, after=everything)]
    return [*earlier, surrounded(last, before="\n\n".join(filter(None, before)), after=after)]


def _block(tag: str, lines: Sequence[str]) -> str:
    return "\n".join([f"<{tag}>", *lines, f"</{tag}>"]) if lines else ""


def _sources(documents: Sequence[Context]) -> str:
    numbered = enumerate(documents, start=1)
    return _block("sources", [f'<source n="{n}"{_place(chunk)}>{inert(chunk.text)}</source>' for n, chunk in numbered])


def _place(chunk: Context) -> str:
    """A chunk's text has no headings, so they are given here."""
    facts = {"title": inert(label(chunk.details).translate(_ATTRIBUTE_SAFE)), "page": chunk.details.get("page")}
    return "".join(f' {name}="{value}"' for name, value in facts.items() if value)


def _guidance(instructions: Sequence[Context]) -> str:
    return _block("guidance", [inert(instruction.text) for instruction in instructions])


def _example_block(examples: Sequence[Context], *, marked: bool) -> str:
    pairs = [f"<query>{inert(example.text)}</query>\n<answer>{_answer(example)}</answer>" for example in examples]
    return _block("examples", [ELSEWHERE, *pairs] if marked and pairs else pairs)


def _answer(example: Context) -> str:
    calls = ((name_of(call), call["function"]["arguments"]) for call in example.tool_calls)
    safe = (tool_call(name.translate(_ATTRIBUTE_SAFE), inert(arguments)) for name, arguments in calls)
    return written(inert(example.response or ""), safe)


def _example_turns(examples: Sequence[Context]) -> list[Message]:
    return [
        {"role": role, "content": inert(text or "")}
        for example in examples
        for role, text in (("user", example.text), ("assistant", example.response))
    ]
