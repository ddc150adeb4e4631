"""Turn a file into a document's text. Headings become Markdown headings, and a form feed ends each page.

A chunk's `start` and `end` are offsets into this text. Scripts and navigation are dropped from a web page, and each row
of a table is a line that names its columns.
"""

import json
import re
import tomllib
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from charset_normalizer.utils import any_specified_encoding

from afterword.core.errors import InputError
from afterword.core.text import decode, storable
from afterword.tasks.ingest.documents.html import read_page
from afterword.tasks.ingest.documents.pdf import read_pdf
from afterword.tasks.ingest.documents.tables import delimited_rows, rows_as_lines
from afterword.tasks.ingest.files.unpack import UnreadableError, check_archive

MAX_MEGABYTES = 50
OWNER_FIELDS = ("tenant", "groups", "user_id")
_FRONT_MATTER = re.compile(r"\s*(---|\+\+\+)[ \t]*\n((?:.*\n)*?)(?:\1|\.\.\.)[ \t]*(?:\n|$)")
_OWNER_LINE = re.compile(rf"""^[ \t"']*(?:{"|".join(OWNER_FIELDS)})[ \t"']*[:=]""", re.IGNORECASE | re.MULTILINE)
_SECTION = re.compile(r"\s*\n#+ ")
_CONTROLS = re.compile(r"[\x00-\x08\x0e-\x1a\x1c-\x1f]")

Converted = tuple[str, dict[str, Any]]
"""The text, and metadata with its `format` and perhaps `title` and `links`."""


@dataclass(frozen=True)
class ParsedDocument:
    text: str
    title: str
    metadata: dict[str, Any] = field(default_factory=dict)


def parse_document(path: Path) -> ParsedDocument:
    """Raises InputError, which names the file, for one that must be skipped. Unknown suffixes are read as text."""
    read = {**_DOCUMENT_READERS, **_TABLE_READERS}.get(path.suffix.lower(), _plain_text)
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


def _plain_text(path: Path) -> Converted:
    return _read_text(path), {"format": "text"}


def _code(path: Path) -> Converted:
    return _read_text(path), {"format": "code", "title": path.name}


def _markdown(path: Path) -> Converted:
    """Front matter, in YAML or TOML, becomes metadata."""
    body, fields = _read_text(path), {}
    if front := _FRONT_MATTER.match(body):
        loaded, restricts = _front_matter(front[2], toml=front[1] == "+++"), _OWNER_LINE.search(front[2])
        if loaded is None and restricts:
            raise UnreadableError("names who may see it, in front matter that is not plain YAML or TOML", "Correct it.")
        # A section between two rules can be valid YAML too.
        if loaded is not None and (restricts or not _SECTION.match(front[2])):
            body = body[front.end() :]
            fields = {key.lower() if key.lower() in (*OWNER_FIELDS, "title") else key: loaded[key] for key in loaded}
    return body, {"title": _opening_heading(body), **fields, "format": "markdown"}


def _html(path: Path) -> Converted:
    body, metadata = _from_html(_read_text(path, any_specified_encoding(path.read_bytes())))
    return body, {**metadata, "format": "html"}


def _docx(path: Path) -> Converted:
    import mammoth

    check_archive(path)
    with path.open("rb") as file:
        page = mammoth.convert_to_html(file, style_map="p[style-name='Title'] => h1", convert_image=lambda _: [])
    body, metadata = _from_html(page.value)
    return body, {**metadata, "format": "docx"}


def _delimited(path: Path) -> Converted:
    return rows_as_lines(delimited_rows(_read_text(path))), {"format": "table"}


def _workbook(path: Path) -> Converted:
    import fastexcel

    check_archive(path)
    book = fastexcel.read_excel(path)
    sheets = {name: book.load_sheet(name, header_row=None, dtypes="string").to_polars() for name in book.sheet_names}
    bodies = {name: rows_as_lines(sheet.iter_rows()) for name, sheet in sheets.items()}
    return "\n\n".join(f"# {name}\n\n{body}" for name, body in bodies.items() if body), {"format": "table"}


def _read_text(path: Path, declared: str | None = None) -> str:
    content = decode(path.read_bytes(), declared)
    sample = content[:8192]
    if len(_CONTROLS.findall(sample)) > max(1, len(sample) // 50):
        raise UnreadableError("is binary, not text", "Convert it to text, Markdown, HTML, PDF or docx.")
    return re.sub(r"\r\n?", "\n", content)


def _front_matter(block: str, *, toml: bool) -> dict[str, Any] | None:
    import yaml

    try:
        # Aliases are left unread: a few lines of them can expand to gigabytes.
        if not toml and any(isinstance(token, yaml.AliasToken) for token in yaml.scan(block)):
            return None
        loaded = tomllib.loads(block) if toml or not block.strip() else yaml.safe_load(block)
    except (yaml.YAMLError, ValueError):
        return None
    return json.loads(json.dumps(loaded, default=str, skipkeys=True)) if isinstance(loaded, dict) else None


def _opening_heading(body: str) -> str | None:
    heading = re.match(r"\s*#[ \t]+(.+)", body)
    return heading[1].strip() if heading else None


def _from_html(page: str) -> Converted:
    body, title, links = read_page(page)
    return body, {"title": title or _opening_heading(body), **({"links": links} if links else {})}


_CODE = ".c .cc .cpp .cs .go .h .hpp .java .js .jsx .kt .lua .php .py .r .rb .rs .scala .sh .sql .swift .ts .tsx"
_DOCUMENT_READERS: dict[str, Callable[[Path], Converted]] = {
    **dict.fromkeys((".md", ".markdown", ".mdx"), _markdown),
    **dict.fromkeys((".txt", ".text", ".rst"), _plain_text),
    **dict.fromkeys((".html", ".htm", ".xhtml"), _html),
    **dict.fromkeys(_CODE.split(), _code),
    ".pdf": read_pdf,
    ".docx": _docx,
}
_TABLE_READERS = {".csv": _delimited, ".tsv": _delimited, ".xlsx": _workbook}

DOCUMENT_SUFFIXES = frozenset(_DOCUMENT_READERS)
TABLE_SUFFIXES = frozenset(_TABLE_READERS)
"""These may as well hold logs, so they are documents only where the caller says so."""
