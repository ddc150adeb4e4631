"""The log formats: one small reader each, and more through the entry point group `afterword.formats`."""

from collections.abc import Iterator
from functools import cache
from importlib.metadata import entry_points

from afterword.errors import AfterwordError, InputError
from afterword.serving.events import FORMAT
from afterword.tasks.ingest.rows import FIELDS, Fields, Format, Record, Reject, Row, each

__all__ = ["Format", "Record", "Reject", "Row", "each"]

NATIVE = "native"


def _event(record: Record) -> Iterator[Row | Reject]:
    version, kind = record.value.get("v"), f"{record.value.get('event')}s"
    if isinstance(version, int) and version > FORMAT:
        raise AfterwordError(
            f"{record.file} was written by a newer Afterword (format {version}). It is left unread.",
            "Upgrade Afterword where the batch runs are made.",
        )
    if kind in FIELDS:
        yield Row(kind, {"trusted": False} | record.value if kind == "outcomes" else record.value, record)
    else:
        yield Reject(record, "it is not an event of the serving module")


INBOX = Format("inbox", lambda value: "v" in value and f"{value.get('event')}s" in FIELDS, each(_event))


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
    return {one.name: one for one in (*formats, INBOX)}


def recognise(value: Fields) -> Format | None:
    return next((one for one in known_formats().values() if one.recognises(value)), None)
