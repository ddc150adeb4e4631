"""Find the chunk, give its section."""

from collections.abc import Callable
from dataclasses import replace

from afterword.core.contexts import Context
from afterword.core.text import estimate_tokens
from afterword.retrieval.context_store import ContextStore

# Neighbours are only white space apart. A wider gap is a chunk that was withdrawn.
_WIDEST_GAP = 16


def widened(
    store: ContextStore, row: int, tokens: int, allowed: Callable[[int, Context], bool]
) -> tuple[Context, range]:
    """Add neighbours from the chunk's section, after and before it in turn, up to `tokens`. Offsets stay true."""
    passage, first, last = store[row], row, row
    while True:
        before = first, last
        for step in (1, -1):
            beside = last + 1 if step > 0 else first - 1
            if 0 <= beside < len(store) and allowed(beside, neighbour := store[beside]):
                grown = _joined(passage, *(passage, neighbour)[::step])
                if grown and estimate_tokens(grown.text) <= tokens:
                    passage, first, last = grown, min(first, beside), max(last, beside)
        if (first, last) == before:
            return passage, range(first, last + 1)


def _joined(found: Context, left: Context, right: Context) -> Context | None:
    gap = right.details["start"] - left.details["end"]
    same = (left.scope, left.sources, left.details["section"]) == (right.scope, right.sources, right.details["section"])
    if not same or not 0 <= gap <= _WIDEST_GAP or left.details["page"] != right.details["page"]:
        return None
    details = {**found.details, "start": left.details["start"], "end": right.details["end"]}
    return replace(found, text=left.text + "\n" * gap + right.text, details=details)
