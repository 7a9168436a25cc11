"""The interface between the training loop and the methods that solve its problems, and the types that cross it."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np
from scipy import sparse

from svmd_solver.kernels import Kernel
from svmd_solver.runtime import Array, Matrix
from svmd_solver.solvers import Batch, Iterate, StoppingRule
from svmd_solver.training.decomposition import ProblemBatch

_SPLIT_ROUNDING = 2.0**-51  # The relative rounding error of splitting a merged beta, per duplicate.
_MAX_FOLD_TOL = 0.1  # Enough for fitting a sigmoid. Measured by log loss on the benchmark's datasets.


class Support(NamedTuple):
    """The support vectors in scikit-learn's form: rows of the user's X, grouped by class, with duplicates separate."""

    rows: Array
    codes: Array  # Each support vector's class index.
    vector_indices: Array  # Each support vector's row in `vectors`.
    vectors: Matrix  # The distinct support vectors.
    beta: Matrix  # CSR, problems by support vectors.


class MergedDual(NamedTuple):
    """The dual solution as it was solved, with duplicate rows merged."""

    beta: Matrix  # CSR, problems by distinct support vectors.
    vectors: Matrix
    vector_rows: Array  # Each vector's training row.
    rows: Array  # Each training row's index in the user's X.
    first_duplicates: Array  # The first training row that equals each training row.
    codes: Array  # Each training row's class index.
    bounds: Array  # The upper bound on each training row's |beta|.
    scales: Array  # The factor by which each problem multiplies `bounds`.

    def _split_among_duplicates(self) -> tuple[Array, Array, Array]:
        """Return each beta's value, problem and training row. A merged beta fills each copy to its bound in turn."""
        sorted_rows = np.argsort(self.first_duplicates, kind="stable")
        counts = np.bincount(self.first_duplicates)
        entries = self.beta.tocoo()
        first_rows = self.vector_rows[entries.col]
        starts = (np.cumsum(counts) - counts)[first_rows]  # The start of each entry's duplicates in `sorted_rows`.
        remainders = np.abs(entries.data)
        negligible = _SPLIT_ROUNDING * remainders * counts[first_rows]
        unfinished = np.arange(len(remainders))
        parts = []
        for copy in itertools.count():
            rows = sorted_rows[starts[unfinished] + copy]
            bounds = self.bounds[rows] * self.scales[entries.row[unfinished]]
            reaches_bound = remainders[unfinished] >= bounds - negligible[unfinished]
            portions = np.where(reaches_bound, bounds, remainders[unfinished])
            parts.append((np.sign(entries.data[unfinished]) * portions, entries.row[unfinished], rows))
            remainders[unfinished] -= portions
            has_more_copies = counts[first_rows[unfinished]] > copy + 1
            unfinished = unfinished[(remainders[unfinished] > negligible[unfinished]) & has_more_copies]
            if not len(unfinished):
                break
        values, problems, rows = map(np.concatenate, zip(*parts, strict=True))
        return values, problems, rows

    def to_support(self) -> Support:
        values, problems, rows = self._split_among_duplicates()
        keys, columns = np.unique(self.codes[rows] * len(self.rows) + rows, return_inverse=True)
        codes, rows = np.divmod(keys, len(self.rows))
        return Support(
            rows=self.rows[rows],
            codes=codes,
            vector_indices=np.searchsorted(self.vector_rows, self.first_duplicates[rows]),
            vectors=self.vectors,
            beta=sparse.csr_array((values, (problems, columns)), (self.beta.shape[0], len(keys))),
        )


class BatchSolution(NamedTuple):
    """Solved problems. Each has a segment of `values`, and one entry in each array from `intercepts` on."""

    batch: Batch  # The problems' segments.
    indices: Array  # Training rows for a kernel backend, and features for a linear one.
    values: Array  # Beta for each row, or the weight of each feature.
    intercepts: Array
    gaps: Array
    steps: Array
    scales: Array  # The factor by which `values` are scaled relative to the costs. It is 1 except for nu-SVC.
    sigmoids: Array | None = None  # (problems, 2), once calibrated.
    folds: tuple[BatchSolution, ...] = ()  # Compact solutions of the calibration folds that an exponent is fitted on.
    # `compact` drops these two.
    margins: Array | None = None  # For each of the batch's rows, those of cost zero included.
    iterate: Iterate | None = None  # SMO's warm start.

    def compact(self) -> BatchSolution:
        """Drop the zero values, `margins` and `iterate`."""
        nonzero = self.values != 0
        used = nonzero.nonzero()[0]
        return self._replace(
            batch=Batch.from_sizes(np.add.reduceat(nonzero, self.batch.starts, dtype=np.int64)),
            indices=self.indices[used],
            values=self.values[used],
            margins=None,
            iterate=None,
        )

    @staticmethod
    def join(parts: Sequence[BatchSolution]) -> BatchSolution:
        """Concatenate compact solutions."""
        if len(parts) == 1:
            return parts[0]
        sigmoids = [part.sigmoids for part in parts if part.sigmoids is not None]
        return BatchSolution(
            batch=Batch.from_sizes(np.concatenate([part.batch.sizes for part in parts])),
            indices=np.concatenate([part.indices for part in parts]),
            values=np.concatenate([part.values for part in parts]),
            intercepts=np.concatenate([part.intercepts for part in parts]),
            gaps=np.concatenate([part.gaps for part in parts]),
            steps=np.concatenate([part.steps for part in parts]),
            scales=np.concatenate([part.scales for part in parts]),
            sigmoids=np.concatenate(sigmoids) if sigmoids else None,
            # A part that stalled has no folds, and the result then has none.
            folds=tuple(map(BatchSolution.join, zip(*(part.folds for part in parts), strict=False))),
        )

    def to_matrix(self, columns: Array, width: int) -> Matrix:
        """Return the values as a CSR array with a row for each problem. `columns` has each value's column."""
        starts = np.append(self.batch.starts, len(self.values))
        return sparse.csr_array((self.values, columns, starts), (len(self.batch.sizes), width))


class Solve(Protocol):
    """Solves one batch of problems. It may be called again, with other costs."""

    def __call__(self, costs: Array, start: BatchSolution | None, stop: StoppingRule) -> BatchSolution:
        """`costs` has an entry for each of the batch's rows. `start` is the solution for other costs."""


class ModelParameters(NamedTuple):
    """The fields of a `Model` that a backend determines."""

    kernel: Kernel
    vectors: Matrix
    coefs: Matrix | None
    intercepts: Array
    dual: MergedDual | None = None  # For the estimators' attributes. None for a linear backend.


class TrainingBackend(ABC):
    """Solves the problems of one training set, and builds a model's parameters from their solutions."""

    first_duplicates: Array | None = None  # The first row that equals each training row, if duplicates are merged.
    order: Array | None = None  # The order in which problems must list the training rows, if it matters.
    supports_batches = False  # Whether a `ProblemBatch` may have any number of problems.
    max_joint_problems = 1  # Otherwise, the number of problems that are solved jointly at the cost of one.

    @abstractmethod
    def create_solver(self, problems: ProblemBatch) -> Solve:
        """Create the solver for one batch, with the state that its calls share, such as kernel values."""

    def get_fold_tolerance(self, tol: float) -> float:
        """Return the tolerance for the calibration folds."""
        return max(tol, min(100 * tol, _MAX_FOLD_TOL))

    @abstractmethod
    def assemble(self, solution: BatchSolution, C: float) -> ModelParameters:
        """Build the model's parameters from the compact solution of all the problems."""
