"""Pass the text of a model's reply through the moderation hook, in place: a whole reply, or all of a stream's events.

A reply is JSON or a client library's objects, in the shape of chat completions, Responses or Anthropic's Messages.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any, NamedTuple

from afterword.serving.moderation import Moderator, moderated

_HOLDERS = ("response", "output", "item", "content", "part", "content_block")
_TEXTS = ("text", "output_text", "response.output_text.done")
# These repeat the text.
_DERIVED = ("parsed", "parsed_output", "logprobs")


class _Text(NamedTuple):
    holder: dict[str, Any]
    name: str
    block: object = None
    """Which text of a stream it is a fragment of; None if it is whole."""
    choice: dict[str, Any] | None = None


def screen(pieces: Iterable[Any], moderator: Moderator) -> bool:
    """Return whether any text changed. A blocked one becomes empty, and a stream's first fragment takes the new one."""
    allowed = cache(lambda text: moderated(moderator, text, "response"))
    blocks: dict[object, list[_Text]] = defaultdict(list)
    for piece in pieces:
        for text in _texts(_fields(piece)):
            blocks[id(text.holder) if text.block is None else text.block].append(text)
    changed = False
    for fragments in blocks.values():
        said = "".join(part for one in fragments if isinstance(part := one.holder.get(one.name), str))
        if said and (verdict := allowed(said)) != said:
            _rewrite(fragments, verdict)
            changed = True
    return changed


def _rewrite(fragments: list[_Text], verdict: str | None) -> None:
    for place, (holder, name, _, choice) in enumerate(fragments):
        holder[name] = "" if place else verdict or ""
        for fields in (holder, choice or {}):
            fields.update({key: [] if isinstance(fields[key], list) else None for key in _DERIVED if key in fields})
        if verdict is None and choice and choice.get("finish_reason"):
            choice["finish_reason"] = "content_filter"


def _texts(fields: dict[str, Any]) -> Iterator[_Text]:
    for choice in map(_fields, fields.get("choices") or ()):
        if choice.get("message"):
            yield _Text(_fields(choice["message"]), "content", None, choice)
        else:
            yield _Text(_fields(choice.get("delta")), "content", (choice.get("index") or 0,), choice)
    if fields.get("type") in _TEXTS:
        yield _Text(fields, "text")
    elif fields.get("type") == "response.output_text.delta":
        yield _Text(fields, "delta", (fields.get("output_index"), fields.get("content_index")))
    elif (delta := _fields(fields.get("delta"))).get("type") == "text_delta":
        yield _Text(delta, "text", (fields.get("index"),))
    for inner in filter(None, map(fields.get, _HOLDERS)):
        for one in inner if isinstance(inner, list) else [inner]:
            yield from _texts(_fields(one))


def _fields(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else getattr(value, "__dict__", {})
