"""The serving module's events: native records with `v` and `event`."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import groupby

from afterword.core.errors import AfterwordError
from afterword.serving import events
from afterword.serving.thread_encoding import ThreadReader, UnknownHistoryError
from afterword.tasks.ingest.rows import FIELDS, Fields, Format, Item, Record, Reject, Row, RowError, each


class Segment:
    """Reads one file's events in order. `earlier` are those before the first, and are read only if they are needed."""

    def __init__(self, earlier: Iterable[Fields] = ()) -> None:
        self.read = each(self._event)
        self._threads, self._earlier = ThreadReader(), iter(earlier)

    def _event(self, record: Record) -> Iterator[Row | Reject]:
        version, kind = record.value.get("v"), f"{record.value.get('event')}s"
        if isinstance(version, int) and version > events.FORMAT:
            raise AfterwordError(
                f"{record.file} was written by a newer Afterword (format {version}). It is left unread.",
                "Upgrade Afterword where the batch runs are made.",
            )
        if kind in FIELDS:
            yield Row(
                kind, {"trusted": False} | record.value if kind == "outcomes" else self._whole(record.value), record
            )
        else:
            yield Reject(record, "it is not an event of the serving module")

    def _whole(self, event: Fields) -> Fields:
        for earlier in self._earlier if "after" in event else ():
            with suppress(UnknownHistoryError, ValueError):
                self._threads.whole(earlier)
        try:
            return self._threads.whole(event)
        except UnknownHistoryError:
            raise RowError("it continues a conversation whose earlier lines are missing from this file") from None


def _read(records: Iterable[Record]) -> Iterator[Item]:
    return (item for _, of_file in groupby(records, lambda record: record.file) for item in Segment().read(of_file))


FORMAT = Format("inbox", lambda value: "v" in value and f"{value.get('event')}s" in FIELDS, _read)
