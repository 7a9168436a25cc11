"""Fits the probability calibration of `probability=True`, on out-of-fold margins.

Each binary problem gets a sigmoid with Platt's smoothed targets ("Probabilistic outputs for support vector machines",
1999), fitted by Newton's method with backtracking (Lin, Lin and Weng, Machine Learning 68, 2007). A weak prior keeps
the slope positive, so that the probability increases with the margin even on very few rows.

The smoothed targets leave some probability on each losing class. With many small classes these remainders add up, and
the top class is underconfident. An exponent on the probabilities (temperature scaling) corrects that.
"""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple, cast

import numpy as np

from svmd_solver.models import Correction, Model, Scorer, apply_exponent
from svmd_solver.runtime import Array, as_variable, inner, nogil
from svmd_solver.runtime.simd import (
    LOG2_E,
    count_lanes,
    exp2,
    fma,
    load,
    maximum,
    minimum,
    pad_to_vectors,
    reduce_sum,
    splat,
    where_greater,
)
from svmd_solver.solvers import Batch
from svmd_solver.training.backend import BatchSolution
from svmd_solver.training.decomposition import PreparedData, ProblemBatch
from svmd_solver.training.duplicates import group_matrix_duplicates

_PRIOR_RATE = 0.25  # The rate of the slope's gamma prior, whose mode is then 4 per standard deviation of the margins.
_MAX_NEWTON_STEPS = 100
_NEGLIGIBLE = 1e-9  # A gain in the loss, or a step, that is not worth taking.
_MIN_DEVIATION = 1e-3  # Differences of margins far inside the solver's tolerance are noise.

# The rows of the array of points.
_MARGIN = 0
_TARGET = 1
_WEIGHT = 2
# The indices in the array of derivatives, by slope (a) and shift (b).
_A = 0
_B = 1
_AA = 2
_AB = 3
_BB = 4

_LOG_EXPONENT_BOUNDS = (np.log(0.2), np.log(20.0))
_MAX_CONFIDENCE = 1 - 1e-12
# The final model has a quarter more rows than a fold's. Its margins are then about 7% larger, and its accuracy rises
# by less than that implies. Without this factor, its confidence exceeds its accuracy by about 0.015.
_FINAL_MODEL_FACTOR = 0.95

_FOLD_COUNT = 5  # As in LIBSVM.
MAX_UNCORRECTED_CLASSES = 3  # Up to this many classes, the probabilities are LIBSVM's, with no exponent.
_EXPONENT_ROWS = 2000  # Held-out rows that are enough to fit the exponent.


class HeldOutMargins(NamedTuple):
    """Out-of-fold margins. Each array has the shape (folds, rows of the batch)."""

    margins: Array
    weights: Array
    counts: Array  # The number of the row's duplicates that the fold held out.


@inner
def _compute_sigmoid_loss(points: Array, count: int, slope: float, shift: float, derivatives: Array) -> float:
    """Compute the negative log posterior, and write its gradient and Hessian to `derivatives`."""
    stride = points.shape[1]
    loss = sum_a = sum_b = sum_aa = sum_ab = sum_bb = splat(points, 0)
    for t in range(0, count, count_lanes(points)):
        x = load(points, _MARGIN * stride + t)
        target = load(points, _TARGET * stride + t)
        weight = load(points, _WEIGHT * stride + t)
        z = fma(x, slope, shift)
        decay = exp2(minimum(z, 0 - z) * LOG2_E)
        # log(1 + decay) = 2 atanh(ratio), whose series reaches float64's precision in 14 terms.
        ratio = decay / (2 + decay)
        series = splat(points, 0)
        for odd in range(27, 0, -2):
            series = fma(series, ratio * ratio, 2 / odd)
        loss = fma(weight, fma(series, ratio, maximum(z, 0)) - target * z, loss)
        top_probability = 1 / (1 + decay)
        residual = weight * (where_greater(z, 0, top_probability, decay * top_probability) - target)
        curvature = weight * decay * top_probability * top_probability
        sum_a = fma(residual, x, sum_a)
        sum_b = sum_b + residual
        sum_aa = fma(curvature * x, x, sum_aa)
        sum_ab = fma(curvature, x, sum_ab)
        sum_bb = sum_bb + curvature
    derivatives[_A] = reduce_sum(sum_a) + _PRIOR_RATE - 1 / slope
    derivatives[_B] = reduce_sum(sum_b)
    derivatives[_AA] = reduce_sum(sum_aa) + slope**-2.0
    derivatives[_AB] = reduce_sum(sum_ab)
    derivatives[_BB] = reduce_sum(sum_bb) + 1e-12
    return reduce_sum(loss) + _PRIOR_RATE * slope - math.log(slope)


