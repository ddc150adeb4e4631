"""The id of the latest wrapped call, as the thread or task that made it sees it.

Frameworks run a call in a copy of the caller's context, where setting a variable leaves the caller's value stale. So
the variable holds a slot that the copies share, and every call overwrites the slot that it finds.
"""

import sys
import threading
import weakref
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass


@dataclass
class _Slot:
    owner: "weakref.ref[object]"
    id: str | None = None


_slot: ContextVar[_Slot | None] = ContextVar("afterword_latest", default=None)


def get_latest() -> str | None:
    slot = _slot.get()
    return slot.id if slot and slot.owner() is _running() else None


def set_latest(interaction_id: str | None) -> None:
    """The thread or task that this one was started from gets None: it may or may not be waiting for this call."""
    slot, running = _slot.get(), _running()
    if slot and slot.owner() is running:
        slot.id = interaction_id
        return
    if slot:
        slot.id = None
    _slot.set(_Slot(weakref.ref(running), interaction_id))


def expect_calls() -> None:
    """Make a slot now, so that a first call in a copy of this context finds one."""
    if _slot.get() is None:
        _slot.set(_Slot(weakref.ref(_running())))


def _running() -> object:
    for name in ("asyncio", "trio.lowlevel"):
        with suppress(RuntimeError):
            if (library := sys.modules.get(name)) and (task := library.current_task()):
                return task
    return threading.current_thread()
