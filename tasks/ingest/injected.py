"""Take the contexts that the composer added out of a logged request, so that they are not learned again."""

import re
from collections.abc import Mapping, Sequence

from afterword.core.messages import SYSTEM_ROLES, Message, text_of
from afterword.retrieval.composer import inert
from afterword.tasks.ingest.forgotten import hashed, tombstones
from afterword.tasks.warehouse.connection import Connection

Examples = Mapping[str, Sequence[str]]
"""The sources of each learned or erased example, by the hash of its query and answer as a prompt shows them."""

_LEADING = re.compile(r'\A<sources>\n<source n="1".*?</source>\n</sources>(?:\n\n?|\Z)', re.DOTALL)
_TRAILING = (("<examples>\n<query>", "</answer>\n</examples>"), ("<guidance>\n", "\n</guidance>"))


def learned_examples(db: Connection) -> Examples:
    rows = db.execute("select text, response, sources from store.contexts where kind = 'example'").fetchall()
    learned = {hashed(inert(text), inert(response or "")): sources for text, response, sources in rows}
    return dict.fromkeys(tombstones(db, "example"), ()) | learned


def without_blocks(text: str) -> str:
    text = _LEADING.sub("", text)
    for opening, closing in _TRAILING:
        before, found, _ = text.rpartition(opening)
        if found and text.endswith(closing) and before[-1:] in ("", "\n"):
            text = before.removesuffix("\n").removesuffix("\n")
    return text


def own_words(messages: Sequence[Message]) -> list[Message]:
    """Remove the blocks from user and system messages, and a system message that held nothing else."""
    kept = []
    for message in messages:
        content = message.get("content")
        if message["role"] in ("user", *SYSTEM_ROLES) and isinstance(content, str):
            message = {**message, "content": without_blocks(content)}
        elif isinstance(content, list):
            parts = [part for part in content if "text" not in part or without_blocks(part["text"])]
            message = {**message, "content": parts}
        if message.get("content") or message["role"] not in SYSTEM_ROLES:
            kept.append(message)
    return kept


def example_turns(messages: Sequence[Message], examples: Examples, *, unless_from: str = "") -> range:
    """The places of the opening exchanges that are learned examples, each followed by another user message."""
    start = end = next((place for place, m in enumerate(messages) if m["role"] not in SYSTEM_ROLES), 0)
    while examples and [message["role"] for message in messages[end : end + 3]] == ["user", "assistant", "user"]:
        sources = examples.get(hashed(text_of(messages[end]["content"]), text_of(messages[end + 1]["content"])))
        if sources is None or unless_from in sources:
            break
        end += 2
    return range(start, end)
