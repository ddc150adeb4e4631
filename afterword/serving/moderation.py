"""Let an app's own function change or drop contexts and responses."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

from afterword.core.contexts import Context
from afterword.core.errors import InputError

Moderator = Callable[[str, str], str | None]
"""Takes a text and its kind (document, example, instruction or response). Returns the text to use, or None."""

_HOLDERS = ("response", "output", "item", "content", "part", "content_block")
_TEXTS = ("text", "output_text", "response.output_text.done")
# These repeat the text.
_DERIVED = ("parsed", "parsed_output", "logprobs")


def moderated(moderator: Moderator | None, text: str, kind: str) -> str | None:
    result = moderator(text, kind) if moderator else text
    if result is not None and not isinstance(result, str):
        raise InputError(
            f"The moderation hook returned a {type(result).__name__}.", "Return the text to use, or None to drop it."
        )
    return result


def moderated_contexts(moderator: Moderator, contexts: Iterable[Context]) -> list[Context]:
    return [kept for context in contexts if (kept := _moderated_context(moderator, context))]


def _moderated_context(moderator: Moderator, context: Context) -> Context | None:
    """The hook sees every text that would reach the prompt: an example's answer, and a chunk's title and headings."""
    arguments = [call["function"]["arguments"] for call in context.tool_calls]
    if any(moderated(moderator, text, context.kind) != text for text in arguments):
        return None  # A changed call might no longer be one that its tool takes.
    details = dict(context.details)
    given = [context.text, context.response, details.get("title"), *details.get("headings", ())]
    results = [text and moderated(moderator, text, context.kind) for text in given]
    if results == given:
        return context
    if any(result is None for text, result in zip(given, results, strict=True) if text) or not results[0]:
        return None
    if context.kind == "document":
        details |= {"title": results[2], "headings": results[3:]}
        details |= {} if results[0] == context.text else {"start": None, "end": None}
    return replace(context, text=results[0], response=results[1], details=details)


class _Text(NamedTuple):
    holder: dict[str, Any]
    name: str
    block: object = None
    """Which text of a stream it is a fragment of; None if it is whole."""
    choice: dict[str, Any] | None = None


def moderate_reply(pieces: Iterable[Any], moderator: Moderator) -> bool:
    """Moderate a whole reply, or all of a stream's events, in place. Return whether any text changed.

    The pieces are JSON or a client library's objects, in the shape of chat completions, Responses or Anthropic's
    Messages. A blocked text becomes empty, and a stream's first fragment takes the new one.
    """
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
