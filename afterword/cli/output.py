"""What the command line prints: results on standard output, progress on standard error."""

import json
import logging
import os
import re
import sys
import warnings
from collections.abc import Iterable, Sequence

from pydantic_core import to_jsonable_python

from afterword.core.summary import Summary
from afterword.core.text import one_line

_QUIET_LIBRARIES = {
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    "HF_HUB_VERBOSITY": "error",
    "TRANSFORMERS_VERBOSITY": "error",
    "TOKENIZERS_PARALLELISM": "false",
}
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def show_progress_only(*, verbose: bool) -> None:
    """Send Afterword's own messages to standard error, and unless `verbose` keep the libraries' off it."""
    logger = logging.getLogger("afterword")
    logger.handlers = [logging.StreamHandler(sys.stderr)]
    logger.setLevel(logging.DEBUG if verbose else logging.INFO)
    logger.propagate = False
    if not verbose:
        warnings.simplefilter("ignore")
        for name, value in _QUIET_LIBRARIES.items():
            os.environ.setdefault(name, value)


def printable(text: str) -> str:
    """Spell out control characters, so that logged text cannot steer the terminal."""
    return _CONTROL_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], text)


def print_json(value: object) -> None:
    print(json.dumps(value, default=lambda inner: to_jsonable_python(inner, inf_nan_mode="null", fallback=str)))


def print_summary(summary: Summary, *, as_json: bool) -> None:
    if as_json:
        print_json(summary)
    else:
        print(printable("\n".join(summary.lines())))


def print_table(columns: Sequence[str], rows: Iterable[Sequence[object]], *, width: int = 80) -> None:
    """Print aligned columns, one line a row, cutting cells to `width` characters."""
    lines = [[_cell(value, width) for value in row] for row in (columns, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * size for size in widths])
    for line in lines:
        print("  ".join(cell.ljust(size) for cell, size in zip(line, widths, strict=True)).rstrip())


def _cell(value: object, width: int) -> str:
    return one_line(printable(" ".join(("" if value is None else str(value)).split())), width)
