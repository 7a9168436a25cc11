"""Predicts a one-vs-one model's labels without evaluating every pair of classes.

A class that wins all its own pairs has more votes than any other can get, so it is the exact label, and its pairs use
only some of the support vectors. The first candidate is the class of the nearest of a few prototypes. The next is
the class that beat it by the largest margin. A wrong guess costs time, but never changes a label.
"""

from collections.abc import Callable, Sequence
from itertools import chain
from typing import NamedTuple, cast

import numpy as np
from scipy import sparse

from svmd_solver.data import make_dense_layout
from svmd_solver.kernels import find_nearest_centers, fit_k_means
from svmd_solver.models.evaluators import TiledCoefs, split_into_tiles
from svmd_solver.models.margins import KernelMargins
from svmd_solver.models.model import Model
from svmd_solver.runtime import Array, Matrix, ThreadPool
from svmd_solver.runtime.simd import MAX_LANES

UNDECIDED = -1
_MAX_WIDTH = 4096  # Prototypes are dense.
_PROTOTYPE_COST_FRACTION = 0.03  # The cost of searching the prototypes, relative to that of scoring all pairs.
_MAX_COST_FRACTION = 0.6  # The limit on the mean cost of one class's pairs, relative to that of all pairs.
_MAX_ATTEMPTS = 2
_K_MEANS_ITERATIONS = 2


class _ClassPairs(NamedTuple):
    """The problems of one class, ordered by the opposing class."""

    terms: TiledCoefs
    problems: Array


class OvoEarlyExitPredictor:
    """Predicts labels from the pairs of one candidate class at a time. Create one with `create`."""

    def __init__(self, model: Model, margins: KernelMargins, pairs: list[_ClassPairs]) -> None:
        self._margins = margins
        self._pairs = pairs
        self._intercepts = model.intercepts  # Not a copy: an estimator's user may write into it.
        coefs = cast(Matrix, model.coefs).tocoo()
        first_classes, second_classes = np.triu_indices(len(pairs), 1)
        vector_classes = np.zeros(coefs.shape[1], np.int64)
        vector_classes[coefs.col] = np.where(coefs.data > 0, first_classes[coefs.row], second_classes[coefs.row])
        self._layout = make_dense_layout(model.vectors)
        prototype_fraction = min(1.0, _PROTOTYPE_COST_FRACTION * margins.row_cost / (model.width * len(vector_classes)))
        prototypes = []
        for class_index in np.unique(vector_classes):
            vectors = model.vectors[np.flatnonzero(vector_classes == class_index)]
            vectors = vectors.toarray() if sparse.issparse(vectors) else vectors
            prototype_count = 1 + int(prototype_fraction * len(vectors))
            prototypes.append(fit_k_means(vectors, self._layout, prototype_count, _K_MEANS_ITERATIONS))
        self._prototypes = self._layout.to_samples(np.concatenate(prototypes), np.float32)
        self._prototype_classes = np.unique(vector_classes).repeat([len(centers) for centers in prototypes])

    @staticmethod
    def create(model: Model, margins: KernelMargins) -> OvoEarlyExitPredictor | None:
        """Create a predictor, or return None if it would save too little."""
        if model.width > _MAX_WIDTH or margins.skips_far_vectors:
            return None
        coefs = cast(Matrix, model.coefs).sorted_indices()
        first_classes, second_classes = np.triu_indices(len(model.classes), 1)
        pairs = []
        for class_index in range(len(model.classes)):
            problems = np.flatnonzero((first_classes == class_index) | (second_classes == class_index))
            pairs.append(_ClassPairs(terms=split_into_tiles(coefs[problems]), problems=problems))
        cost = np.mean([margins.estimate_row_cost(class_pairs.terms) for class_pairs in pairs])
        return OvoEarlyExitPredictor(model, margins, pairs) if cost < _MAX_COST_FRACTION * margins.row_cost else None

    def _guess_classes(self, X: Matrix) -> Array:
        return self._prototype_classes[find_nearest_centers(self._layout.to_samples(X, np.float32), self._prototypes)]

    def _test_candidate(self, X: Matrix, candidate: int) -> Array:
        """Return for each row the candidate if it wins all its pairs, and otherwise the class that beats it by most."""
        pairs = self._pairs[candidate]
        leads = self._margins(X, pairs.terms) + self._intercepts[pairs.problems, None]
        leads[:candidate] *= -1  # It is the second class of those pairs, and so loses their ties.
        wins = (leads[:candidate] > 0).all(axis=0) & (leads[candidate:] >= 0).all(axis=0)
        opponents = leads.argmin(axis=0)
        return np.where(wins & np.isfinite(leads.sum(axis=0)), candidate, opponents + (opponents >= candidate))

    def predict(self, get_rows: Callable[[slice | Array], Matrix], chunks: Sequence[slice], pool: ThreadPool) -> Array:
        """Return the class index of each row in `chunks`, or UNDECIDED. `get_rows` selects rows by slice or index."""
        candidates = np.concatenate(pool.map(lambda chunk: self._guess_classes(get_rows(chunk)), chunks))
        y_pred = np.full(len(candidates), UNDECIDED)
        chunk_size = chunks[0].stop

        def test_rows(rows: Array) -> None:
            winners = self._test_candidate(get_rows(rows), candidates[rows[0]])
            y_pred[rows] = np.where(winners == candidates[rows], winners, UNDECIDED)
            candidates[rows] = winners

        for _ in range(_MAX_ATTEMPTS):
            undecided = np.flatnonzero(y_pred == UNDECIDED)
            undecided = undecided[np.argsort(candidates[undecided], kind="stable")]
            groups = np.split(undecided, np.flatnonzero(np.diff(candidates[undecided])) + 1)
            # A smaller group would leave most lanes idle, so that scoring all pairs costs it less.
            groups = [group for group in groups if len(group) >= MAX_LANES // 4]
            chunks_by_group = (np.split(group, range(chunk_size, len(group), chunk_size)) for group in groups)
            pool.map(test_rows, list(chain.from_iterable(chunks_by_group)))
        return y_pred
