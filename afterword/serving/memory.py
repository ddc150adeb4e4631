"""A bounded mapping that threads can share."""

from collections import OrderedDict
from typing import Generic, TypeVar

from afterword.serving.background import Forkable

Key = TypeVar("Key")
Value = TypeVar("Value")


class Memory(Forkable, Generic[Key, Value]):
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
