"""Let an app's own function change or drop contexts and responses."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from afterword.core.contexts import Context
from afterword.core.errors import InputError

Moderator = Callable[[str, str], str | None]
"""Takes a text and its kind (document, example, instruction or response). Returns the text to use, or None."""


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
