"""Converts margins to probabilities, and probabilities to labels.

Each binary problem has a Platt sigmoid, which training/calibration.py fits. One-vs-one probabilities are combined by
the second coupling method of Wu, Lin and Weng (JMLR 5, 2004), and one-vs-rest probabilities are normalized.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from svmd_solver.runtime import Array, nogil

MIN_PAIR_PROBABILITY = 1e-7  # Coupling needs each pair's probability inside (0, 1). LIBSVM has the same limit.
_MAX_SWEEPS = 200
_SWEEP_TOLERANCE = 1e-6  # The change in one sweep, summed over the classes.


@nogil
def _solve_pairwise_coupling(wins: Array, off_diagonal: Array, diagonal: Array, out: Array) -> None:
    """Minimize p'Qp with sum(p) = 1, by Gauss-Seidel sweeps. Q is diag(diagonal) - off_diagonal.

    `wins` has the probability of each pair's first class, in the shape (pairs, rows).
    """
    row_count, class_count = out.shape
    for row in range(row_count):
        p = out[row]
        for a in range(class_count):
            p[a] = 1 / class_count
            diagonal[a] = 0
            off_diagonal[a, a] = 0
        pair = 0
        for a in range(class_count):
            for b in range(a + 1, class_count):
                win = min(max(wins[pair, row], MIN_PAIR_PROBABILITY), 1 - MIN_PAIR_PROBABILITY)
                off_diagonal[a, b] = off_diagonal[b, a] = win * (1 - win)
                diagonal[a] += (1 - win) ** 2
                diagonal[b] += win**2
                pair += 1
        for _ in range(_MAX_SWEEPS):
            objective = 0.0  # At the optimum, it is the multiplier of sum(p) = 1.
            for a in range(class_count):
                neighbor_sum = 0.0
                for b in range(class_count):
                    neighbor_sum += off_diagonal[a, b] * p[b]
                objective += p[a] * (diagonal[a] * p[a] - neighbor_sum)
            change = 0.0
            total = 0.0
            for a in range(class_count):
                neighbor_sum = max(objective, 0.0)
                for b in range(class_count):
                    neighbor_sum += off_diagonal[a, b] * p[b]
                change += abs(neighbor_sum / diagonal[a] - p[a])
                p[a] = neighbor_sum / diagonal[a]
                total += p[a]
            for a in range(class_count):
                p[a] /= total
            if change < _SWEEP_TOLERANCE:
                break


class LogOddsCurve(NamedTuple):
    """A piecewise-linear offset that is added to a two-class sigmoid's log odds. It is constant beyond the end knots.

    The corrected log odds are strictly increasing in the margin.
    """

    knots: Array  # Log odds from the sigmoid, in increasing order.
    offsets: Array  # One for each knot.

    def apply(self, log_odds: Array) -> Array:
        return log_odds + np.interp(log_odds, self.knots, self.offsets)

    def invert(self, corrected: float) -> float:
        """Return the sigmoid's log odds that `apply` maps to `corrected`."""
        return corrected - float(np.interp(corrected, self.knots + self.offsets, self.offsets))


class Correction(NamedTuple):
    """Corrects the probabilities that the sigmoids give. The defaults change nothing."""

    curve: LogOddsCurve | None = None  # For two classes.
    exponent: float = 1.0  # For more classes: the probabilities are raised to this power, and normalized again.


NO_CORRECTION = Correction()


def apply_exponent(probabilities: Array, exponent: float) -> Array:
    """Apply temperature scaling to probabilities of shape (rows, classes). It keeps each row's class order."""
    if exponent == 1:
        return probabilities
    powers = (probabilities / probabilities.max(axis=1, keepdims=True)) ** exponent
    return powers / powers.sum(axis=1, keepdims=True)


def compute_class_probabilities(
    margins: Array, sigmoids: Array, class_count: int, is_pairwise: bool, correction: Correction = NO_CORRECTION
) -> Array:
    """Compute probabilities of shape (rows, classes) from margins of shape (pairs, rows) or (classes, rows)."""
    log_odds = margins * sigmoids[:, :1] + sigmoids[:, 1:]
    if class_count == 2:
        corrected = log_odds[0] if correction.curve is None else correction.curve.apply(log_odds[0])
        return np.column_stack([expit(-corrected), expit(corrected)])
    if not is_pairwise:
        log_weights = np.ascontiguousarray(-np.logaddexp(0, -log_odds).T) * correction.exponent
        weights = np.exp(log_weights - log_weights.max(axis=1, keepdims=True))
        return weights / weights.sum(axis=1, keepdims=True)
    out = np.empty((margins.shape[1], class_count))
    _solve_pairwise_coupling(expit(log_odds), np.empty((class_count, class_count)), np.empty(class_count), out)
    return apply_exponent(out, correction.exponent)


class Decision(NamedTuple):
    """The rule that selects a label from probabilities. Class weights and thresholds act only here.

    The label is `positive` if its probability reaches `threshold`. Otherwise it is the remaining class with the largest
    product of weight and probability.
    """

    class_weights: tuple[float, ...] = ()  # One for each class; empty if they are equal.
    positive: int | None = None  # A class index.
    threshold: float | None = None

    @staticmethod
    def from_class_weights(class_weights: Array) -> Decision:
        are_equal = (class_weights == class_weights[0]).all()
        return Decision(class_weights=() if are_equal else tuple(class_weights.tolist()))

    def select_classes(self, probabilities: Array) -> Array:
        """Return each row's class index."""
        scores = probabilities * self.class_weights if self.class_weights else probabilities
        if self.threshold is not None:
            scores = scores.copy()
            scores[:, self.positive] = np.where(probabilities[:, self.positive] >= self.threshold, np.inf, -np.inf)
        return scores.argmax(axis=1)

    def compute_threshold_log_odds(self) -> float:
        """Compute the log odds above which a two-class model predicts the second class."""
        if self.threshold is not None:
            odds = self.threshold / (1 - self.threshold)
            return float(np.log(odds if self.positive == 1 else 1 / odds))
        return float(np.log(self.class_weights[0] / self.class_weights[1])) if self.class_weights else 0.0
