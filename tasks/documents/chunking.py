"""Cut documents into chunks that follow their headings or definitions, and fit the encoder."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import Any

from markdown_it import MarkdownIt
from tokenizers import Tokenizer

from afterword.core.contexts import UNSCOPED, Context, Scope
from afterword.core.hashing import digest
from afterword.retrieval.chunks import chunk_spans, label, rough_token_starts
from afterword.retrieval.encoder import TOKENIZER_FILE

CHUNK = "doc-"
"""Begins the id of every chunk."""

# For the encoder's own marks, and for a word that is cut in two.
_SPARE_TOKENS = 4
_SMALLEST_BODY = 16

_LINE_END = re.compile(r"\r\n?|\n")
_MARKUP_HINT = re.compile(r"^ {0,3}(?:#|=+\s*$|-+\s*$)|\|", re.MULTILINE)
_DEFINITION = re.compile(
    r"^(?:(?:@|//|#|/\*| \*).*\n){0,40}(?:(?:export|default|pub|public|private|static|async|abstract|final) +)*"
    r"(?:def|class|function|func|fn|struct|enum|interface|trait|impl|module|type) +(?:\([^)\n]*\) *)?(\w+)",
    re.MULTILINE,
)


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


Chunked = Sequence[tuple[Document, Sequence[Context]]]
"""Documents, each with its chunks in order."""


@dataclass(frozen=True)
class _Section:
    start: int
    end: int
    headings: tuple[str, ...] = ()
    tables: list[tuple[int, int, str]] = field(default_factory=list)
    """Where each table's rows start and end, and its header row."""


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
        for number, section in enumerate(_sections(document.text, document.metadata.get("format"))):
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

    def _pieces(self, document: Document, section: _Section) -> Iterator[tuple[int, int, list[str]]]:
        def headings_at(start: int) -> list[str]:
            columns = [header for first, end, header in section.tables if first <= section.start + start < end]
            return [*section.headings, *columns]

        def room_at(start: int) -> int:
            taken = len(self._token_starts(label({"title": document.title, "headings": headings_at(start)})))
            return max(self._room - taken, _SMALLEST_BODY)

        text = document.text[section.start : section.end]
        by_lines = document.metadata.get("format") in ("code", "table")
        for start, end in chunk_spans(text, self._token_starts(text), room_at, by_lines=by_lines):
            yield section.start + start, section.start + end, headings_at(start)

    def _token_starts(self, text: str) -> list[int]:
        if self._tokenizer is None:
            return rough_token_starts(text)
        return [start for start, _ in self._tokenizer.encode(text, add_special_tokens=False).offsets]


def _sections(text: str, form: str | None) -> list[_Section]:
    """A document of no stated format is read as Markdown. Only a heading with nothing under it is in a section."""
    found: list[_Section] = []
    if form == "code":
        found = list(_definitions(text))
    elif form != "text" and _MARKUP_HINT.search(text):
        found = list(_under_headings(text))
    return [part for part in found if text[part.start : part.end].strip()] or [_Section(0, len(text))]


def _definitions(text: str) -> Iterator[_Section]:
    start, headings = 0, tuple[str, ...]()
    for match in _DEFINITION.finditer(text):
        yield _Section(start, match.start(), headings)
        start, headings = match.start(), (match[1],)
    yield _Section(start, len(text), headings)


@cache
def _block_parser() -> MarkdownIt:
    return MarkdownIt("commonmark").enable("table").disable("inline")


def _under_headings(text: str) -> Iterator[_Section]:
    lines = [0, *(match.end() for match in _LINE_END.finditer(text)), len(text)]
    tokens = _block_parser().parse(text)
    start = heading_start = 0
    path: dict[str, str] = {}
    tables: list[tuple[int, int, str]] = []

    def section(end: int, next_tag: str) -> _Section:
        if path and next_tag <= max(path) and not text[start:end].strip():
            return _Section(heading_start, end, tuple(path.values())[:-1])
        return _Section(start, end, tuple(path.values()), tables)

    for position, token in enumerate(tokens):
        if token.level or not token.map:
            continue
        first, last = token.map
        if token.type == "table_open":
            tables.append((lines[first + 1], lines[last], text[lines[first] : lines[first + 1]].strip()))
        elif token.type == "heading_open" and "\n" not in (heading := tokens[position + 1].content):
            yield section(lines[first], token.tag)
            path = {tag: name for tag, name in path.items() if tag < token.tag} | {token.tag: heading}
            heading_start, start, tables = lines[first], lines[last], []
    yield section(len(text), "")
