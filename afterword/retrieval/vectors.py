"""Find the rows with the highest inner product: exactly in a small index, through inverted lists in a large one."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import faiss
import numpy as np

from afterword.core.progress import log
from afterword.retrieval.arrays import Rows, load_array, worth_mapping
from afterword.retrieval.encoder import Vectors
from afterword.retrieval.scopes import Selection

EXACT_UP_TO = 20_000
RECALL_FILE = "recall.json"

_EXACT = "vectors.faiss"
_LISTS = "lists.faiss"
_CODES = "codes.faiss"
_SKETCHES, _AXES = "sketches.faiss", "axes.npy"
_RECALL_AT = 10
# Above the 0.95 that is promised, since it is measured on a sample.
_WANTED_RECALL = 0.97
_MOST_PROBES = 300
# The lists hold 8-bit codes, so a few more rows than asked for are scored again exactly.
_RESCORED_SPARES = 8
# From this size the exact vectors would push the encoder's weights out of the processor's cache at every query.
_CODES_FROM = 2000
_SHORTLIST_SPARES = 24
_BLOCK = 65_536
_SKETCH_WIDTH = 128
_SKETCH_SPARES = 52
# Sketches cost time where they fail, so they are saved only if they settle this share of searches.
_LEAST_SETTLED = 0.75


class _Codes:
    """The rows in 8 bits a value, a quarter of the memory. With `axes`, their sketches instead, which are narrower."""

    def __init__(self, index: Any, axes: Vectors | None = None) -> None:
        self.index = index
        self._axes = axes
        self._spares = _SHORTLIST_SPARES if axes is None else _SKETCH_SPARES
        # The quantiser keeps each dimension's minimum, then its range. A value is off by at most half of 255 steps.
        self._half_steps = faiss.vector_to_array(index.sq.trained)[index.d :] / 510

    def shortlist(self, vector: Vectors, depth: int) -> tuple[Rows, float]:
        """Return the likely best rows, and a score that no other row exceeds."""
        query = _padded(vector[None]) if self._axes is None else _sketch(vector, self._axes)[None]
        rough, rows = self.index.search(query, depth + self._spares)
        return rows[rows >= 0], float(rough[0, -1]) + float(np.abs(query[0]) @ self._half_steps) + 1e-5


class VectorSearch:
    def __init__(self, exact: Any, lists: Any = None, codes: Sequence[_Codes] = ()) -> None:
        self._exact = exact
        self._lists = lists
        self._codes = codes
        self._size = int(exact.ntotal)

    @classmethod
    def build(cls, matrix: Vectors) -> Self:
        exact = faiss.IndexFlatIP(matrix.shape[1])
        exact.add(matrix)
        return cls(exact)

    def __len__(self) -> int:
        return self._size

    @property
    def matrix(self) -> Vectors:
        """A read-only view of every row, valid while this object lives."""
        view: Vectors = faiss.rev_swig_ptr(self._exact.get_xb(), len(self) * self._exact.d).reshape(len(self), -1)
        view.flags.writeable = False
        return view

    def scores(self, vector: Vectors, rows: Rows) -> Vectors:
        vector, rows = np.ascontiguousarray(vector, np.float32), np.ascontiguousarray(rows, np.int64)
        scores = np.empty(len(rows), dtype=np.float32)
        if len(rows):
            with one_thread():
                pointers = (faiss.swig_ptr(scores), faiss.swig_ptr(rows))
                self._exact.compute_distance_subset(1, faiss.swig_ptr(vector), len(rows), *pointers)
        return scores

    def search(self, vector: Vectors, depth: int, selection: Selection | None = None) -> tuple[Vectors, Rows]:
        """Return the scores and rows of the best `depth` in `selection`, best first; fewer only if it has fewer."""
        count = len(self) if selection is None else selection.count
        depth, selection = min(depth, count), None if count == len(self) else selection
        if not depth:
            return np.empty(0, np.float32), np.empty(0, np.int64)
        if self._lists is not None and count > EXACT_UP_TO:
            rows = self._from_lists(vector, depth + _RESCORED_SPARES, selection)
            if len(rows) >= depth:
                return self._best(vector, rows, depth)
        if selection is not None:
            return self._best(vector, selection.rows, depth)
        for codes in self._codes:
            if proven := self._from_codes(codes, vector, depth):
                return proven
        with one_thread():
            scores, rows = self._exact.search(vector[None], depth)
        return scores[0][rows[0] >= 0], rows[0][rows[0] >= 0]

    def _best(self, vector: Vectors, rows: Rows, depth: int) -> tuple[Vectors, Rows]:
        scores = self.scores(vector, rows)
        kept = np.argpartition(-scores, depth - 1)[:depth]
        kept = kept[np.lexsort((rows[kept], -scores[kept]))]
        return scores[kept], rows[kept]

    def _from_codes(self, codes: _Codes, vector: Vectors, depth: int) -> tuple[Vectors, Rows] | None:
        """None where a row outside the shortlist might be among the best."""
        with one_thread():
            rows, ceiling = codes.shortlist(vector, depth)
        if len(rows) < depth:
            return None
        scores, rows = self._best(vector, rows, depth)
        return (scores, rows) if float(scores[-1]) > ceiling else None

    def _from_lists(self, vector: Vectors, depth: int, selection: Selection | None) -> Rows:
        parameters = None
        if selection is not None:
            # A filter thins every list, so as many more lists are read.
            lists = min(self._lists.nlist, -(-self._lists.nprobe * selection.size // selection.count))
            selector = faiss.IDSelectorBitmap(len(selection.bits), faiss.swig_ptr(selection.bits))
            parameters = faiss.SearchParametersIVF()
            parameters.sel, parameters.nprobe = selector, lists
        with one_thread():
            rows: Rows = self._lists.search(_padded(vector[None]), depth, params=parameters)[1][0]
        return rows[rows >= 0]

    def save(self, folder: Path, probes: Vectors | None = None) -> None:
        """A large index also gets inverted lists, if they reach the wanted recall for `probes`, a sample of queries."""
        faiss.write_index(self._exact, str(folder / _EXACT))
        if len(self) > EXACT_UP_TO and self._save_lists(folder, probes):
            return
        if len(self) >= _CODES_FROM:
            faiss.write_index(_quantised(self.matrix), str(folder / _CODES))
            if self._exact.d >= 2 * _SKETCH_WIDTH:
                self._save_sketches(folder, self._probes(probes))

    def _save_sketches(self, folder: Path, probes: Vectors) -> None:
        axes = _main_axes(self.matrix)
        codes = _Codes(_quantised(np.array([_sketch(row, axes) for row in self.matrix])), axes)
        if np.mean([bool(self._from_codes(codes, probe, _RECALL_AT)) for probe in probes]) >= _LEAST_SETTLED:
            faiss.write_index(codes.index, str(folder / _SKETCHES))
            np.save(folder / _AXES, axes)

    def _save_lists(self, folder: Path, probes: Vectors | None) -> bool:
        log.info("Building approximate search over %s vectors", f"{len(self):,}")
        approximate = VectorSearch(self._exact, _inverted_lists(self.matrix))
        recall = approximate._tune(self._probes(probes))
        if recall >= _WANTED_RECALL:
            faiss.write_index(approximate._lists, str(folder / _LISTS))
        check = {"approximate": recall >= _WANTED_RECALL, "recall_at_10": round(recall, 4)}
        (folder / RECALL_FILE).write_text(json.dumps(check), encoding="utf-8")
        return recall >= _WANTED_RECALL

    def _probes(self, given: Vectors | None) -> Vectors:
        """Fill up a small sample with mixtures of two rows, which are harder to search for than the rows are."""
        pairs = np.random.default_rng(0).integers(len(self), size=(2, _MOST_PROBES // 3))
        mixtures: Vectors = self.matrix[pairs[0]] + self.matrix[pairs[1]] / 2
        if given is None:
            return mixtures
        return np.concatenate([given[:_MOST_PROBES], mixtures[len(given) :]])

    def _tune(self, probes: Vectors) -> float:
        """Read more and more lists until the recall is reached, or the search would be no faster than the exact one."""
        to_reach = self._exact.search(probes, _RECALL_AT)[0][:, -1] - 1e-5
        self._lists.nprobe = 8
        while True:
            found = np.array([self.search(probe, _RECALL_AT)[0] for probe in probes])
            recall = float((found >= to_reach[:, None]).mean())
            if recall >= _WANTED_RECALL or self._lists.nprobe > self._lists.nlist // 2:
                return recall
            self._lists.nprobe = int(self._lists.nprobe * 1.5)

    @classmethod
    def load(cls, folder: Path) -> Self:
        codes = [_Codes(_read(folder / _SKETCHES), load_array(folder / _AXES))] if (folder / _AXES).exists() else []
        codes += [_Codes(_read(folder / _CODES))] if (folder / _CODES).exists() else []
        return cls(_read(folder / _EXACT), _read(folder / _LISTS) if (folder / _LISTS).exists() else None, codes)


def _main_axes(matrix: Vectors) -> Vectors:
    """The rows' principal directions, and the last dimension, where a query is large in order to pick up a bias."""
    axes = np.zeros((_SKETCH_WIDTH - 1, matrix.shape[1]), dtype=np.float32)
    moments = (matrix.T @ matrix)[:-1, :-1].astype(np.float64)
    axes[:-1, :-1], axes[-1, -1] = np.linalg.eigh(moments)[1].T[1 - len(axes) :], 1
    return axes


