"""Cut text into chunks, and say where in its document each stands. Runs and the overlay both use these.

A chunk's id comes from its text. Moving a cut gives it a new one, which no review or logged outcome names.
"""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from afterword.core.sentences import SENTENCE_END, trimmed

_MAX_LABEL = 160
_ROUGH_TOKEN = re.compile(r"[A-Za-z]{1,5}|\S")
# Where to cut, best first, and how full the chunk must be by then.
_Cuts = Sequence[tuple[re.Pattern[str], float]]
_PARAGRAPH, _TABLE_ROW, _LINE, _WORD = map(re.compile, (r"\n\s*\n", r"\|\n", r"\n", r"\s"))
_PROSE_CUTS = ((_PARAGRAPH, 0.75), (_TABLE_ROW, 0.4), (SENTENCE_END, 0.4), (_LINE, 0.4), (_WORD, 0.4))
_LINE_CUTS = ((_PARAGRAPH, 0.5), (_LINE, 0.1), (_WORD, 0.4))


def chunk_spans(
    text: str, token_starts: list[int], room_at: Callable[[int], int], *, by_lines: bool = False
) -> Iterator[tuple[int, int]]:
    """`room_at` gives the most tokens of a chunk that starts at an offset. Code and tables are cut `by_lines`."""
    start, last = trimmed(text, 0, len(text))
    while start < last:
        cut = _cut(text, token_starts, start, room_at(start), _LINE_CUTS if by_lines else _PROSE_CUTS)
        yield start, trimmed(text, start, cut)[1]
        start = cut
        while start < last and text[start].isspace():
            start += 1


def rough_token_starts(text: str) -> list[int]:
    """For where no tokenizer is at hand."""
    return [match.start() for match in _ROUGH_TOKEN.finditer(text)]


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


def label(details: Mapping[str, Any]) -> str:
    """The title and the heading path, on one line."""
    names = dict.fromkeys(" ".join(name.split()) for name in (details.get("title") or "", *details.get("headings", ())))
    path = " > ".join(filter(None, names))
    return path if len(path) <= _MAX_LABEL else f"{path[: _MAX_LABEL // 2]}\u2026{path[1 - _MAX_LABEL // 2 :]}"


def labelled(text: str, details: Mapping[str, Any]) -> str:
    """What is embedded for a chunk."""
    return "\n".join(filter(None, (label(details), text)))
