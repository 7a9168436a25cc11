"""Computes a model's labels, scores and probabilities for a matrix."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np
from scipy import sparse

from svmd_solver.inputs import as_matrix
from svmd_solver.kernels import MIN_THREAD_FLOPS
from svmd_solver.models.early_exit import UNDECIDED, OvoEarlyExitPredictor
from svmd_solver.models.margins import KernelMargins, LinearMargins
from svmd_solver.models.model import Model, compute_ovo_scores
from svmd_solver.models.probabilities import compute_class_probabilities
from svmd_solver.runtime import Array, Matrix, ThreadPool
from svmd_solver.runtime.simd import MAX_LANES, pad_to_vectors
from svmd_table.errors import InvalidInput

_CHUNK_VALUES = 1 << 19  # Margins and features that one thread holds at a time.
_MIN_EARLY_EXIT_COST = 8 * MIN_THREAD_FLOPS  # Per class. Below it, early exit's overhead exceeds its gain.
_VALUE_COST = 64  # In multiply-adds: the processing of one margin, or one scaled value.


class Scaler(Protocol):
    """A transformation that is applied to the rows before they are scored."""

    shifts: bool  # Whether it makes sparse rows dense.

    def __call__(self, X: Matrix) -> Matrix: ...


class Prediction(NamedTuple):
    """A model's outputs for some rows."""

    y_pred: Array  # Each row's class index; for regression, its value.
    scores: Array | None  # (rows,) for one problem; else a column for each class, or each pair.
    probabilities: Array | None  # Rows by classes.

    @staticmethod
    def join(parts: Sequence[Prediction]) -> Prediction:
        scores = [part.scores for part in parts if part.scores is not None]
        probabilities = [part.probabilities for part in parts if part.probabilities is not None]
        return Prediction(
            y_pred=np.concatenate([part.y_pred for part in parts]),
            scores=np.concatenate(scores) if scores else None,
            probabilities=np.concatenate(probabilities) if probabilities else None,
        )

    def slice_rows(self, start: int, stop: int) -> Prediction:
        return Prediction(
            y_pred=self.y_pred[start:stop],
            scores=None if self.scores is None else self.scores[start:stop],
            probabilities=None if self.probabilities is None else self.probabilities[start:stop],
        )


def _fold_extra_columns(X: Matrix, width: int) -> Matrix:
    """Replace the columns of X past `width` with one column that has the same norm."""
    extra = X[:, width:].astype(np.float64)
    extra_norms = np.sqrt((extra * extra).sum(axis=1))[:, None]
    if sparse.issparse(X):
        return sparse.hstack([X[:, :width], sparse.csr_array(extra_norms)])
    return np.hstack([X[:, :width], extra_norms])


