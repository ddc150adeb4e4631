"""What hides in plain text: reasoning in tags, a conversation with its speakers' names, and a stream's events."""

import ast
import json
import re
from collections.abc import Iterable
from typing import Any

from afterword.core.dialects.values import Body, parsed, present

_LEADING_TAGS = {f"<{name}>": f"</{name}>" for name in ("think", "thinking", "thought", "reasoning")}
_LEADING_TAGS |= {"[THINK]": "[/THINK]", "<|channel|>analysis": "<|channel|>final<|message|>"}
# A tag that is quoted, or that stands between two words, is being talked about.
_THINK = re.compile(r"""```|(?<![`"'])(?!(?<=\w )</?think>[ .,])</?think>""")
_SPEAKER = re.compile(r"^(system|developer|user|human|assistant|ai|tool|model): ", re.IGNORECASE | re.MULTILINE)
_PRINTED = re.compile(r"\w*(?:Message|Completion|Response)\(\w+=|(?:role|content)=['\"<]")
_LOGGED_JSON = re.compile(r'[\[\s]*\{.{0,300}?"(?:role|messages|contents|choices|candidates|kwargs)"\s*:', re.DOTALL)
_ROLE = re.compile(r"role=(?:<\S+ )?'(\w+)'|^(?!Chat)(\w+Message)\(")
_CONTENT = re.compile(r"""\b(?:content|text)=('(?:[^'\\\n]|\\.)*+'|"(?:[^"\\\n]|\\.)*+")""")


def without_reasoning(text: str) -> str:
    """A block that is never closed holds no answer. Some chat templates open the block themselves, in the prompt."""
    for opening, closing in _LEADING_TAGS.items():
        if text.lstrip().startswith(opening):
            text = text.partition(closing)[2].lstrip()
    if "</think>" not in text or parsed(text) is not text:
        return text
    kept: list[str] = []
    start, opened, in_code = 0, None, False
    for tag in _THINK.finditer(text):
        if tag[0] == "```":
            in_code ^= opened is None
        elif not in_code and tag[0] == "<think>":
            opened = tag.start() if opened is None else opened
        elif not in_code:
            if opened is None:
                kept.clear()
            else:
                kept.append(text[start:opened])
            start, opened = tag.end(), None
    return "".join([*kept, text[start:]]).lstrip() if start else text


def joined(texts: Iterable[str]) -> str:
    """A reply's blocks may part within a sentence, as they do around a citation."""
    pieces: list[str] = []
    for text in filter(None, texts):
        pieces += ["\n", text] if pieces and pieces[-1][-1] in ".!?:" and text[0].isalpha() else [text]
    return "".join(pieces)


def is_cut_json(text: str) -> bool:
    """Whether this began as a request or a reply in JSON, and a log's limit on length ended it."""
    if not _LOGGED_JSON.match(text):
        return False
    try:
        json.JSONDecoder(strict=False).raw_decode(text.lstrip())
    except ValueError:
        return True
    return False


def printed(text: str) -> Body | None:
    """The message in what Python prints for a library's object."""
    if not _PRINTED.match(text) or not ("=None" in text or "={}" in text):
        return None
    role, content = _ROLE.search(text), _CONTENT.search(text)
    if not role and not content:
        return None
    return present(role=role and (role[1] or role[2])) | {"content": ast.literal_eval(content[1]) if content else ""}


def transcript(text: str) -> list[Body] | None:
    """Some tracers flatten a request into lines such as "user: Hello", or print each message's object."""
    if message := printed(text):
        return [message]
    before, *turns = _SPEAKER.split(text)
    if before.strip() or not turns or not any(name.lower() in ("user", "human") for name in turns[::2]):
        return None
    turns[-1] = re.sub(r"\n(?:Assistant|AI):\Z", "", turns[-1].rstrip())
    said_by = [{"role": name, "content": said.strip()} for name, said in zip(turns[::2], turns[1::2], strict=True)]
    return [one for one in said_by if one["content"]]


def server_events(text: str) -> list[Any] | None:
    """The events of a stream that was logged as it came over the wire."""
    if not text.lstrip().startswith(("data:", "event:")):
        return None
    events = (parsed(line[5:].strip()) for line in text.split("\n") if line.startswith("data:"))
    return [event for event in events if isinstance(event, dict)] or None
