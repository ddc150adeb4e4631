"""Failures that serving survives: each is logged, and shown by `health()` until that step next succeeds."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager

from afterword.core.errors import AfterwordError

log = logging.getLogger("afterword.serving")

_SECONDS_BETWEEN_REPEATS = 60


class Problems:
    def __init__(self) -> None:
        self.current: dict[str, str] = {}
        self._logged: dict[str, tuple[str, float]] = {}

    @contextmanager
    def surviving(self, step: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.report(step, error)
        else:
            self.current.pop(step, None)

    def report(self, step: str, error: Exception) -> None:
        expected = isinstance(error, AfterwordError | OSError)
        message = self.current[step] = str(error) if expected else f"{type(error).__name__}: {error}"
        if self._is_news(step, message):
            log.error("Afterword could not %s: %s", step, message, exc_info=None if expected else error)

    def warn(self, message: str) -> None:
        """Log something that is over, and so has no place in `health()`."""
        if self._is_news("", message):
            log.warning("Afterword: %s", message)

    def _is_news(self, step: str, message: str) -> bool:
        last, logged_at = self._logged.get(step, ("", 0.0))
        if message == last and time.monotonic() - logged_at < _SECONDS_BETWEEN_REPEATS:
            return False
        self._logged[step] = message, time.monotonic()
        return True
