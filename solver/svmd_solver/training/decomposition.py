"""Decomposes a training set into binary problems, which can be solved independently and in any order."""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from svmd_solver.inputs import TrainingSet
from svmd_solver.models import REST, ClassPair
from svmd_solver.options import Options
from svmd_solver.runtime import Array, Matrix
from svmd_solver.solvers import Batch

_BATCH_ROWS = 10_000  # The arrays of a batch of this size fit in the L2 cache.
_BATCHES_PER_THREAD = 6  # Enough to keep every thread busy to the end.


class PreparedData(NamedTuple):
    """The rows with nonzero weight, grouped by class if there are more than two. Each array has an entry per row."""

    data: TrainingSet
    rows: Array  # The index in the user's X.
    codes: Array
    values: Array
    weights: Array

    @staticmethod
    def from_training_set(data: TrainingSet) -> PreparedData:
        targets = data.targets
        rows = targets.weights.nonzero()[0]
        if len(targets.classes) > 2:
            rows = rows[np.argsort(targets.codes[rows], kind="stable")]
        is_original_order = len(rows) == len(targets.weights) and len(targets.classes) <= 2
        kept = slice(None) if is_original_order else rows  # A slice avoids copies.
        return PreparedData(
            data=data, rows=rows, codes=targets.codes[kept], values=targets.values[kept], weights=targets.weights[kept]
        )

    @property
    def class_count(self) -> int:
        return len(self.data.targets.classes)

    @property
    def width(self) -> int:
        return int(self.data.X.shape[1])

    def get_features(self) -> Matrix:
        """Return X in the order of `rows`. It is copied only if that differs from the user's order."""
        is_original_order = len(self.rows) == self.data.X.shape[0] and self.class_count <= 2
        return self.data.X if is_original_order else self.data.X[self.rows]


def compute_costs(weights: Array, C: float) -> Array:
    """Compute the upper bound on each row's alpha. It is zero for a weight of zero, even if C is infinite."""
    return np.where(weights > 0, np.inf, 0.0) if np.isinf(C) else C * weights


class ProblemBatch(NamedTuple):
    """Concatenated binary problems. Each array has an entry for each row of each problem."""

    batch: Batch
    rows: Array  # The index of the training row.
    targets: Array  # The sign, 1 or -1, or for regression the target.
    weights: Array  # The sample weight, summed over the row's duplicates.
    class_weights: Array | float


def estimate_row_fraction(pairs: Sequence[ClassPair], class_count: int) -> float:
    """Estimate the fraction of the rows that each of these problems has."""
    return 1 if pairs[0][1] == REST else 2 / class_count


class Decomposition:
    """The problems of one fit. Duplicate rows with equal targets are merged into the first, with their total weight."""

    def __init__(
        self, prepared: PreparedData, options: Options, first_duplicates: Array | None, order: Array | None
    ) -> None:
        self._prepared = prepared
        self._options = options
        self._weights = prepared.weights
        if first_duplicates is not None:
            self._weights = np.bincount(first_duplicates, prepared.weights, len(prepared.rows))
        rows = self._weights.nonzero()[0]
        if order is not None:
            rows = order[self._weights[order] > 0]
            if prepared.class_count > 2 and options.multiclass == "ovo":
                rows = rows[np.argsort(prepared.codes[rows], kind="stable")]
        self._distinct_rows = rows
        self._class_starts = prepared.codes[rows].searchsorted(np.arange(prepared.class_count + 1))

    def choose_batch_size(self, pairs: Sequence[ClassPair], thread_count: int) -> int:
        """Choose how many of these problems to solve at a time."""
        row_count = len(self._distinct_rows) * estimate_row_fraction(pairs, self._prepared.class_count)
        return max(1, int(min(_BATCH_ROWS / row_count, len(pairs) / thread_count / _BATCHES_PER_THREAD)))

    def _select_rows(self, pairs: Array) -> tuple[Batch, Array]:
        if pairs[0, 1] == REST:
            rows = np.tile(self._distinct_rows, len(pairs)) if len(pairs) > 1 else self._distinct_rows
            return Batch.from_sizes([len(self._distinct_rows)] * len(pairs)), rows
        starts = self._class_starts[pairs.ravel()]
        sides = Batch.from_sizes(self._class_starts[pairs.ravel() + 1] - starts)
        indices = np.arange(sides.sizes.sum()) + sides.repeat(starts - sides.starts)
        return Batch.from_sizes(sides.sizes[::2] + sides.sizes[1::2]), self._distinct_rows[indices]

    def create_problems(self, pairs: Sequence[ClassPair]) -> ProblemBatch:
        prepared = self._prepared
        classes = np.fromiter(chain.from_iterable(pairs), np.int64).reshape(-1, 2)
        batch, rows = self._select_rows(classes)
        codes = prepared.codes[rows]
        if self._options.is_classification:
            targets = np.where(codes == batch.repeat(classes[:, 0]), 1.0, -1.0)
        else:
            targets = prepared.values[rows]
        weights_by_class = prepared.data.targets.class_weights
        class_weights = 1.0 if (weights_by_class == 1).all() else weights_by_class[codes]
        is_one_vs_rest = pairs[0][1] == REST and prepared.class_count > 2
        if is_one_vs_rest and self._options.traits.uses_liblinear_class_weights:
            class_weights = np.where(targets > 0, class_weights, 1.0)
        return ProblemBatch(
            batch=batch, rows=rows, targets=targets, weights=self._weights[rows], class_weights=class_weights
        )