@inner
def _minimize_sigmoid_loss(points: Array, count: int, d: Array) -> tuple[float, float]:
    """Return the optimal slope and shift. `d` is a buffer for the derivatives."""
    slope = 1.0
    shift = 0.0
    loss = _compute_sigmoid_loss(points, count, slope, shift, d)
    for _ in range(_MAX_NEWTON_STEPS):
        determinant = d[_AA] * d[_BB] - d[_AB] * d[_AB]
        slope_change = (d[_AB] * d[_B] - d[_BB] * d[_A]) / determinant
        shift_change = (d[_AB] * d[_A] - d[_AA] * d[_B]) / determinant
        if not -(d[_A] * slope_change + d[_B] * shift_change) > _NEGLIGIBLE:
            break
        step = min(1.0, -0.9 * slope / slope_change) if slope_change < 0 else 1.0  # The slope stays above zero.
        trial = _compute_sigmoid_loss(points, count, slope + step * slope_change, shift + step * shift_change, d)
        while not trial < loss:
            step /= 2
            if step < _NEGLIGIBLE:
                return slope, shift
            trial = _compute_sigmoid_loss(points, count, slope + step * slope_change, shift + step * shift_change, d)
        slope += step * slope_change
        shift += step * shift_change
        loss = trial
    return slope, shift


@nogil
def _fit_each_sigmoid(
    batch: Batch, held_out: HeldOutMargins, positive: Array, points: Array, derivatives: Array, out: Array
) -> None:
    for problem in range(len(out)):
        # 1. Gather the margins of the held-out rows.
        count = as_variable(0)
        row_count = 0.0
        positive_count = 0.0
        for fold in range(len(held_out.margins)):
            for t in range(batch.starts[problem], batch.starts[problem] + batch.sizes[problem]):
                points[_MARGIN, count] = held_out.margins[fold, t]
                points[_TARGET, count] = positive[t]
                points[_WEIGHT, count] = held_out.weights[fold, t]
                count += held_out.counts[fold, t] > 0
                row_count += held_out.counts[fold, t]
                positive_count += held_out.counts[fold, t] * positive[t]

        # 2. Standardize them, smooth the targets, and bring the mean weight of a row to 1.
        total_weight = 0.0
        mean = 0.0
        variance = 0.0
        for t in range(count):
            total_weight += points[_WEIGHT, t]
            mean += points[_MARGIN, t] / count
        for t in range(count):
            variance += (points[_MARGIN, t] - mean) ** 2 / count
        deviation = max(math.sqrt(variance), _MIN_DEVIATION)
        positive_target = (positive_count + 1) / (positive_count + 2)
        negative_target = 1 / (row_count - positive_count + 2)
        for t in range(count):
            points[_MARGIN, t] = (points[_MARGIN, t] - mean) / deviation
            points[_TARGET, t] = positive_target if points[_TARGET, t] else negative_target
            points[_WEIGHT, t] *= row_count / total_weight
        for t in range(count, count + count_lanes(points)):
            points[_MARGIN, t] = points[_TARGET, t] = points[_WEIGHT, t] = 0

        # 3. Fit, and undo the standardization.
        slope, shift = _minimize_sigmoid_loss(points, count, derivatives)
        out[problem, 0] = slope / deviation
        out[problem, 1] = shift - slope * mean / deviation


def fit_sigmoids(batch: Batch, held_out: HeldOutMargins, positive: Array) -> Array:
    """Fit each problem's slope and shift in P(positive) = expit(slope * margin + shift)."""
    points = np.empty((3, pad_to_vectors(len(held_out.margins) * int(batch.sizes.max())) + pad_to_vectors(1)))
    sigmoids = np.empty((len(batch.sizes), 2))
    _fit_each_sigmoid(batch, held_out, positive, points, np.empty(5), sigmoids)
    return sigmoids


def fit_sigmoid(margins: Array, positive: Array, weights: Array) -> Array:
    """Fit the slope and shift for one array of out-of-fold margins."""
    counts = np.ones((1, len(margins)), np.int64)
    held_out = HeldOutMargins(margins=margins[None].copy(), weights=weights[None].copy(), counts=counts)
    return fit_sigmoids(Batch.from_sizes([len(margins)]), held_out, positive.copy())[0]


def fit_exponent(probabilities: Array, y_true: Array, weights: Array) -> float:
    """Fit the final model's exponent to out-of-fold `probabilities` of shape (rows, classes).

    It minimizes the log loss of the top probability as a forecast that the top class is correct. The targets are
    smoothed as in Platt's method, so the exponent is finite even if every row is correct.
    """
    from scipy.optimize import minimize_scalar  # Slow to import, and most fits have no probabilities.

    targets = ((probabilities.argmax(axis=1) == y_true) * len(y_true) + 1) / (len(y_true) + 2)

    def compute_loss(log_exponent: float) -> float:
        confidence = np.minimum(apply_exponent(probabilities, np.exp(log_exponent)).max(axis=1), _MAX_CONFIDENCE)
        return -float(np.average(targets * np.log(confidence) + (1 - targets) * np.log1p(-confidence), weights=weights))

    log_exponent = minimize_scalar(compute_loss, bounds=_LOG_EXPONENT_BOUNDS, options={"xatol": 1e-3}).x
    return _FINAL_MODEL_FACTOR * float(np.exp(log_exponent))


