"""Weighted classification and regression metrics. Higher scores are better.

These are not scikit-learn's, because racing needs each row's loss as well as the score. Importing `sklearn.metrics`
also takes a second in every worker, and its `roc_auc_score` takes 5 ms on a fold of 1,250 rows, against 0.24 ms here.
"""

from typing import NamedTuple, Self

import numpy as np

from svmd_solver.models import Prediction
from svmd_solver.runtime import Array

CLASSIFICATION_METRICS = ("accuracy", "balanced_accuracy", "f1", "roc_auc")
REGRESSION_METRICS = ("r2", "neg_root_mean_squared_error", "neg_mean_absolute_error")
THRESHOLD_METRICS = ("balanced_accuracy", "f1")  # A tuned decision threshold can improve these.


def compute_confusion_matrix(y_true: Array, y_pred: Array, weights: Array, class_count: int) -> Array:
    """Compute the weighted confusion matrix, with true classes as rows and predicted classes as columns."""
    return np.bincount(y_true * class_count + y_pred, weights, class_count**2).reshape(class_count, class_count)


def compute_precision_recall_f1(confusion_matrix: Array) -> tuple[Array, Array, Array]:
    """Compute each class's precision, recall and F1. Undefined values are NaN."""
    correct = confusion_matrix.diagonal()
    predicted = confusion_matrix.sum(axis=0)
    actual = confusion_matrix.sum(axis=1)
    with np.errstate(invalid="ignore"):
        return correct / predicted, correct / actual, 2 * correct / (predicted + actual)


def compute_nanmean(scores: list[float]) -> float:
    """Return the mean of the scores that are not NaN. Unlike `np.nanmean`, return NaN silently if there are none."""
    defined_scores = [score for score in scores if not np.isnan(score)]
    return sum(defined_scores) / len(defined_scores) if defined_scores else np.nan


def compute_constant_prediction(y_true: Array, weights: Array, is_classification: bool) -> np.number:
    """Return the baseline's prediction: the index of the most frequent class, or the mean target."""
    return np.bincount(y_true, weights).argmax() if is_classification else np.average(y_true, weights=weights)


def _compute_misranked_fractions(y_score: Array, is_positive: Array, weights: Array) -> Array:
    """Compute, for each row, the fraction of the opposite class that is ranked on the wrong side. Ties count half."""
    _, ranks = np.unique(y_score, return_inverse=True)
    positives, negatives = (
        np.bincount(ranks, weights * mask) / (weights * mask).sum() for mask in (is_positive, ~is_positive)
    )
    negatives_above = 1 - negatives.cumsum() + negatives / 2
    positives_below = positives.cumsum() - positives / 2
    return np.where(is_positive, negatives_above[ranks], positives_below[ranks])


class MetricResult(NamedTuple):
    """A metric's value on some rows."""

    score: float  # NaN if the metric is undefined on these rows.
    losses: Array  # Each row's contribution to the loss, for a paired comparison of two models.


