"""The log formats: one small reader each, and more through the entry point group `afterword.formats`."""

from functools import cache
from importlib.metadata import entry_points

from afterword.core.errors import InputError
from afterword.tasks.ingest.formats import bodies, finetuning, inbox, langfuse, langsmith, litellm, openai_batch, otel
from afterword.tasks.ingest.rows import Fields, Format, Record, Reject, Row, each

__all__ = ["Format", "Record", "Reject", "Row", "each"]

EDITION = 2
"""Raised when the readers find more in a file than they did, so that one which was loaded before is read again."""

# Those that wrap another format's bodies come before it.
_BUILT_IN = (
    *(inbox.FORMAT, litellm.FORMAT, openai_batch.FORMAT, langfuse.FORMAT, langsmith.FORMAT),
    *(otel.OPENINFERENCE, otel.GENAI, finetuning.SHAREGPT, finetuning.OPENAI_FINETUNE),
    *(bodies.CHAT, bodies.RESPONSES),
)


@cache
def known_formats() -> dict[str, Format]:
    """In the order in which they are tried, installed ones first."""
    formats = []
    for entry in entry_points(group="afterword.formats"):
        try:
            formats.append(entry.load())
        except Exception as error:
            raise InputError(
                f"The format {entry.value} cannot be loaded: {error}.", "Repair or uninstall it."
            ) from error
    return {one.name: one for one in (*formats, *_BUILT_IN)}


def recognise(value: Fields) -> Format | None:
    return next((one for one in known_formats().values() if fits(one, value)), None)


def fits(one: Format, value: Fields) -> bool:
    try:
        return bool(one.recognises(value))
    except (AttributeError, LookupError, TypeError, ValueError):
        return False
