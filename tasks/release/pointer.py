"""Replace an object in a store only if nobody else has since it was read."""

import errno
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from filelock import FileLock

from afterword.storage.files import replacing

_LOCK_SECONDS = 60


@dataclass(frozen=True)
class Pointer:
    """`data` is None where there was no object."""

    files: Any
    path: str
    data: bytes | None
    etag: str | None

    @classmethod
    def read(cls, files: Any, path: str) -> Self:
        """The tag is read first, so that it is never newer than the data."""
        try:
            etag = files.info(path, refresh=True).get("ETag") if "s3" in files.protocol else None
            return cls(files, path, files.cat_file(path), etag)
        except FileNotFoundError:
            return cls(files, path, None, None)

    def swap(self, data: bytes) -> bool:
        """S3 makes the check itself, and a mounted disk is locked. Elsewhere it is made just before the write."""
        if getattr(self.files, "local_file", False):
            return self._swap_file(data)
        if self._now() != self.data:
            return False
        if "s3" in self.files.protocol:
            try:
                self.files.pipe_file(self.path, data, **({"IfMatch": self.etag} if self.etag else {"mode": "create"}))
                return True
            except OSError as error:
                # The first of two tries may have been written, with its answer lost.
                if (now := self._now()) != self.data:
                    return now == data
                if error.errno != errno.ENOSYS:  # Some compatible servers have no conditional writes.
                    raise
        self.files.pipe_file(self.path, data)
        return True

    def _swap_file(self, data: bytes) -> bool:
        path = Path(self.path)
        with FileLock(path.with_name(f".{path.name}.lock"), timeout=_LOCK_SECONDS):
            if self._now() != self.data:
                return False
            with replacing(path) as scratch:
                scratch.write_bytes(data)
        return True

    def _now(self) -> bytes | None:
        return self.read(self.files, self.path).data
