"""Undo a file's packaging, so that readers see plain bytes, and split those into lines of text."""

import gzip
import io
import json
import re
import shutil
import sys
import uuid
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import duckdb

from afterword.core.errors import InputError
from afterword.core.text import decode

MAX_RECORD_BYTES = 128 << 20
HEAD_BYTES = 1 << 20

_BLOCK_BYTES = 32 << 20
_MAX_GZIP_RATIO = 500
_MAX_UNPACKED_MEGABYTES = 500
_OLE_SIGNATURE = b"\xd0\xcf\x11\xe0"
# Binary data that is read as UTF-16 has few control characters, but many for private use.
_NO_TEXT = re.compile(r"[\x00-\x08\x0e-\x19\ue000-\uf8ff]")
_JSON_SUFFIXES = {".json", ".jsonl", ".ndjson"}

Shape = Literal["jsonl", "json", "csv", "xlsx"]


class UnreadableError(InputError):
    """Its cause continues a sentence that begins with the file's name."""


def unpack(path: Path, name: str, scratch: Path, notes: list[str]) -> tuple[Path, Shape]:
    """Gzip, UTF-16 and Parquet are rewritten under `scratch`; Parquet becomes one JSON line per row."""
    if _head(path, 2) == b"\x1f\x8b":
        path = _gunzip(path, name, scratch / uuid.uuid4().hex, notes)
    start = _head(path, 4)
    if start.startswith(b"PAR1"):
        return _from_parquet(path, name, scratch / uuid.uuid4().hex), "jsonl"
    if start.startswith((b"PK\x03\x04", _OLE_SIGNATURE)):
        return path, "xlsx"
    if (encoding := json.detect_encoding(start)) not in ("utf-8", "utf-8-sig"):
        wide, path = path, scratch / uuid.uuid4().hex
        with (
            wide.open(encoding=encoding, errors="replace", newline="") as source,
            path.open("w", encoding="utf-8", newline="") as target,
        ):
            shutil.copyfileobj(source, target)
    return path, _shape(_head(path, HEAD_BYTES), name)


def check_archive(path: Path) -> None:
    with path.open("rb") as file:
        if file.read(4) == _OLE_SIGNATURE:
            raise UnreadableError("is encrypted, or in an old Office format", "Save a copy without a password.")
    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > _MAX_UNPACKED_MEGABYTES * 1e6:
            raise UnreadableError(f"unpacks to more than {_MAX_UNPACKED_MEGABYTES} MB", "Split it.")


def blocks(path: Path, start: int = 0, end: int = sys.maxsize, size: int = _BLOCK_BYTES) -> Iterator[bytes]:
    """Yield runs of whole lines; only the last may lack its end. A line over the limit is cut just past it."""
    with path.open("rb") as file:
        file.seek(start)
        while block := file.read(max(0, min(size, end - file.tell()))):
            if not block.endswith(b"\n"):
                block += (rest := file.readline(min(MAX_RECORD_BYTES + 1, end - file.tell())))
                if len(rest) > MAX_RECORD_BYTES:
                    while rest and not rest.endswith(b"\n"):
                        rest = file.readline(size)
                    block = block.removesuffix(b"\n") + b"\n"
            yield block


def lines(block: bytes) -> Iterator[bytes]:
    """Split at line feeds alone, keeping them."""
    return iter(io.BytesIO(block))


def text_lines(path: Path) -> Iterator[str]:
    """With their ends, of any kind. Each is decoded alone: one stray byte would rule out UTF-8 for a whole file."""
    with path.open(encoding="latin-1", newline="") as file:  # Latin-1 passes the bytes through.
        yield from (line if line.isascii() else decode(line.encode("latin-1")) for line in file)


def _head(path: Path, size: int) -> bytes:
    with path.open("rb") as file:
        return file.read(size)


def _gunzip(path: Path, name: str, target: Path, notes: list[str]) -> Path:
    most = max(4 * MAX_RECORD_BYTES, _MAX_GZIP_RATIO * path.stat().st_size)
    with gzip.open(path) as source, target.open("wb") as file:
        try:
            while chunk := source.read1(1 << 20):
                file.write(chunk)
                if file.tell() > most:
                    raise InputError(f"{name} unpacks to over {_MAX_GZIP_RATIO} times its size.", "Unpack it first.")
        except EOFError:
            notes.append("The gzip stream is cut off. It was read up to the cut.")
        except (gzip.BadGzipFile, zlib.error) as error:
            raise InputError(f"{name} is a damaged gzip file ({error}).", "Copy or export it again.") from None
    return target


def _from_parquet(path: Path, name: str, target: Path) -> Path:
    import pyarrow
    import pyarrow.parquet

    try:
        with duckdb.connect() as db, pyarrow.parquet.ParquetFile(path) as file:
            db.register("parquet", pyarrow.RecordBatchReader.from_batches(file.schema_arrow, file.iter_batches()))
            db.execute("set timezone = 'UTC'; set enable_progress_bar = false")
            db.execute("copy parquet to ? (format json)", [str(target)])
    except (duckdb.Error, pyarrow.ArrowException) as error:
        raise InputError(f"{name} is a damaged Parquet file ({error}).", "Copy or export it again.") from None
    return target


def _shape(head: bytes, name: str) -> Shape:
    text = head.decode(errors="replace").lstrip("\ufeff \t\r\n")
    if len(_NO_TEXT.findall(text[:4096])) > max(8, len(text[:4096]) // 20) and text[0] not in "{[":
        raise InputError(f"{name} is binary, and not gzip, Parquet or xlsx.", "Export it as JSON or CSV.")
    rows = [row for row in text.split("\n", 50)[:50] if row.strip()]
    if re.match(r"\[\s*(?:[\[{\]]|$)", text) and not (len(rows) > 1 and _is_whole(rows[0])):
        return "json"
    if len(rows) > 1 and any(row.lstrip("\ufeff").startswith("{") and _is_whole(row) for row in rows):
        return "jsonl" if rows[0].rstrip()[-1] != "[" else "json"
    if not text.startswith(("{", "[{")) and _JSON_SUFFIXES.isdisjoint(Path(name.lower()).suffixes):
        return "csv"
    if len(rows) > 1:
        return "json" if rows[0].rstrip()[-1] in "{[," else "jsonl"
    return "jsonl" if len(head) == HEAD_BYTES and name.lower().endswith((".jsonl", ".ndjson")) else "json"


def _is_whole(row: str) -> bool:
    try:
        return isinstance(json.loads(row.lstrip("\ufeff")), dict | list)
    except (ValueError, RecursionError):
        return False
