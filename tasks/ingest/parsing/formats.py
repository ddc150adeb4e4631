"""One reader per file format. Each returns the text, and metadata with its `format` and perhaps `title` and `links`."""

import codecs
import json
import re
import tomllib
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from afterword.core.text import decode
from afterword.tasks.ingest.parsing.errors import UnreadableError as UnreadableError
from afterword.tasks.ingest.parsing.scans import read_pages
from afterword.tasks.ingest.parsing.tables import delimited_rows, rows_as_lines
from afterword.tasks.ingest.parsing.web import declared_encoding, read_page

MAX_MEGABYTES = 50
OWNER_FIELDS = ("tenant", "groups", "user_id")
TEXTLESS = "textless_pages"
_MAX_UNPACKED_MEGABYTES = 10 * MAX_MEGABYTES
_FRONT_MATTER = re.compile(r"\s*(---|\+\+\+)[ \t]*\n((?:.*\n)*?)(?:\1|\.\.\.)[ \t]*(?:\n|$)")
_OWNER_LINE = re.compile(rf"""^[ \t"']*(?:{"|".join(OWNER_FIELDS)})[ \t"']*[:=]""", re.IGNORECASE | re.MULTILINE)
_SECTION = re.compile(r"\s*\n#+ ")
_CONTROLS = re.compile(r"[\x00-\x08\x0e-\x1a\x1c-\x1f]")
_OLE_SIGNATURE = b"\xd0\xcf\x11\xe0"

Converted = tuple[str, dict[str, Any]]


def text(path: Path) -> Converted:
    return _read_text(path), {"format": "text"}


def code(path: Path) -> Converted:
    return _read_text(path), {"format": "code", "title": path.name}


def markdown(path: Path) -> Converted:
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


def html(path: Path) -> Converted:
    body, metadata = _from_html(_read_text(path, declared_encoding(path.read_bytes())))
    return body, {**metadata, "format": "html"}


def docx(path: Path) -> Converted:
    import mammoth

    check_archive(path)
    with path.open("rb") as file:
        page = mammoth.convert_to_html(file, style_map="p[style-name='Title'] => h1", convert_image=lambda _: [])
    body, metadata = _from_html(page.value)
    return body, {**metadata, "format": "docx"}


def pdf(path: Path) -> Converted:
    import pypdf

    reader = pypdf.PdfReader(path)
    if reader.is_encrypted and not reader.decrypt(""):
        raise UnreadableError("is encrypted", "Save a copy without the password.")
    pages, textless = read_pages(reader.pages)
    for level, bookmark in _bookmarks(reader.outline, 1):
        number, title = reader.get_destination_page_number(bookmark), (bookmark.title or "").strip()
        if number is not None and title:
            line = rf"^[ \t]*(?={re.escape(title)}[ \t]*$)"
            pages[number] = re.sub(line, "#" * min(level, 6) + " ", pages[number], count=1, flags=re.MULTILINE)
    name = reader.metadata.title if reader.metadata else None
    metadata = {"format": "pdf", "title": name, "pages": len(pages)} | ({TEXTLESS: textless} if textless else {})
    return "\n\f\n".join(pages), metadata


def delimited(path: Path) -> Converted:
    return rows_as_lines(delimited_rows(_read_text(path))), {"format": "table"}


def workbook(path: Path) -> Converted:
    import fastexcel

    check_archive(path)
    book = fastexcel.read_excel(path)
    sheets = {name: book.load_sheet(name, header_row=None, dtypes="string").to_polars() for name in book.sheet_names}
    bodies = {name: rows_as_lines(sheet.iter_rows()) for name, sheet in sheets.items()}
    return "\n\n".join(f"# {name}\n\n{body}" for name, body in bodies.items() if body), {"format": "table"}


def _read_text(path: Path, encoding: str | None = None) -> str:
    data = path.read_bytes()
    content = data.decode(encoding, errors="replace") if encoding else decode(data)
    sample = content[:8192]
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    if len(_CONTROLS.findall(sample)) > max(1, len(sample) // 50) or (wide and sample.count("\ufffd") > 8):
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


def check_archive(path: Path) -> None:
    with path.open("rb") as file:
        if file.read(4) == _OLE_SIGNATURE:
            raise UnreadableError("is encrypted, or in an old Office format", "Save a copy without a password.")
    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > _MAX_UNPACKED_MEGABYTES * 1e6:
            raise UnreadableError(f"unpacks to more than {_MAX_UNPACKED_MEGABYTES} MB", "Split it.")


def _bookmarks(outline: Sequence[Any], level: int) -> Iterator[tuple[int, Any]]:
    for item in outline:
        if isinstance(item, list):
            yield from _bookmarks(item, level + 1)
        else:
            yield level, item
