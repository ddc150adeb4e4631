"""Turn a file into a document's text. Headings become Markdown headings, and a form feed ends each page."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from afterword.core.errors import InputError
from afterword.core.text import storable
from afterword.tasks.ingest.parsing import formats
from afterword.tasks.ingest.parsing.errors import UnreadableError
from afterword.tasks.ingest.parsing.formats import MAX_MEGABYTES, Converted

_CODE = ".c .cc .cpp .cs .go .h .hpp .java .js .jsx .kt .lua .php .py .r .rb .rs .scala .sh .sql .swift .ts .tsx"
_DOCUMENT_READERS: dict[str, Callable[[Path], Converted]] = {
    **dict.fromkeys((".md", ".markdown", ".mdx"), formats.markdown),
    **dict.fromkeys((".txt", ".text", ".rst"), formats.text),
    **dict.fromkeys((".html", ".htm", ".xhtml"), formats.html),
    **dict.fromkeys(_CODE.split(), formats.code),
    ".pdf": formats.pdf,
    ".docx": formats.docx,
}
_TABLE_READERS = {".csv": formats.delimited, ".tsv": formats.delimited, ".xlsx": formats.workbook}

DOCUMENT_SUFFIXES = frozenset(_DOCUMENT_READERS)
TABLE_SUFFIXES = frozenset(_TABLE_READERS)
"""These may as well hold logs, so they are documents only where the caller says so."""


@dataclass(frozen=True)
class ParsedDocument:
    text: str
    title: str
    metadata: dict[str, Any] = field(default_factory=dict)


def parse_document(path: Path) -> ParsedDocument:
    """Raises InputError, which names the file, for one that must be skipped. Unknown suffixes are read as text."""
    read = {**_DOCUMENT_READERS, **_TABLE_READERS}.get(path.suffix.lower(), formats.text)
    try:
        size = path.stat().st_size
        if size > MAX_MEGABYTES * 1e6:
            raise UnreadableError(f"is {size / 1e6:,.0f} MB, over the limit of {MAX_MEGABYTES} MB", "Split it.")
        text, metadata = read(path) if size else ("", {})
        if not text.strip():
            raise UnreadableError("is empty", "Add text to it, or remove it.")
    except UnreadableError as error:
        raise InputError(f"{path} {error.cause}. It is skipped.", error.remedy) from None
    except OSError as error:
        raise InputError(
            f"{path} cannot be read: {error.strerror or error}. It is skipped.", "Check the path and its permissions."
        ) from error
    except (ImportError, MemoryError):
        raise
    except Exception as error:  # The parsing libraries raise all kinds on damaged input.
        raise InputError(
            f"{path} is damaged, or is not a {path.suffix} file ({error}). It is skipped.", "Save or export it again."
        ) from error
    title = str(metadata.pop("title", None) or "").strip() or path.stem
    return ParsedDocument(storable(text), storable(title), metadata)
