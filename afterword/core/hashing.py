"""Content hashes, for ids and cache keys that must be the same in every process and release."""

import hashlib
import json


def digest(*parts: object, length: int = 32) -> str:
    """Hash JSON-serialisable values to `length` hexadecimal digits."""
    encoded = json.dumps(parts, sort_keys=True, separators=(",", ":")).encode()
    return hashlib.sha256(encoded).hexdigest()[:length]


def text_hash(*texts: str) -> str:
    """The same as `sha256` in SQL of the texts joined by `chr(31)`. Tombstones keep these in place of erased text."""
    return hashlib.sha256("\x1f".join(texts).encode(errors="replace")).hexdigest()
