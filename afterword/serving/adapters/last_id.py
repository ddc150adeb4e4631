"""The id of the latest wrapped call, as the thread or task that made it sees it.

Frameworks run a call in a copy of the caller's context, where setting a variable leaves the caller's value stale. So
the variable holds a slot that the copies share, and every call overwrites the slot that it finds.
"""

import sys
import threading
import weakref
from contextlib import suppress
from contextvars import Context, ContextVar
from dataclasses import dataclass


@dataclass
class _Slot:
    owner: "weakref.ref[object]"
    id: str | None = None
    waiting: "_Slot | None" = None
    """That of the task which awaits the owner, and nothing else."""

    def fill(self, interaction_id: str | None) -> None:
        slot: _Slot | None = self
        while slot:
            slot.id, slot = interaction_id, slot.waiting


_slot: ContextVar[_Slot | None] = ContextVar("afterword_latest", default=None)


def get_last_id() -> str | None:
    slot = _slot.get()
    return slot.id if slot and slot.owner() is _running() else None


def set_last_id(interaction_id: str | None) -> None:
    """Tasks that await just this one get the id too, as in a chain's steps. Any other that started it gets None."""
    running = _running()
    own = slot = _claimed(running)
    with suppress(RuntimeError):  # Two tasks may share one context.
        while waiter := _waiter(running):
            running, context = waiter
            slot.waiting = slot = context.run(_claimed, running)
    own.fill(interaction_id)


def expect_calls() -> None:
    """Make a slot now, so that a first call in a copy of this context finds one."""
    if _slot.get() is None:
        _slot.set(_Slot(weakref.ref(_running())))


def _claimed(owner: object) -> _Slot:
    slot = _slot.get()
    if slot and slot.owner() is owner:
        return slot
    if slot:
        slot.fill(None)
    _slot.set(slot := _Slot(weakref.ref(owner)))
    return slot


def _waiter(task: object) -> tuple[object, Context] | None:
    """asyncio shows who awaits a task only in the callback that will wake them. `gather` and `wait` show nobody."""
    for callback, context in getattr(task, "_callbacks", None) or ():
        if getattr(waiter := getattr(callback, "__self__", None), "_fut_waiter", None) is task:
            return waiter, context
    return None


def _running() -> object:
    for name in ("asyncio", "trio.lowlevel"):
        with suppress(RuntimeError):
            if (library := sys.modules.get(name)) and (task := library.current_task()):
                return task
    return threading.current_thread()
