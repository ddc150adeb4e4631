"""Progress for people, on standard error. Silent unless the command line turns it on."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

log = logging.getLogger("afterword.core.progress")

_SECONDS_BETWEEN_LINES = 15


@contextmanager
def counting(label: str, total: int) -> Iterator[Callable[[int], object]]:
    """Yield a function that takes the number of items just finished: a bar on a terminal, else spaced lines."""
    if sys.stderr.isatty() and log.isEnabledFor(logging.INFO):
        from tqdm import tqdm

        with tqdm(desc=f"  {label}", total=total, leave=False, delay=1) as bar:
            yield bar.update
        return
    done, shown_at = 0, time.monotonic()

    def advance(count: int) -> None:
        nonlocal done, shown_at
        done += count
        if time.monotonic() - shown_at >= _SECONDS_BETWEEN_LINES:
            log.info("  %s: %s of %s", label, f"{done:,}", f"{total:,}")
            shown_at = time.monotonic()

    yield advance
