"""Read records from JSON lines and JSON documents, with the line on which each begins.

`ijson` is not used: it stops at NaN, a raw tab or a 20-digit id, and gives no line for a reject.
"""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from afterword.core.errors import InputError
from afterword.core.text import decode
from afterword.tasks.ingest.files.unpack import HEAD_BYTES, MAX_RECORD_BYTES, blocks, lines, text_lines
from afterword.tasks.ingest.rows import Fields, Item, Reader, Record, Reject

MAX_DEPTH = 100
CUT_OFF = "the last line is cut off; it is read again when the file has grown"
"""Stored rejects are found by this text, so a new wording needs a migration."""

_MAX_DOCUMENT_BYTES = 1 << 30
_TOO_DEEP = f"it is nested more than {MAX_DEPTH} levels deep"
_TOO_LARGE = f"it is larger than the limit of {MAX_RECORD_BYTES >> 20} MB"
_DECODER = json.JSONDecoder(strict=False, parse_constant=lambda _: None)
_GAP = re.compile(r"[\s,:\ufeff\x1a]*")


def decoded(value: Any) -> Any:
    """Parse text that holds a JSON object or list; return anything else as it is."""
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        try:
            parsed = _DECODER.decode(value)
        except (ValueError, RecursionError):
            return value
        return value if _is_too_deep(parsed, value) else parsed
    return value


def line_record(file: str, number: int, line: bytes) -> Record | Reject | None:
    """None for an empty line."""
    if len(line) > MAX_RECORD_BYTES:
        return Reject(Record(file, number, None, line[:10_000].decode(errors="replace")), _TOO_LARGE)
    text = decode(line).strip("\ufeff\x00\x1a \t\r\n")
    if not text:
        return None
    try:
        return _checked(Record(file, number, _DECODER.decode(text), text))
    except RecursionError:
        reason = _TOO_DEEP
    except ValueError as error:
        reason = _invalid(error) if line.endswith(b"\n") else CUT_OFF
    return Reject(Record(file, number, None, text), reason)


def line_records(name: str, path: Path) -> Iterator[Record | Reject]:
    every_line = (line for block in blocks(path, size=HEAD_BYTES) for line in lines(block))
    return filter(None, (line_record(name, number, line) for number, line in enumerate(every_line, start=1)))


def read_lines(name: str, numbered: Iterable[tuple[int, bytes]], read: Reader) -> Iterator[Item]:
    for number, line in numbered:
        record = line_record(name, number, line)
        if record:
            yield from read([record]) if isinstance(record, Record) else [record]


def document_records(name: str, path: Path, is_record: Callable[[Fields], bool]) -> Iterator[Record | Reject]:
    """Read an array, one object after another, or the records inside an object that only wraps them."""
    if path.stat().st_size > _MAX_DOCUMENT_BYTES:
        raise InputError(f"{name} is one JSON document of over 1 GB.", "Split it, or export it as JSON lines.")
    document = _Document(name, "".join(text_lines(path)), is_record)
    try:
        while document.skip_gap():
            yield from document.records()
    except (ValueError, RecursionError) as error:
        reason = _TOO_DEEP if isinstance(error, RecursionError) else _invalid(error)
        yield Reject(document.rest(), f"{reason}; the file cannot be read beyond it")


class _Document:
    """Gives each record its line and its own text. No backend of `ijson` reads NaN, which Python's `json` writes."""

    def __init__(self, name: str, text: str, is_record: Callable[[Fields], bool]) -> None:
        self._name, self._text, self._is_record = name, text, is_record
        self._at, self._line = 0, 1

    def skip_gap(self) -> str:
        """Move to the next token and return its first character, or "" at the end."""
        gap = _GAP.match(self._text, self._at)
        self._move(gap.end() if gap else self._at)
        return self._text[self._at : self._at + 1]

    def records(self) -> Iterator[Record | Reject]:
        if self._text[self._at] == "[":
            for _ in self._members("]"):
                yield from self.records() if self._text[self._at] == "[" else [_checked(self._take())]
            return
        start, record = (self._at, self._line), self._take()
        wrapped = _wrapped_keys(record.value) if isinstance(record.value, dict) else set()
        if not wrapped or self._is_record(record.value):
            yield _checked(record)
            return
        self._at, self._line = start
        for _ in self._members("}"):
            key = self._take().value
            opening = self.skip_gap()
            if key not in wrapped:
                self._take()
            else:
                yield from self.records() if opening == "[" else [_checked(self._take())]

    def rest(self) -> Record:
        return Record(self._name, self._line, None, self._text[self._at : self._at + MAX_RECORD_BYTES].rstrip())

    def _members(self, closing: str) -> Iterator[None]:
        self._at += 1
        while self.skip_gap() != closing:
            if self._at == len(self._text):
                raise ValueError("the closing bracket is missing")
            yield
        self._at += 1

    def _take(self) -> Record:
        value, end = _DECODER.raw_decode(self._text, self._at)
        record = Record(self._name, self._line, value, self._text[self._at : end])
        self._move(end)
        return record

    def _move(self, end: int) -> None:
        self._line += self._text.count("\n", self._at, end)
        self._at = end


def _wrapped_keys(value: Fields) -> set[str]:
    """The one list of objects in an envelope such as {"data": [...]}, or all keys of an object of objects."""
    lists = {key for key, inner in value.items() if isinstance(inner, list) and inner and isinstance(inner[0], dict)}
    if len(lists) == 1:
        return lists
    return set(value) if all(isinstance(inner, dict) for inner in value.values()) else set()


def _checked(record: Record) -> Record | Reject:
    if len(record.raw) > MAX_RECORD_BYTES:
        return Reject(Record(record.file, record.line, None, record.raw[:10_000]), _TOO_LARGE)
    if _is_too_deep(record.value, record.raw):
        return Reject(record, _TOO_DEEP)
    return record if isinstance(record.value, dict) else Reject(record, "it is not a JSON object")


def _is_too_deep(value: Any, text: str) -> bool:
    if text.count("[") + text.count("{") <= MAX_DEPTH:
        return False
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(MAX_DEPTH):
        members = (inner for outer in level for inner in (outer.values() if isinstance(outer, dict) else outer))
        level = [inner for inner in members if isinstance(inner, dict | list)]
    return bool(level)


def _invalid(error: ValueError) -> str:
    if not isinstance(error, json.JSONDecodeError):
        return f"it is not valid JSON ({error})"
    line = f"line {error.lineno}, " if error.lineno > 1 else ""
    return f"it is not valid JSON ({error.msg.removesuffix(' at')} at {line}column {error.colno})"
