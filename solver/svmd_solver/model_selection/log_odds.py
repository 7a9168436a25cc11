"""Fits the maps from out-of-fold margins to log odds: sigmoids, and a curve that corrects a binary sigmoid."""

import numpy as np
import scipy  # It imports scipy.optimize on first use, which saves a serving process 0.2 seconds.
from scipy.special import expit, log_expit, log_softmax

from svmd_solver.models import LogOddsCurve
from svmd_solver.runtime import Array
from svmd_solver.solvers import Batch
from svmd_solver.training import HeldOutMargins, fit_sigmoids

_INITIAL_SIGMOID = (5.0, -1.0)  # The slope and shift that are typical for text.
_SIGMOID_BOUNDS = ((1e-3, 1e3), (-20.0, 20.0))  # The slope is positive, so that probabilities rise with margins.

# These were tuned on the benchmark tables. Results change little within a factor of 3.
_KNOT_QUANTILES = np.linspace(0.005, 0.995, 9)
_SLOPE_PENALTY = 0.5  # On each segment's squared log slope, which is 0 for the sigmoid itself.
_CURVATURE_PENALTY = 1.5  # On the squared difference between adjacent log slopes.
_LOG_SLOPE_BOUNDS = (-5.0, 5.0)
_KNOT_DECIMALS = 6  # Closer knots are merged.


def fit_curve(log_odds: Array, is_positive: Array, weights: Array) -> LogOddsCurve | None:
    """Fit an increasing piecewise-linear correction to `log_odds`. Return None if they have too few distinct values.

    Hinge-loss margins concentrate at -1 and 1, where the frequency changes much faster than between them. The curve
    minimizes the log loss with Platt's smoothed targets, and its penalties keep it near the sigmoid on few rows.
    """
    positive_count = int(is_positive.sum())
    negative_count = len(is_positive) - positive_count
    if not positive_count or not negative_count:
        return None
    class_balance = np.where(is_positive, 1 / positive_count, 1 / negative_count)  # So a rare class gets knots too.
    quantiles = np.quantile(log_odds, _KNOT_QUANTILES, weights=class_balance, method="inverted_cdf")
    knots = np.unique(quantiles.round(_KNOT_DECIMALS))
    if len(knots) < 3:
        return None
    lengths = np.diff(knots)
    distances = np.clip(log_odds[:, None] - knots[:-1], 0, lengths)  # Along each segment.
    mean_distances = distances.mean(axis=0)
    distances -= mean_distances
    targets = np.where(is_positive, (positive_count + 1) / (positive_count + 2), 1 / (negative_count + 2))
    weights = weights / weights.mean()
    differences = np.diff(np.eye(len(lengths)), axis=0)
    penalty = _SLOPE_PENALTY * np.eye(len(lengths)) + _CURVATURE_PENALTY * differences.T @ differences

    def compute_loss_and_gradient(parameters: Array) -> tuple[float, Array]:
        shift, log_slopes = parameters[0], parameters[1:]
        corrected = log_odds + shift + (distances * np.expm1(log_slopes)).sum(axis=1)
        loss = (weights * (np.logaddexp(0, corrected) - targets * corrected)).sum()
        residuals = weights * (expit(corrected) - targets)
        slope_gradient = (distances * residuals[:, None]).sum(axis=0) * np.exp(log_slopes) + penalty @ log_slopes
        return loss + log_slopes @ penalty @ log_slopes / 2, np.append(residuals.sum(), slope_gradient)

    bounds = [(None, None), *[_LOG_SLOPE_BOUNDS] * len(lengths)]
    parameters = scipy.optimize.minimize(compute_loss_and_gradient, np.zeros(len(knots)), jac=True, bounds=bounds).x
    extra_slopes = np.expm1(parameters[1:])
    first_offset = parameters[0] - mean_distances @ extra_slopes
    return LogOddsCurve(knots=knots, offsets=first_offset + np.append(0, np.cumsum(extra_slopes * lengths)))


def fit_shared_sigmoid(margins: Array, y_true: Array, weights: Array) -> Array:
    """Fit one slope and shift to one-vs-rest `margins` of shape (classes, rows), which preserves the class ranking.

    The fit minimizes the log loss of the normalized probabilities. The targets are smoothed as in Platt's method.
    """
    class_count, row_count = margins.shape
    targets = ((y_true == np.arange(class_count)[:, None]) * row_count + 1 / class_count) / (row_count + 1)
    fractions = weights / weights.sum()

    def compute_loss_and_gradient(sigmoid: Array) -> tuple[float, Array]:
        logs = log_expit(sigmoid[0] * margins + sigmoid[1])
        scaled_logs = log_softmax(logs, axis=0)
        slopes = (np.exp(scaled_logs) - targets) * -np.expm1(logs) * fractions
        return -float((targets * scaled_logs * fractions).sum()), np.array([(slopes * margins).sum(), slopes.sum()])

    return scipy.optimize.minimize(
        compute_loss_and_gradient, _INITIAL_SIGMOID, jac=True, bounds=_SIGMOID_BOUNDS, tol=1e-5
    ).x


def get_pair_indices(class_count: int) -> Array:
    """Return a symmetric matrix with the one-vs-one problem index of each pair of classes, and -1 on the diagonal."""
    indices = np.full((class_count, class_count), -1)
    first, second = np.triu_indices(class_count, 1)
    indices[first, second] = indices[second, first] = np.arange(len(first))
    return indices


def fit_pair_sigmoids(true_class_margins: Array, y_true: Array, weights: Array) -> Array:
    """Fit a sigmoid for each pair of classes. A pair with no test row gets a slope of 1 and a shift of 0.

    `true_class_margins[row, other]` is the margin between the row's true class and class `other`, or NaN if unknown.
    """
    class_count = true_class_margins.shape[1]
    rows, others = np.nonzero(~np.isnan(true_class_margins))
    pairs = get_pair_indices(class_count)[y_true[rows], others]
    order = np.argsort(pairs, kind="stable")
    rows, others = rows[order], others[order]
    fitted_pairs, sizes = np.unique(pairs, return_counts=True)
    sigmoids = np.tile([1.0, 0.0], (class_count * (class_count - 1) // 2, 1))
    if len(rows):
        counts = np.ones((1, len(rows)), np.int64)
        margins = HeldOutMargins(true_class_margins[rows, others][None], weights[rows][None], counts)
        sigmoids[fitted_pairs] = fit_sigmoids(Batch.from_sizes(sizes), margins, y_true[rows] < others)
    return sigmoids