def assign_stratified_folds(codes: Array, fold_count: int, seed: int) -> Array:
    """Assign a fold index to each row, so that every class is spread evenly."""
    shuffled = np.random.default_rng(seed).permutation(len(codes))
    fold_indices = np.empty(len(codes), np.int64)
    fold_indices[shuffled[np.argsort(codes[shuffled], kind="stable")]] = np.arange(len(codes)) % fold_count
    return fold_indices


class CalibrationFolds:
    """The folds of one training set. Held-out rows stay in each problem with zero cost, so they still get margins."""

    def __init__(self, prepared: PreparedData, first_duplicates: Array | None, seed: int) -> None:
        row_count = len(prepared.rows)
        self._prepared = prepared
        self._seed = seed
        groups = None
        self._exponent_fold_count = 0
        if prepared.class_count > MAX_UNCORRECTED_CLASSES:
            self._exponent_fold_count = min(_FOLD_COUNT, math.ceil(_FOLD_COUNT * _EXPONENT_ROWS / row_count))
            if first_duplicates is None or (first_duplicates != np.arange(row_count)).any():
                groups = group_matrix_duplicates(prepared.get_features(), prepared.codes, is_regression=False)
        if groups is None:
            self._row_folds = assign_stratified_folds(prepared.codes, _FOLD_COUNT, seed)
        else:
            first_rows = np.unique(groups, return_index=True)[1]
            self._row_folds = assign_stratified_folds(prepared.codes[first_rows], _FOLD_COUNT, seed)[groups]
        keys = self._row_folds * row_count + (np.arange(row_count) if first_duplicates is None else first_duplicates)
        # The weight and the number of each row's duplicates that a fold holds out, in the shape (folds, rows).
        self._held_out_weights = np.bincount(keys, prepared.weights, _FOLD_COUNT * row_count).reshape(_FOLD_COUNT, -1)
        self._held_out_counts = np.bincount(keys, None, _FOLD_COUNT * row_count).reshape(_FOLD_COUNT, -1)

    def add_sigmoids(
        self,
        solution: BatchSolution,
        problems: ProblemBatch,
        solve_fold: Callable[[Array], BatchSolution],
        is_solved: Array,
    ) -> BatchSolution:
        """Return `solution` with a sigmoid for each problem, and with the folds that `fit_correction` needs.

        `solve_fold` solves `problems` with other row weights. A problem for which `is_solved` is false gets a slope
        of 1 and a shift of 0.
        """
        sigmoids = np.array([[1.0, 0.0]] * len(is_solved))
        if not is_solved.any():
            return solution._replace(sigmoids=sigmoids)
        batch = problems.batch
        held_out_weights = self._held_out_weights.take(problems.rows, axis=1)
        held_out_counts = self._held_out_counts.take(problems.rows, axis=1)
        duplicate_counts = held_out_counts.sum(axis=0)
        positive = problems.targets > 0
        margins = np.empty(held_out_weights.shape)
        fold_solutions = []
        for fold in range(_FOLD_COUNT):
            is_in_training = duplicate_counts > held_out_counts[fold]
            weights = np.maximum(problems.weights - held_out_weights[fold], 0) * is_in_training
            # Use the full training set if the fold holds out all of one side.
            positive_counts = batch.sum_per_problem(is_in_training & positive)
            negative_counts = batch.sum_per_problem(is_in_training & ~positive)
            weights = np.where(batch.repeat(positive_counts * negative_counts == 0), problems.weights, weights)
            fold_solution = solve_fold(weights * problems.class_weights)
            margins[fold] = fold_solution.margins
            if fold < self._exponent_fold_count:
                fold_solutions.append(fold_solution.compact())
        # Class weights affect the fit, but a probability is the frequency to expect without them.
        held_out = HeldOutMargins(margins=margins, weights=held_out_weights, counts=held_out_counts)
        sigmoids[is_solved] = fit_sigmoids(batch, held_out, positive)[is_solved]
        folds = tuple(fold._replace(sigmoids=sigmoids) for fold in fold_solutions)
        return solution._replace(sigmoids=sigmoids, folds=folds)

    def fit_correction(self, fold_models: Iterable[Model]) -> Correction:
        """Fit the exponent to the probabilities that the first folds' models give their held-out rows."""
        prepared = self._prepared
        rng = np.random.default_rng(self._seed)
        rows, probabilities = [], []
        for fold, model in enumerate(fold_models):
            held_out_rows = rng.permutation(np.flatnonzero(self._row_folds == fold))[:_EXPONENT_ROWS]
            if len(held_out_rows):
                rows.append(held_out_rows)
                X = prepared.data.X[prepared.rows[held_out_rows]]
                probabilities.append(cast(Array, Scorer(model).predict(X, n_jobs=model.options.n_jobs).probabilities))
        scored_rows = np.concatenate(rows)
        exponent = fit_exponent(np.vstack(probabilities), prepared.codes[scored_rows], prepared.weights[scored_rows])
        return Correction(exponent=exponent)
