"""The overlay's encoder until a first artifact brings a real one: it matches words and their parts."""

import re
import zlib
from collections.abc import Sequence

import numpy as np

from afterword.retrieval.encoder import Vectors, encodable, normalise

_WIDTH = 1024


class LexicalEncoder:
    def encode(self, texts: Sequence[str]) -> Vectors:
        counts = np.zeros((len(texts), _WIDTH), dtype=np.float32)
        for row, text in enumerate(texts):
            for code in map(zlib.crc32, _pieces(text)):
                counts[row, code % _WIDTH] += 1 if code & _WIDTH else -1
        return normalise(counts)


def _pieces(text: str) -> set[bytes]:
    words = (f" {word} " for word in re.findall(r"\w+", encodable(text).casefold()))
    return {word[start : start + 3].encode() for word in words for start in range(len(word) - 2)}