class Scorer:
    """A model prepared for prediction. It is thread-safe.

    With `takes_wider_rows`, or if the model has an open width, extra columns count as features that were zero in
    training, as in LIBSVM. A `scaler` drops them, as LIBSVM's svm-scale does.
    """

    def __init__(self, model: Model, scaler: Scaler | None = None, takes_wider_rows: bool = False) -> None:
        self.model = model
        self._scaler = scaler
        self._takes_wider_rows = takes_wider_rows or model.open_width
        self._is_ovo = len(model.classes) > 2 and model.options.multiclass == "ovo"
        self._intercepts = model.intercepts[:, None]

    def _create_margins(self, vectors: Matrix) -> LinearMargins | KernelMargins:
        model = self.model
        return LinearMargins(vectors) if model.coefs is None else KernelMargins(model.kernel, vectors, model.coefs)

    @cached_property
    def _margins(self) -> LinearMargins | KernelMargins:
        return self._wider_margins if self.model.open_width else self._create_margins(self.model.vectors)

    @cached_property
    def _wider_margins(self) -> LinearMargins | KernelMargins:
        return self._create_margins(_fold_extra_columns(self.model.vectors, self.model.width))

    @cached_property
    def row_cost(self) -> int:
        """The cost of one row, in multiply-adds."""
        return self._margins.row_cost + _VALUE_COST * (len(self._intercepts) + self._densified_column_count)

    @cached_property
    def _early_exit_predictor(self) -> OvoEarlyExitPredictor | None:
        margins = self._margins
        return OvoEarlyExitPredictor.create(self.model, margins) if isinstance(margins, KernelMargins) else None

    @property
    def _densified_column_count(self) -> int:
        return self.model.width if self._scaler and self._scaler.shifts else 0

    def warm(self) -> None:
        """Prepare the model, and compile every pass that a prediction may take."""
        self._margins.warm()
        width = self.model.width
        dense_inputs = [np.zeros((0, width), dtype) for dtype in (np.float32, np.float64) if width < _CHUNK_VALUES]
        for X in [sparse.csr_array((0, width)), *dense_inputs]:
            with suppress(InvalidInput):
                self._predict_chunk(X, with_scores=True, pair_margins=False)

    def _predict_chunk(self, X: Matrix, with_scores: bool, pair_margins: bool) -> Prediction:
        model = self.model
        class_count = len(model.classes)
        if model.open_width or X.shape[1] > model.width:
            margins = self._wider_margins(_fold_extra_columns(X, model.width))
        else:
            margins = self._margins(X)
        margins += self._intercepts
        if not np.isfinite(margins).all():
            raise InvalidInput("the kernel overflows float64 on these rows; they lie far outside the training data")
        class_scores = margins
        if self._is_ovo and (model.sigmoids is None or model.sigmoids_by_class or (with_scores and not pair_margins)):
            class_scores = compute_ovo_scores(margins, class_count)
        probabilities = None
        if model.sigmoids is not None:
            is_pairwise = self._is_ovo and not model.sigmoids_by_class
            inputs = margins if is_pairwise else class_scores
            probabilities = compute_class_probabilities(
                inputs, model.sigmoids, class_count, is_pairwise, model.correction
            )
            y_pred = model.decision.select_classes(probabilities)
        elif class_count > 2:
            y_pred = class_scores.argmax(axis=0)
        elif class_count == 2:
            y_pred = (margins[0] > 0).astype(np.int64)
        else:
            y_pred = margins[0]
        if not with_scores:
            scores = None
        elif len(margins) == 1:
            scores = margins[0]
        else:
            scores = (margins if pair_margins else class_scores).T
        return Prediction(y_pred, scores, probabilities)

    def _choose_chunk_size(self, X: Matrix, thread_count: int) -> int:
        """Choose how many rows to score at a time. It is a multiple of the SIMD width."""
        model = self.model
        row_count = X.shape[0]
        problem_count = len(model.intercepts)
        row_cost = self.row_cost
        if model.coefs is None and sparse.issparse(X) and not self._densified_column_count:  # Zeros cost nothing.
            row_cost = (_VALUE_COST + X.nnz * row_cost // (row_count * model.width * problem_count)) * problem_count
        entries_per_vector = 0 if model.coefs is None else model.vectors.size // (1 + model.vectors.shape[0])
        values_per_row = problem_count + X.size // row_count + self._densified_column_count + entries_per_vector + 1
        memory_limit = _CHUNK_VALUES // values_per_row
        parallel_limit = max(row_count // (4 * thread_count), 4 * MIN_THREAD_FLOPS // row_cost)
        latency_limit = 1000 * MIN_THREAD_FLOPS // row_cost  # About 0.1 seconds.
        return pad_to_vectors(1 + int(min(memory_limit, parallel_limit, latency_limit)))

    def _apply_scaler(self, X: Matrix, first_row: int) -> Matrix:
        if self._scaler is None:
            return X
        return as_matrix(self._scaler(X[:, : self.model.width] if X.shape[1] > self.model.width else X), first_row)

    def predict(
        self,
        X: Matrix,
        *,
        scores: bool = False,
        pair_margins: bool = False,
        n_jobs: int | None = None,
        check: Callable[[], object] | None = None,
    ) -> Prediction:
        """Predict each row's class or value, with probabilities if the model has them, and scores if requested.

        A large batch is scored in chunks. `check` is called before each, from any thread, and may raise to cancel.
        """
        X = as_matrix(X)
        model = self.model
        row_count, width = X.shape
        if width != model.width and not (self._takes_wider_rows and width > model.width):
            raise InvalidInput(f"X has {width} columns, but the model was trained on {model.width}")
        if row_count <= MAX_LANES:
            return self._predict_chunk(self._apply_scaler(X, 0), scores, pair_margins)
        pool = ThreadPool(n_jobs)
        chunk_size = self._choose_chunk_size(X, pool.size)

        def get_scaled_rows(rows: slice | Array) -> Matrix:
            if check:
                check()
            if isinstance(rows, slice):
                return self._apply_scaler(X if chunk_size >= row_count else X[rows], rows.start)
            return self._apply_scaler(X[rows], 0)

        def predict_chunk(rows: slice | Array) -> Prediction:
            return self._predict_chunk(get_scaled_rows(rows), scores, pair_margins)

        chunks = [slice(start, start + chunk_size) for start in range(0, row_count, chunk_size)]
        has_extra_columns = model.open_width or width > model.width
        needs_only_votes = self._is_ovo and not scores and model.sigmoids is None and not has_extra_columns
        is_large_batch = row_count >= len(model.classes) * max(MAX_LANES // 2, _MIN_EARLY_EXIT_COST / self.row_cost)
        if not (needs_only_votes and is_large_batch and (predictor := self._early_exit_predictor)):
            return Prediction.join(pool.map(predict_chunk, chunks))
        y_pred = predictor.predict(get_scaled_rows, chunks, pool)
        if len(undecided := np.flatnonzero(y_pred == UNDECIDED)):
            chunk_size = min(chunk_size, pad_to_vectors(-(-len(undecided) // pool.size)))
            results = pool.map(predict_chunk, np.split(undecided, range(chunk_size, len(undecided), chunk_size)))
            y_pred[undecided] = Prediction.join(results).y_pred
        return Prediction(y_pred=y_pred, scores=None, probabilities=None)
