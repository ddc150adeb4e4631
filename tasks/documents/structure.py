"""Find a document's sections: by its headings, or in source code by its top-level definitions."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache

from markdown_it import MarkdownIt

_LINE_END = re.compile(r"\r\n?|\n")
_MARKUP_HINT = re.compile(r"^ {0,3}(?:#|=+\s*$|-+\s*$)|\|", re.MULTILINE)
_DEFINITION = re.compile(
    r"^(?:(?:@|//|#|/\*| \*).*\n){0,40}(?:(?:export|default|pub|public|private|static|async|abstract|final) +)*"
    r"(?:def|class|function|func|fn|struct|enum|interface|trait|impl|module|type) +(?:\([^)\n]*\) *)?(\w+)",
    re.MULTILINE,
)


@dataclass(frozen=True)
class Section:
    start: int
    end: int
    headings: tuple[str, ...] = ()
    tables: list[tuple[int, int, str]] = field(default_factory=list)
    """Where each table's rows start and end, and its header row."""


def sections(text: str, form: str | None) -> list[Section]:
    """A document of no stated format is read as Markdown. Only a heading with nothing under it is in a section."""
    found: list[Section] = []
    if form == "code":
        found = list(_definitions(text))
    elif form != "text" and _MARKUP_HINT.search(text):
        found = list(_under_headings(text))
    return [part for part in found if text[part.start : part.end].strip()] or [Section(0, len(text))]


def _definitions(text: str) -> Iterator[Section]:
    start, headings = 0, tuple[str, ...]()
    for match in _DEFINITION.finditer(text):
        yield Section(start, match.start(), headings)
        start, headings = match.start(), (match[1],)
    yield Section(start, len(text), headings)


@cache
def _block_parser() -> MarkdownIt:
    return MarkdownIt("commonmark").enable("table").disable("inline")


def _under_headings(text: str) -> Iterator[Section]:
    lines = [0, *(match.end() for match in _LINE_END.finditer(text)), len(text)]
    tokens = _block_parser().parse(text)
    start = heading_start = 0
    path: dict[str, str] = {}
    tables: list[tuple[int, int, str]] = []

    def section(end: int, next_tag: str) -> Section:
        if path and next_tag <= max(path) and not text[start:end].strip():
            return Section(heading_start, end, tuple(path.values())[:-1])
        return Section(start, end, tuple(path.values()), tables)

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
