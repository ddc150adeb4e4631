"""Find the sentences of edited prose, as offsets into their text."""

import re

SENTENCE_END = re.compile(
    r"(?:(?<!\b[A-Z])(?<!\be\.g)(?<!\bi\.e)(?<!\bal)(?<!\bvs)(?<!\b[DM]r)(?<!\bMrs)(?<!\bFig)(?<!\bNo)\.|[!?])"
    r"[\"')\u201d]*(?: ?\[\d+(?:, ?\d+)*\])*(?=\s+[^\sa-z.\[]|\s*$)"
    r"|[\u3002\uff01\uff1f]|\n(?![ \t]*[a-z])"
)
"""Citation marks that follow the full stop stay with their sentence. A wrapped line does not end one."""


def trimmed(text: str, start: int, end: int) -> tuple[int, int]:
    """Narrow a span to leave out the white space at its ends."""
    piece = text[start:end]
    start += len(piece) - len(piece.lstrip())
    return start, start + len(piece.strip())


def sentence_spans(text: str) -> list[tuple[int, int]]:
    ends = [match.end() for match in SENTENCE_END.finditer(text)]
    spans = (trimmed(text, start, end) for start, end in zip([0, *ends], [*ends, len(text)], strict=True))
    return [(start, end) for start, end in spans if end > start]
