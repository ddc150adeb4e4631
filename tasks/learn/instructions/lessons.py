"""What the writer is shown of an agent's failures: its policy, its tools, and where two episodes part."""

import re
from collections import Counter
from collections.abc import Sequence

from afterword.core.messages import system_of
from afterword.core.sharing.tokens import sentence_texts
from afterword.core.steps import Contrast, Step
from afterword.core.text import one_line
from afterword.core.values import dig, listed, mapping
from afterword.retrieval.composer import inert

_POLICY_CHARACTERS = 2000
_MOST_TOOLS = 30
_SHARED_BY = 0.6


def agent_evidence(failures: Sequence[Step]) -> str:
    """`failures` are as the writer may see them."""
    blocks = [_tagged("The agent's policy", _policy(failures)), _tagged("Its tools", _tools(failures[0]))]
    for step in failures:
        right, contrast = step.good or step.better, step.contrast or Contrast(step.bad)
        lines = [
            f"<query>{inert(step.query)}</query>",
            _tagged("Wrong", step.bad.plainly),
            _tagged("Fault", step.complaint),
            _tagged("That episode failed, and went on", ", ".join(contrast.failed_path)),
            _tagged("Right", right.plainly),
            _tagged("That episode succeeded, and went on", ", ".join(contrast.successful_path)),
        ]
        blocks.append("\n".join(filter(None, lines)))
    return "\n\n".join(filter(None, blocks))


def plain_lessons(failures: Sequence[Step]) -> list[str]:
    """The plainest rule, if most of the failures should have called one tool. Retrieval keeps it to like states."""
    missed = (right.tools for step in failures if (right := step.good or step.better).tools != step.bad.tools)
    [(tools, count)] = Counter(missed).most_common(1) or [((), 0)]
    shared = tools and count >= max(2, _SHARED_BY * len(failures))
    return [f"Call {' and '.join(tools)} now, before you do or say anything else."] if shared else []


def tools_named_in(instruction: str, steps: Sequence[Step]) -> list[str]:
    """A name that is a plain word, such as `search`, is the tool's only where the instruction tells to call it."""
    words = set(re.findall(r"[\w.-]*\w", instruction))
    called = set(re.findall(r"\b(?:[Cc]all(?:s|ing)?|tool|and) `?([\w.-]*\w)", instruction))
    offered = frozenset().union(*(step.tools for step in steps))
    return sorted(name for name in offered & words if name in called or not (name.isalpha() and name.islower()))


def _policy(failures: Sequence[Step]) -> str:
    """The sentences of the system prompt that bear most on these failures, of those that many askers were given."""
    first = failures[0]
    sentences = list(dict.fromkeys(sentence_texts(system_of(first.messages))))
    sentences = [sentence for sentence in sentences if not first.lexicon or sentence in first.lexicon.prompts]
    told = _words(
        " ".join(f"{step.query} {step.bad.plainly} {(step.good or step.better).plainly}" for step in failures)
    )
    kept, room = set(), _POLICY_CHARACTERS
    for sentence in sorted(sentences, key=lambda sentence: -len(_words(sentence) & told)):
        if len(sentence) <= room:
            kept.add(sentence)
            room -= len(sentence)
    return ". ".join(sentence for sentence in sentences if sentence in kept)


def _tools(step: Step) -> str:
    """Names and arguments only: an app may put a customer's data into a tool's description."""
    described = []
    for tool in listed(dig(step.metadata, "request", "tools"))[:_MOST_TOOLS]:
        function = mapping(dig(tool, "function") or tool)
        arguments = mapping(dig(function, "parameters", "properties") or dig(function, "input_schema", "properties"))
        described += [f"{function['name']}({', '.join(arguments)})"] if "name" in function else []
    return "; ".join(described)


def _words(text: str) -> set[str]:
    return set(re.findall(r"[^\W_]{4,}", text.casefold()))


def _tagged(name: str, text: str | None) -> str:
    return f"{name}: <answer>{inert(one_line(text, _POLICY_CHARACTERS))}</answer>" if text else ""
