"""What speaks for a document whatever the query: how recent it is, and how authoritative."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from fnmatch import fnmatch

import numpy as np

from afterword.retrieval.documents.arrays import Scores
from afterword.settings.documents import DocumentSettings
from afterword.tasks.documents.chunking import Document

AUTHORITATIVE = 1.0
_UNDATED = 0.5


def authority(document: Document, settings: DocumentSettings) -> float:
    """1 for an authoritative document; otherwise what its metadata states, from 0 to 1."""
    names = filter(None, (document.id, document.source))
    if any(fnmatch(name, pattern) for name in names for pattern in settings.authoritative):
        return AUTHORITATIVE
    stated = str(document.metadata.get("authority", document.metadata.get("authoritative"))).casefold()
    with suppress(ValueError):
        return min(AUTHORITATIVE, max(0.0, float(stated)))
    return float(stated in ("true", "yes"))


def recency(documents: Sequence[Document], half_life_days: float) -> Scores:
    """Ages count back from the newest document, so that the ranking does not drift while nothing changes."""
    times = np.array([_written_at(document) for document in documents])
    newest = times[times <= datetime.now(UTC).timestamp()].max(initial=0)
    days = np.maximum(newest - times, 0) // 86_400
    halved: Scores = np.nan_to_num(0.5 ** (days / half_life_days), nan=_UNDATED).astype(np.float32)
    return halved


def _written_at(document: Document) -> float:
    """A date in the metadata counts before the timestamp, which may only be that of a copied file."""
    for stated in (document.metadata.get("updated"), document.metadata.get("date"), document.timestamp):
        with suppress(ValueError, OverflowError):
            moment = datetime.fromisoformat(str(stated))
            return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    return np.nan