class Metric(NamedTuple):
    """A metric in `CLASSIFICATION_METRICS` or `REGRESSION_METRICS`, or the binary "average_precision"."""

    name: str
    class_count: int = 0  # 0 for regression.
    positive: int | None = None  # The index of the positive class. With None, F1 and ROC AUC are macro averages.

    @property
    def needs_scores(self) -> bool:
        """Whether the metric is computed from decision scores rather than from predicted labels."""
        return self.name in ("roc_auc", "average_precision")

    def evaluate(self, y_true: Array, y_pred: Array, y_score: Array | None, weights: Array) -> MetricResult:
        """Compute the metric.

        `y_true` and `y_pred` hold class indices, or regression targets. `y_score` has shape (rows,) for two classes
        and (rows, classes) otherwise; None stands for constant scores.
        """
        if self.name in REGRESSION_METRICS:
            return self._evaluate_regression(y_true, y_pred, weights / weights.sum())
        if self.needs_scores:
            compute = self._compute_roc_auc if self.name == "roc_auc" else self._compute_average_precision
            return compute(y_true, np.zeros(len(y_true)) if y_score is None else y_score, weights)
        return self._evaluate_labels(y_true, y_pred, weights)

    def _evaluate_regression(self, y_true: Array, y_pred: Array, fractions: Array) -> MetricResult:
        if self.name == "neg_mean_absolute_error":
            losses = fractions * np.abs(y_true - y_pred)
            return MetricResult(-float(losses.sum()), losses)
        losses = fractions * (y_true - y_pred) ** 2
        if self.name == "neg_root_mean_squared_error":
            return MetricResult(-float(losses.sum() ** 0.5), losses)
        variance = (fractions * (y_true - (fractions * y_true).sum()) ** 2).sum()
        return MetricResult(float(1 - losses.sum() / variance) if variance else np.nan, losses)

    def _evaluate_labels(self, y_true: Array, y_pred: Array, weights: Array) -> MetricResult:
        fractions = weights / weights.sum()
        is_wrong = y_true != y_pred
        if self.name == "accuracy":
            return MetricResult(float(weights[~is_wrong].sum() / weights.sum()), fractions * is_wrong)
        _, recall, f1 = compute_precision_recall_f1(compute_confusion_matrix(y_true, y_pred, weights, self.class_count))
        if self.name == "balanced_accuracy":
            class_totals = np.bincount(y_true, weights, self.class_count)
            return MetricResult(float(np.nanmean(recall)), weights / class_totals[y_true] * is_wrong)
        if self.positive is None:
            return MetricResult(float(np.nanmean(f1)), fractions * is_wrong)
        is_wrong = (y_true == self.positive) != (y_pred == self.positive)
        return MetricResult(float(f1[self.positive]), fractions * is_wrong)

    def _compute_average_precision(self, y_true: Array, y_score: Array, weights: Array) -> MetricResult:
        """Compute binary average precision. A negative row ranked above a positive row adds to the loss of both."""
        is_positive = y_true == self.positive
        if not is_positive.any():
            return MetricResult(np.nan, np.zeros(len(y_true)))
        _, ranks = np.unique(-y_score if self.positive else y_score, return_inverse=True)
        positives = np.bincount(ranks, weights * is_positive)
        predicted_positives = np.bincount(ranks, weights).cumsum()
        precision = positives.cumsum() / predicted_positives
        negative_losses = (positives / predicted_positives)[::-1].cumsum()[::-1]
        losses = np.where(is_positive, 1 - precision[ranks], negative_losses[ranks]) * weights / positives.sum()
        return MetricResult(float(1 - losses.sum() / 2), losses)

    def _compute_roc_auc(self, y_true: Array, y_score: Array, weights: Array) -> MetricResult:
        """Compute the one-vs-rest ROC AUC of the positive class, or its mean over the classes that are present."""
        class_totals = np.bincount(y_true, weights, self.class_count)
        requested = range(self.class_count) if self.positive is None else [self.positive]
        present = [index for index in requested if 0 < class_totals[index] < class_totals.sum()]
        losses = np.zeros(len(y_true))
        for index in present:
            class_scores = y_score[:, index] if y_score.ndim == 2 else y_score * (2 * index - 1)
            is_positive = y_true == index
            totals = np.where(is_positive, class_totals[index], class_totals.sum() - class_totals[index])
            losses += _compute_misranked_fractions(class_scores, is_positive, weights) * weights / totals
        return MetricResult(float(1 - losses.sum() / (2 * len(present))) if present else np.nan, losses)


class OutOfFold(NamedTuple):
    """Out-of-fold predictions. Each array has one entry per test row of a cross-validation."""

    y_true: Array
    weights: Array
    groups: Array  # Rows with the same number are not independent.
    prediction: Prediction

    def select_rows(self, rows: Array) -> OutOfFold:
        prediction = Prediction._make(None if values is None else values[rows] for values in self.prediction)
        return OutOfFold(self.y_true[rows], self.weights[rows], self.groups[rows], prediction)

    def with_labels(self, y_pred: Array) -> Self:
        return self._replace(prediction=self.prediction._replace(y_pred=y_pred))

    def compute_score(self, metric: Metric) -> float:
        return metric.evaluate(self.y_true, self.prediction.y_pred, self.prediction.scores, self.weights).score


class ThresholdCurve(NamedTuple):
    """The weighted counts of true and false positives at each distinct score, in decreasing order of score."""

    thresholds: Array  # Rows with at least this score are predicted positive.
    row_counts: Array  # The unweighted number of those rows.
    true_positives: Array
    false_positives: Array

    @classmethod
    def from_scores(cls, y_score: Array, is_positive: Array, weights: Array) -> Self:
        order = np.argsort(-y_score, kind="stable")
        sorted_scores = y_score[order]
        last_indices = np.flatnonzero(np.append(sorted_scores[1:] != sorted_scores[:-1], True))
        return cls(
            thresholds=sorted_scores[last_indices],
            row_counts=last_indices + 1,
            true_positives=np.cumsum((weights * is_positive)[order])[last_indices],
            false_positives=np.cumsum((weights * ~is_positive)[order])[last_indices],
        )

    @property
    def precision(self) -> Array:
        return self.true_positives / np.maximum(self.true_positives + self.false_positives, 1e-300)

    @property
    def recall(self) -> Array:
        return self.true_positives / self.true_positives[-1]

    def compute_scores(self, metric: Metric) -> Array:
        """Compute a metric in `THRESHOLD_METRICS` at every threshold."""
        tp, fp = self.true_positives, self.false_positives
        fn, tn = tp[-1] - tp, fp[-1] - fp
        if metric.name == "balanced_accuracy":
            return (tp / tp[-1] + tn / fp[-1]) / 2
        f1 = 2 * tp / (2 * tp + fn + fp)
        return f1 if metric.positive is not None else (f1 + 2 * tn / (2 * tn + fn + fp)) / 2
