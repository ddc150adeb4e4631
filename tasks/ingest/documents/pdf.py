"""Read a PDF, and tell its scanned pages from its written ones. A scan often has a stamp, a date or a number."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from afterword.tasks.ingest.files.unpack import UnreadableError

if TYPE_CHECKING:
    from pypdf import PageObject

TEXTLESS = "textless_pages"

# In bytes, which are about as many for a sentence in any script: a page's text in all, and without its stamps.
_MOST_TEXT, _MOST_OWN_TEXT = 800, 160
_COVERED = 0.4
_DEEPEST_FORM = 3
_INVISIBLE = 3
_SCANNERS_STAMP = re.compile(r"\W*(?:scanned (?:with|by|using)\b.{0,40}|.{0,30}\bcamscanner\b.{0,20})", re.IGNORECASE)
_PAGE_NUMBER = re.compile(r"[\W\d]*(?:page\b[\W\d]*(?:of[\W\d]*)?)?", re.IGNORECASE)


def read_pdf(path: Path) -> tuple[str, dict[str, Any]]:
    """Its bookmarks become headings."""
    import pypdf

    reader = pypdf.PdfReader(path)
    if reader.is_encrypted and not reader.decrypt(""):
        raise UnreadableError("is encrypted", "Save a copy without the password.")
    pages, textless = _read_pages(reader.pages)
    for level, bookmark in _bookmarks(reader.outline, 1):
        number, title = reader.get_destination_page_number(bookmark), (bookmark.title or "").strip()
        if number is not None and title:
            line = rf"^[ \t]*(?={re.escape(title)}[ \t]*$)"
            pages[number] = re.sub(line, "#" * min(level, 6) + " ", pages[number], count=1, flags=re.MULTILINE)
    name = reader.metadata.title if reader.metadata else None
    metadata = {"format": "pdf", "title": name, "pages": len(pages)} | ({TEXTLESS: textless} if textless else {})
    return "\n\f\n".join(pages), metadata


def _bookmarks(outline: Sequence[Any], level: int) -> Iterator[tuple[int, Any]]:
    for item in outline:
        if isinstance(item, list):
            yield from _bookmarks(item, level + 1)
        else:
            yield level, item


def _read_pages(pages: Sequence["PageObject"]) -> tuple[list[str], list[int]]:
    """Return each page's text, and the numbers of those that are empty or scans. A scan loses its stamps."""
    texts = [page.extract_text().replace("\f", "\n") for page in pages]
    recurring = Counter(line for text in texts for line in set(map(_pattern, text.splitlines())))
    unread = []
    for number, (page, text) in enumerate(zip(pages, texts, strict=True)):
        if len(text.strip().encode(errors="replace")) > _MOST_TEXT:
            continue
        lines = [line for line in text.splitlines() if not _PAGE_NUMBER.fullmatch(line)]
        unstamped = [line for line in lines if not _SCANNERS_STAMP.fullmatch(line)]
        own = "\n".join(line for line in unstamped if recurring[_pattern(line)] == 1)
        if not text.strip() or (lines and not unstamped) or (_is_scant(own) and _is_picture(page)):
            texts[number] = own
            unread.append(number + 1)
    if len(unread) == len(pages) and _is_scant("".join(texts)):
        raise UnreadableError("has no text, or only a stamp: it is probably a scan", "Run OCR on it first.")
    return texts, unread


def _pattern(line: str) -> str:
    return re.sub(r"\d+", "0", " ".join(line.split()))


def _is_scant(text: str) -> bool:
    return len(text.encode(errors="replace")) <= _MOST_OWN_TEXT


def _is_picture(page: "PageObject") -> bool:
    """Images cover much of it, and it lacks the invisible text that OCR adds."""
    drawn = _Drawn(page.pdf)
    drawn.add(page.get_contents(), page.get("/Resources"), 1.0, 0)
    return drawn.area >= _COVERED * abs(page.cropbox.width * page.cropbox.height) and not drawn.has_ocr


@dataclass
class _Drawn:
    pdf: Any
    area: float = 0.0
    has_ocr: bool = False

    def add(self, contents: Any, resources: Any, scale: float, depth: int) -> None:
        """An image fills the unit square, so its area is the scale that it is drawn at."""
        from pypdf.generic import ContentStream

        objects = _entries(_entries(resources).get("/XObject"))
        saved = []
        for operands, operator in contents.operations if contents is not None else ():
            if operator == b"q":
                saved.append(scale)
            elif operator == b"Q" and saved:
                scale = saved.pop()
            elif operator == b"cm":
                scale *= _scale(operands)
            elif operator == b"Tr":
                self.has_ocr |= operands == [_INVISIBLE]
            elif operator == b"INLINE IMAGE":
                self.area += scale
            elif operator == b"Do" and operands:
                part = _entries(objects.get(operands[0]))
                if part.get("/Subtype") == "/Image":
                    self.area += scale
                elif part.get("/Subtype") == "/Form" and depth < _DEEPEST_FORM:
                    inner = scale * _scale(_entries(part.get("/Matrix")))
                    self.add(ContentStream(part, self.pdf), part.get("/Resources", resources), inner, depth + 1)


def _entries(value: Any) -> Any:
    """A value may be a reference, absent or null."""
    found = value.get_object() if value is not None else None
    return found if isinstance(found, dict | list) else {}


def _scale(matrix: Sequence[float]) -> float:
    return abs(matrix[0] * matrix[3] - matrix[1] * matrix[2]) if len(matrix) == 6 else 1.0
