"""Cut documents into chunks that follow their structure and fit the encoder."""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

from afterword.core.contexts import UNSCOPED, Context, Scope
from afterword.core.hashing import digest
from afterword.core.sentences import SENTENCE_END, trimmed
from afterword.retrieval.documents.labels import label
from afterword.retrieval.encoder import TOKENIZER_FILE
from afterword.tasks.documents.structure import Section, sections

CHUNK = "doc-"
"""Begins the id of every chunk."""

# For the encoder's own marks, and for a word that is cut in two.
_SPARE_TOKENS = 4
_SMALLEST_BODY = 16
_ROUGH_TOKEN = re.compile(r"[A-Za-z]{1,5}|\S")
# Where to cut, best first, and how full the chunk must be by then.
_Cuts = Sequence[tuple[re.Pattern[str], float]]
_PARAGRAPH, _TABLE_ROW, _LINE, _WORD = map(re.compile, (r"\n\s*\n", r"\|\n", r"\n", r"\s"))
_PROSE_CUTS = ((_PARAGRAPH, 0.75), (_TABLE_ROW, 0.4), (SENTENCE_END, 0.4), (_LINE, 0.4), (_WORD, 0.4))
_LINE_CUTS = ((_PARAGRAPH, 0.5), (_LINE, 0.1), (_WORD, 0.4))


@dataclass(frozen=True)
class Document:
    id: str
    text: str
    title: str | None = None
    source: str | None = None
    timestamp: datetime | None = None
    scope: Scope = UNSCOPED
    metadata: Mapping[str, Any] = field(default_factory=dict)

    @property
    def filterable(self) -> dict[str, Any]:
        """What `where` can test: the metadata, and the document's own fields."""
        own = {"id": self.id, "title": self.title, "source": self.source}
        own["timestamp"] = self.timestamp.isoformat() if self.timestamp else None
        return {**own, **{name: value for name, value in self.metadata.items() if name != "links"}}


class Chunker:
    """`folder` holds the exported encoder. A hosted one has none, and its tokens are estimated."""

    def __init__(self, folder: Path | None, max_tokens: int, prefix: str = "") -> None:
        self._tokenizer = Tokenizer.from_file(str(folder / TOKENIZER_FILE)) if folder else None
        if self._tokenizer:
            max_tokens = min(max_tokens, (self._tokenizer.truncation or {}).get("max_length", max_tokens))
            self._tokenizer.no_truncation()
        self._room = max_tokens - _SPARE_TOKENS - len(self._token_starts(prefix))

    def chunks(self, document: Document) -> list[Context]:
        """A chunk's id depends only on its document's id and its own text, so it outlives edits elsewhere."""
        chunks = []
        repeats: Counter[str] = Counter()
        paged = "\f" in document.text or "pages" in document.metadata
        page, counted = 1, 0
        for number, section in enumerate(sections(document.text, document.metadata.get("format"))):
            for start, end, headings in self._pieces(document, section):
                text = document.text[start:end]
                repeats[text] += 1
                page, counted = page + document.text.count("\f", counted, start), start
                details = {
                    "title": document.title,
                    "source": document.source,
                    "headings": headings,
                    "section": number,
                    "page": page if paged else None,
                    "start": start,
                    "end": end,
                }
                key = digest(document.scope.tenant, document.id, text, repeats[text], length=20)
                chunks.append(
                    Context(CHUNK + key, "document", text, None, (document.id,), 0.0, document.scope, details)
                )
        return chunks

    def _pieces(self, document: Document, section: Section) -> Iterator[tuple[int, int, list[str]]]:
        text = document.text[section.start : section.end]
        starts = self._token_starts(text)
        cuts = _LINE_CUTS if document.metadata.get("format") in ("code", "table") else _PROSE_CUTS
        start, last = trimmed(text, 0, len(text))
        while start < last:
            columns = [header for first, end, header in section.tables if first <= section.start + start < end]
            headings = [*section.headings, *columns]
            taken = len(self._token_starts(label({"title": document.title, "headings": headings})))
            cut = _cut(text, starts, start, max(self._room - taken, _SMALLEST_BODY), cuts)
            yield section.start + start, section.start + trimmed(text, start, cut)[1], headings
            start = cut
            while start < last and text[start].isspace():
                start += 1

    def _token_starts(self, text: str) -> list[int]:
        if self._tokenizer is None:
            return [match.start() for match in _ROUGH_TOKEN.finditer(text)]
        return [start for start, _ in self._tokenizer.encode(text, add_special_tokens=False).offsets]


def _cut(text: str, token_starts: list[int], start: int, room: int, cuts: _Cuts) -> int:
    """Where the chunk that begins at `start` ends: at the page's end at the latest."""
    first = bisect_left(token_starts, start)
    left = len(token_starts) - first
    if room < left < 1.2 * room:  # Leave more than a scrap for the last chunk.
        room = int(0.75 * room)
    end = len(text) if left <= room else max(token_starts[first + room], start + 1)
    if (page_end := text.find("\f", start, end)) > start:
        return page_end
    if left <= room:
        return end
    for pattern, fullness in cuts:
        matches = pattern.finditer(text, start + int(fullness * (end - start)), end + 1)
        if places := [match.end() for match in matches if match.end() <= end]:
            return places[-1]
    return end
