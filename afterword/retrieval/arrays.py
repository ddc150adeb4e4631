"""Read an artifact's arrays. Large ones are mapped, so that processes share one copy and read only what they use."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

_MAP_FROM_BYTES = 1 << 20


def worth_mapping(path: Path) -> bool:
    return path.stat().st_size >= _MAP_FROM_BYTES


def load_array(path: Path) -> NDArray[Any]:
    return np.asarray(np.load(path, mmap_mode="r" if worth_mapping(path) else None, allow_pickle=False))


def load_bytes(path: Path) -> NDArray[np.uint8]:
    return np.asarray(np.memmap(path, np.uint8, mode="r")) if worth_mapping(path) else np.fromfile(path, np.uint8)
