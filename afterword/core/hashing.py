"""Content hashes, for ids and cache keys that must be the same in every process and release."""

import hashlib
import json


def digest(*parts: object, length: int = 32) -> str:
    """Hash JSON-serialisable values to `length` hexadecimal digits."""
    encoded = json.dumps(parts, sort_keys=True, separators=(",", ":")).encode()
    return hashlib.sha256(encoded).hexdigest()[:length]
