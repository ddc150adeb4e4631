"""The serving module's events: native records with `v` and `event`."""

from collections.abc import Iterator

from afterword.errors import AfterwordError
from afterword.serving import events
from afterword.tasks.ingest.rows import FIELDS, Format, Record, Reject, Row, each


def _event(record: Record) -> Iterator[Row | Reject]:
    version, kind = record.value.get("v"), f"{record.value.get('event')}s"
    if isinstance(version, int) and version > events.FORMAT:
        raise AfterwordError(
            f"{record.file} was written by a newer Afterword (format {version}). It is left unread.",
            "Upgrade Afterword where the batch runs are made.",
        )
    if kind in FIELDS:
        yield Row(kind, {"trusted": False} | record.value if kind == "outcomes" else record.value, record)
    else:
        yield Reject(record, "it is not an event of the serving module")


FORMAT = Format("inbox", lambda value: "v" in value and f"{value.get('event')}s" in FIELDS, each(_event))