def _sketch(vector: Vectors, axes: Vectors) -> Vectors:
    """A vector along `axes`, then the length of its rest. Two sketches' inner product is at least their vectors'."""
    sketch = np.empty(_SKETCH_WIDTH, dtype=np.float32)
    sketch[:-1] = along = axes.dot(vector)
    # A little is added, so that rounding never shortens the rest.
    sketch[-1] = max(1.00001 * float(vector.dot(vector)) - float(along.dot(along)), 0) ** 0.5
    return sketch


def _quantised(matrix: Vectors) -> Any:
    extremes = _padded(np.stack([matrix.min(axis=0), matrix.max(axis=0)]))
    codes = faiss.IndexScalarQuantizer(extremes.shape[1], faiss.ScalarQuantizer.QT_8bit, faiss.METRIC_INNER_PRODUCT)
    codes.train(extremes)
    return _filled(codes, matrix)


def _inverted_lists(matrix: Vectors) -> Any:
    size, width = len(matrix), _padded(matrix[:1]).shape[1]
    count = int(2 * size**0.5)
    codes = faiss.ScalarQuantizer.QT_8bit
    lists = faiss.IndexIVFScalarQuantizer(faiss.IndexFlatIP(width), width, count, codes, faiss.METRIC_INNER_PRODUCT)
    lists.cp.niter, lists.cp.min_points_per_centroid = 8, 1
    lists.train(_padded(matrix[np.sort(np.random.default_rng(0).permutation(size)[: 40 * count])]))
    return _filled(lists, matrix)


def _filled(index: Any, matrix: Vectors) -> Any:
    for start in range(0, len(matrix), _BLOCK):
        index.add(_padded(matrix[start : start + _BLOCK]))
    return index


def _padded(matrix: Vectors) -> Vectors:
    """FAISS scans 8-bit codes with vector instructions only where the width is a multiple of 16."""
    zeros = np.zeros((len(matrix), -matrix.shape[1] % 16), dtype=np.float32)
    return np.concatenate([matrix, zeros], axis=1, dtype=np.float32)


def _read(path: Path) -> Any:
    return faiss.read_index(str(path), faiss.IO_FLAG_MMAP_IFC if worth_mapping(path) else 0)


@contextmanager
def one_thread() -> Iterator[None]:
    """One query gains nothing from OpenMP, whose thread pool hangs a process that was forked after using it."""
    before = faiss.omp_get_max_threads()
    faiss.omp_set_num_threads(1)
    try:
        yield
    finally:
        faiss.omp_set_num_threads(before)
