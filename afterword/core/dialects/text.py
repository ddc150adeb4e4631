"""What hides in plain text: a conversation with its speakers' names, a printed object, and a stream's events."""

import ast
import json
import re
from collections.abc import Iterable
from typing import Any

from afterword.core.values import Body, DecodeError, parsed, present

_SPEAKER = re.compile(r"^(system|developer|user|human|assistant|ai|tool|model): ", re.IGNORECASE | re.MULTILINE)
_REPR = re.compile(r"\w*(?:Message|Completion|Response)\(\w+=|(?:role|content)=['\"<]")
_LOGGED_JSON = re.compile(r'[\[\s]*\{.{0,300}?"(?:role|messages|contents|choices|candidates|kwargs)"\s*:', re.DOTALL)
_ROLE = re.compile(r"role=(?:<\S+ )?'(\w+)'|^(?!Chat)(\w+Message)\(")
_CONTENT = re.compile(r"""\b(?:content|text)=('(?:[^'\\\n]|\\.)*+'|"(?:[^"\\\n]|\\.)*+")""")


def joined(texts: Iterable[str]) -> str:
    """A reply's blocks may part within a sentence, as they do around a citation."""
    pieces: list[str] = []
    for text in filter(None, texts):
        pieces += ["\n", text] if pieces and pieces[-1][-1] in ".!?:" and text[0].isalpha() else [text]
    return "".join(pieces)


def reject_cut_json(text: str) -> None:
    """Raise if this began as a request or a reply in JSON, and a log's limit on length ended it."""
    if _LOGGED_JSON.match(text):
        try:
            json.JSONDecoder(strict=False).raw_decode(text.lstrip())
        except ValueError:
            raise DecodeError("the JSON is cut off", "Raise the limit on the length of a logged value.") from None


def message_in_repr(text: str) -> Body | None:
    """The message in what Python prints for a library's object."""
    if not _REPR.match(text) or not ("=None" in text or "={}" in text):
        return None
    role, content = _ROLE.search(text), _CONTENT.search(text)
    if not role and not content:
        return None
    return present(role=role and (role[1] or role[2])) | {"content": ast.literal_eval(content[1]) if content else ""}


def transcript(text: str) -> list[Body] | None:
    """Some tracers flatten a request into lines such as "user: Hello", or print each message's object."""
    if message := message_in_repr(text):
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
