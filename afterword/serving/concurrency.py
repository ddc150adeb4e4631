"""Locks, a polling thread and a bounded cache that keep working in a forked worker."""

import os
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable
from typing import Generic, TypeVar

_after_fork: "weakref.WeakSet[Forkable]" = weakref.WeakSet()

Key = TypeVar("Key")
Value = TypeVar("Value")


class Forkable:
    """Has a `lock`, and gets a new one in a forked child, where the thread that held the old one does not exist."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        _after_fork.add(self)

    def forked(self) -> None:
        self.lock = threading.RLock()


def _reset_in_child() -> None:
    for forkable in list(_after_fork):
        forkable.forked()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_in_child)


class Poller(Forkable):
    """Calls a bound method every `seconds`, until stopped or until its object is gone."""

    def __init__(self, method: Callable[[], None], seconds: float) -> None:
        super().__init__()
        self._seconds = seconds
        self._method = weakref.WeakMethod(method)
        self._stopped = threading.Event()
        self._running = False
        self._behind = False

    def ensure_running(self) -> None:
        if self._running:
            return
        with self.lock:
            starting, self._running = not self._running, True
        if starting:
            threading.Thread(target=self._loop, name="afterword", daemon=True).start()
            # A forked worker may have lain idle for long, and its first request must not be served from the past.
            if self._behind and (method := self._method()):
                method()

    def stop(self) -> None:
        self._stopped.set()

    def forked(self) -> None:
        super().forked()
        if not self._stopped.is_set():
            self._stopped, self._running, self._behind = threading.Event(), False, True

    def _loop(self) -> None:
        while not self._stopped.wait(self._seconds) and (method := self._method()):
            method()
            del method


class BoundedCache(Forkable, Generic[Key, Value]):
    """Keeps the `size` entries that were set last."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self._size = size
        self._entries: OrderedDict[Key, Value] = OrderedDict()

    def get(self, key: Key) -> Value | None:
        return self._entries.get(key)

    def __setitem__(self, key: Key, value: Value) -> None:
        with self.lock:
            self._entries[key] = value
            self._entries.move_to_end(key)
            if len(self._entries) > self._size:
                self._entries.popitem(last=False)
