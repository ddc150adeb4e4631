"""Pack token sequences into prefix trees, so that one forward pass reads each shared prefix once."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray


class PrefixTree:
    def __init__(self) -> None:
        self.tokens: list[int] = []
        self.depths: list[int] = []
        self.paths: dict[int, list[int]] = {}
        """For each sequence's number, the node of each of its tokens."""
        self._children: dict[tuple[int, int], int] = {}

    def add(self, number: int, sequence: Sequence[int]) -> None:
        path, node = [], -1
        for depth, token in enumerate(sequence):
            node = self._children.setdefault((node, token), len(self.tokens))
            if node == len(self.tokens):
                self.tokens.append(token)
                self.depths.append(depth)
            path.append(node)
        self.paths[number] = path

    def visibility(self) -> NDArray[np.bool_]:
        """Row `a`, column `b`: whether node `b` is `a` or one of its ancestors."""
        visible = np.zeros((len(self.tokens), len(self.tokens)), dtype=bool)
        for path in self.paths.values():
            visible[np.ix_(path, path)] = True
        return np.tril(visible)


def pack(sequences: dict[int, list[int]], size: int) -> Iterator[PrefixTree]:
    """Fill trees in dictionary order, closing each once its branches hold `size` tokens."""
    tree, trunk = PrefixTree(), 0
    for number in sorted(sequences, key=sequences.__getitem__):
        tree.add(number, sequences[number])
        trunk = trunk or len(tree.tokens)
        if len(tree.tokens) - trunk >= size:
            yield tree
            tree, trunk = PrefixTree(), 0
    if tree.paths:
        yield tree
